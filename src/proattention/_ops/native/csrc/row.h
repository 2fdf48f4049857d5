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
      sums[j] += term<op>(part, load(row));
      if (j + 1 < count) row += stride;
    }
  }
  Vec result = sum_each(sums);
  if (d == size) return result;
  float rest[kWidth] = {};
  for (i64 j = 0; j < count; ++j)
    for (i64 e = d; e < size; ++e) rest[j] += term<op>(x[e], y[j * stride + e]);
  return result + load(rest);
}

// sum += sum_j weights[j] * rows[j], over C vectors of features.
template <int C>
INLINE void add_columns(const float* weights, const float* rows, i64 stride, i64 count, float* sum) {
  Vec part[C] = {};
  for (i64 j = 0; j < count; ++j, rows += stride) {
    UNROLL for (int c = 0; c < C; ++c) part[c] += weights[j] * load(rows + c * kWidth);
  }
  UNROLL for (int c = 0; c < C; ++c) store(sum + c * kWidth, load(sum + c * kWidth) + part[c]);
}

INLINE void add_rows(const float* weights, const float* rows, i64 stride, i64 count, i64 size,
                     float* sum) {
  i64 d = 0;
  for (; d + 8 * kWidth <= size; d += 8 * kWidth) add_columns<8>(weights, rows + d, stride, count, sum + d);
  for (; d + 4 * kWidth <= size; d += 4 * kWidth) add_columns<4>(weights, rows + d, stride, count, sum + d);
  for (; d + kWidth <= size; d += kWidth) add_columns<1>(weights, rows + d, stride, count, sum + d);
  for (; d < size; ++d)
    for (i64 j = 0; j < count; ++j) sum[d] += weights[j] * rows[j * stride + d];
}

class Row {
 public:
  static i64 scratch_vectors(const Problem& p) { return (p.keys + 2 * p.value_size) / kWidth + 4; }

  Row(const Head& head, i64 query, Vec* scratch)
      : head(head), p(head.p), query(query), keys(head.visible({query, query + 1})),
        softmax(reinterpret_cast<float*>(scratch)), centre(softmax + whole_vectors(keys.size())),
        next(centre + whole_vectors(p.value_size)) {}

  void attend() {
    score();
    const float top = exponentiate();
    const float mass = head.mass(move_centre<false>(), top);
    for (i64 step = 0; step < p.steps; ++step) move_centre<true>();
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

  static i64 whole_vectors(i64 floats) { return (floats + kWidth - 1) / kWidth * kWidth; }

  // against_rows for the keys from j on. A constant count lets the usual case unroll.
  template <Op op>
  INLINE Vec against(const float* x, const float* rows, i64 stride, i64 j, i64 size) const {
    rows += (keys.first + j) * stride;
    return keys.size() - j >= kWidth ? against_rows<op>(x, rows, stride, kWidth, size)
                                     : against_rows<op>(x, rows, stride, keys.size() - j, size);
  }

  // From the centre to the values from j on.
  INLINE Vec distances(i64 j) const {
    const i64 size = p.value_size, stride = head.value_stride;
    const Vec squared = against<Op::Distance>(centre, head.values, stride, j, size);
    Vec distance = root(squared);
    if (any_above(squared, kLargestSquare))
      for (int i = 0; i < kWidth; ++i) {
        const float* value = head.values + std::min(keys.first + j + i, keys.stop - 1) * stride;
        if (squared[i] > kLargestSquare) distance[i] = wide_distance(value, centre, 1, size);
      }
    return distance;
  }

  void score() {
    const float* q = p.query.at(head.b, head.h, query);
    for (i64 j = 0; j < keys.size(); j += kWidth) {
      const Vec scores = p.scale * against<Op::Product>(q, head.keys, p.key.row, j, p.key_size);
      store(softmax + j, p.softcap > 0 ? soft_capped(scores, p.softcap) : scores);
    }
    if (head.has_mask())
      for (i64 j = 0; j < keys.size(); ++j)
        softmax[j] = masked(softmax[j], head.mask(query, keys.first + j));
    std::fill(softmax + keys.size(), softmax + whole_vectors(keys.size()), -kInf);
  }

  // Returns the largest score.
  float exponentiate() {
    Vec most = splat(kLowest);
    for (i64 j = 0; j < keys.size(); j += kWidth) most = at_least(most, load(softmax + j));
    float top = kLowest;
    for (int i = 0; i < kWidth; ++i) top = most[i] > top ? most[i] : top;
    for (i64 j = 0; j < keys.size(); j += kWidth)
      store(softmax + j, exp_nonpositive(load(softmax + j) - top));
    return top;
  }

  // The plain mean, or one reweighting step from it. Returns the sum of the weights.
  template <bool reweight>
  float move_centre() {
    const i64 size = p.value_size, stride = head.value_stride;
    const Penalty penalty = head.penalty;
    Vec totals{};
    std::fill_n(next, size, 0.f);
    for (i64 start = 0; start < keys.size(); start += kBlock) {
      const i64 count = std::min<i64>(kBlock, keys.size() - start);
      alignas(Vec) float weights[kBlock];
      for (i64 j = 0; j < count; j += kWidth) {
        Vec w = load(softmax + start + j);
        if (reweight) w *= penalty.weight(distances(start + j), p.eps);
        store(weights + j, w);
        totals += w;
      }
      add_rows(weights, head.values + (keys.first + start) * stride, stride, count, size, next);
    }
    const float step = reweight ? penalty.step_size : 1.f, total = sum_lanes(totals);
    const float share = total == 0.f ? 0.f : step / total;
    for (i64 d = 0; d < size; ++d)
      centre[d] = step == 1.f ? next[d] * share : next[d] * share + centre[d] * (1 - step);
    return total;
  }
};
