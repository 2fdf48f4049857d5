// One query at a time, for decoding, where a tile would be mostly spare lanes.
// Features lie along the SIMD lanes, and keys are taken kWidth at a time.
#pragma once

#include "problem.h"

// x.y or |x - y|^2 between one vector x and each of count <= kWidth rows y.
template <Op op>
INLINE Vec against_rows(const float* x, const float* y, i64 stride, i64 count, i64 size) {
  Vec sums[kWidth];
  UNROLL for (int j = 0; j < kWidth; ++j) sums[j] = Vec{};
  i64 d = 0;
  for (; d + kWidth <= size; d += kWidth) {
    const Vec part = load(x + d);
    const float* row = y + d;
    UNROLL for (int j = 0; j < kWidth; ++j) {  // spare lanes repeat the last row
      sums[j] = add_term<op>(sums[j], part, load(row));
      if (j + 1 < count) row += stride;
    }
  }
  Vec result = sum_each(sums);
  if (d == size) return result;
  float rest[kWidth] = {};
  for (i64 j = 0; j < count; ++j)
    for (i64 e = d; e < size; ++e) rest[j] = add_term<op>(rest[j], x[e], y[j * stride + e]);
  return result + load(rest);
}

// sum += sum_j weights[j] * rows[j], over C vectors of features.
template <int C>
INLINE void add_columns(const float* weights, const float* rows, i64 stride, i64 count,
                        float* sum) {
  Vec part[C] = {};
  for (i64 j = 0; j < count; ++j, rows += stride) {
    UNROLL for (int c = 0; c < C; ++c) part[c] += weights[j] * load(rows + c * kWidth);
  }
  UNROLL for (int c = 0; c < C; ++c) store(sum + c * kWidth, load(sum + c * kWidth) + part[c]);
}

INLINE void add_rows(const float* weights, const float* rows, i64 stride, i64 count, i64 size,
                     float* sum) {
  i64 d = 0;
  for (; d + 8 * kWidth <= size; d += 8 * kWidth)
    add_columns<8>(weights, rows + d, stride, count, sum + d);
  for (; d + 4 * kWidth <= size; d += 4 * kWidth)
    add_columns<4>(weights, rows + d, stride, count, sum + d);
  for (; d + kWidth <= size; d += kWidth) add_columns<1>(weights, rows + d, stride, count, sum + d);
  for (; d < size; ++d)
    for (i64 j = 0; j < count; ++j) sum[d] += weights[j] * rows[j * stride + d];
}

class Row {
 public:
  static i64 scratch_vectors(const Problem& p) {
    return vectors_for(p.keys) + 2 * vectors_for(p.value_size);
  }

  Row(const Head& head, i64 query, Vec* scratch)
      : head(head), p(head.p), query(query), keys(head.visible({query, query + 1})),
        softmax(floats(scratch)), centre(softmax + whole_vectors(keys.size())),
        next(centre + whole_vectors(p.value_size)) {}

  void attend() {
    score();
    const float top = exponentiate();
    const float mass = head.mass(move_centre<false>(), top);
    // A step that leaves the centre exactly where it was would do so again.
    for (i64 step = 0; step < p.steps && moved; ++step) move_centre<true>();
    float* out = p.out.at(head.b, head.h, query);
    for (i64 d = 0; d < p.value_size; ++d) out[d] = mass * centre[d];
  }

 private:
  static constexpr int kBlock = 32;  // keys whose values stay in L1 between a step's two products
  const Head& head;
  const Problem& p;
  const i64 query;
  const Range keys;
  float *const softmax, *const centre, *const next;
  bool moved = true;

  static i64 whole_vectors(i64 count) { return vectors_for(count) * kWidth; }

  // against_rows for the keys from j on. A constant count lets the usual case unroll.
  template <Op op>
  INLINE Vec against(const float* x, const float* rows, i64 stride, i64 j, i64 size) const {
    rows += (keys.first + j) * stride;
    return keys.size() - j >= kWidth ? against_rows<op>(x, rows, stride, kWidth, size)
                                     : against_rows<op>(x, rows, stride, keys.size() - j, size);
  }

  // From the centre to the values from j on.
  INLINE Vec distances(i64 j) const {
    const i64 size = p.value_size, stride = p.value.row;
    const Vec squared = against<Op::Distance>(centre, head.values, stride, j, size);
    Vec distance = root(squared);
    if (!all_at_most(squared, kLargestSquare))
      for (int i = 0; i < kWidth; ++i) {
        const float* value = head.values + std::min(keys.first + j + i, keys.stop - 1) * stride;
        if (squared[i] > kLargestSquare)
          distance[i] = wide_distance(size, [&](i64 d) { return double(value[d]) - centre[d]; });
      }
    return distance;
  }

  void score() {
    const float* q = p.query.at(head.b, head.h, query);
    const bool has_mask = head.has_mask();
    if (has_mask) head.masks(query, keys, softmax);
    for (i64 j = 0; j < keys.size(); j += kWidth) {
      Vec scores = p.scale * against<Op::Product>(q, head.keys, p.key.row, j, p.key_size);
      if (p.softcap > 0) scores = soft_capped(scores, p.softcap);
      store(softmax + j, has_mask ? masked(scores, load(softmax + j)) : scores);
    }
    std::fill(softmax + keys.size(), softmax + whole_vectors(keys.size()), -kInf);
  }

  // Returns the largest score.
  float exponentiate() {
    Vec most = splat(kLowest);
    for (i64 j = 0; j < keys.size(); j += kWidth) most = at_least(most, load(softmax + j));
    const float top = max_lanes(most);
    for (i64 j = 0; j < keys.size(); j += kWidth)
      store(softmax + j, exp_nonpositive(load(softmax + j) - top));
    return top;
  }

  // The plain mean, or one reweighting step from it. Returns the sum of the weights.
  template <bool reweight>
  float move_centre() {
    const i64 size = p.value_size, stride = p.value.row;
    const Penalty penalty = head.penalty;
    Vec totals{};
    std::fill_n(next, size, 0.f);
    for (i64 start = 0; start < keys.size(); start += kBlock) {
      const i64 count = std::min<i64>(kBlock, keys.size() - start);
      alignas(Vec) float weights[kBlock];
      for (i64 j = 0; j < count; j += kWidth) {
        Vec w = load(softmax + start + j);
        if (reweight) w *= penalty.weight(reciprocal(distances(start + j) + p.eps));
        store(weights + j, w);
        totals += w;
      }
      add_rows(weights, head.values + (keys.first + start) * stride, stride, count, size, next);
    }
    const float step = reweight ? penalty.step_size : 1.f, total = sum_lanes(totals);
    const float share = total == 0.f ? 0.f : step / total;
    for (i64 d = 0; d < size; ++d)
      next[d] = step == 1.f ? next[d] * share : next[d] * share + centre[d] * (1 - step);
    if (reweight) moved = !std::equal(next, next + size, centre);
    std::copy_n(next, size, centre);
    return total;
  }
};
