// Many queries at once. They lie along the SIMD lanes, so keys and values are only ever broadcast:
// any head size works and softmax needs no horizontal reduction. A tile's softmax numerators are
// computed once and stay in cache for every step.
#pragma once

#include "problem.h"

constexpr int kTileVectors = 2;
constexpr int kTileQueries = kTileVectors * kWidth;
// Keys whose values stay in L1 between the two products of a step; a multiple of `panel`'s rows.
constexpr int kBlock = kRegisters == 32 ? 64 : 60;

// A matrix of scalars, each of which is broadcast across the queries.
struct Scalars {
  const float* data;
  i64 rows, depth, row_stride, depth_stride;
};

// sum_t term(a[r][t], b[t]) in registers, for R rows from `first` on and N of b's V vectors.
// Each sum goes to finish(row * V + vector, sum).
template <Op op, int V, int N, int R, class Finish>
INLINE void micro_kernel(Scalars a, i64 first, const Vec* b, int vector, Finish finish) {
  Vec sums[R * N];
  UNROLL for (int i = 0; i < R * N; ++i) sums[i] = Vec{};
  const float* column = a.data + first * a.row_stride;
  _Pragma("GCC unroll 2") for (i64 t = 0; t < a.depth; ++t, column += a.depth_stride, b += V) {
    UNROLL for (int r = 0; r < R; ++r) {
      const Vec x = splat(column[r * a.row_stride]);
      UNROLL for (int n = 0; n < N; ++n) sums[r * N + n] += term<op>(b[vector + n], x);
    }
  }
  UNROLL for (int i = 0; i < R * N; ++i) finish((first + i / N) * V + vector + i % N, sums[i]);
}

template <Op op, int V, class Finish>
INLINE void panel(Scalars a, const Vec* b, Finish finish) {
  // With AVX-512, distances are a fifth quicker one vector at a time, since the broadcast then
  // merges with the subtraction. Otherwise take as many rows as the registers hold.
  constexpr int N = op == Op::Distance && kWidth == 16 ? 1 : V;
  constexpr int R = N == 1 || kRegisters == 32 ? 8 : op == Op::Distance ? 5 : 6;
  for (int vector = 0; vector < V; vector += N) {
    i64 r = 0;
    for (; a.rows - r >= R; r += R) micro_kernel<op, V, N, R>(a, r, b, vector, finish);
    for (; a.rows - r >= 4; r += 4) micro_kernel<op, V, N, 4>(a, r, b, vector, finish);
    for (; r < a.rows; ++r) micro_kernel<op, V, N, 1>(a, r, b, vector, finish);
  }
}

// Up to V * kWidth queries. Each of its arrays holds rows of V vectors, one lane for each query.
template <int V>
class Tile {
 public:
  static i64 scratch_vectors(const Problem& p) {
    return V * (p.key_size + 2 * p.value_size + kBlock + p.keys);
  }

  Tile(const Head& head, Range queries, Vec* scratch)
      : head(head), p(head.p), queries(queries), keys(head.visible(queries)), query(scratch),
        centre(query + V * p.key_size), next(centre + V * p.value_size),
        block(next + V * p.value_size), softmax(block + V * kBlock) {}

  void attend() {
    score();
    apply_masks();
    exponentiate();
    Vec total[V], reweighted_total[V];
    move_centre<false>(total);
    for (i64 step = 0; step < p.steps; ++step) move_centre<true>(reweighted_total);
    for (i64 i = 0; i < queries.size(); ++i) {
      float* out = p.out.at(head.b, head.h, queries.first + i);
      const float mass = head.mass(lane(total, 0, i), lane(top, 0, i));
      for (i64 d = 0; d < p.value_size; ++d) out[d] = mass * lane(centre, d, i);
    }
  }

 private:
  const Head& head;
  const Problem& p;
  const Range queries, keys;
  Vec *const query, *const centre, *const next, *const block, *const softmax;
  Vec top[V];

  static INLINE float& lane(Vec* rows, i64 row, i64 i) {
    return reinterpret_cast<float*>(rows + row * V)[i];
  }

  void score() {
    const float scale = p.scale;
    for (i64 i = 0; i < V * kWidth; ++i) {  // spare lanes repeat the last query
      const float* q = p.query.at(head.b, head.h, std::min(queries.first + i, queries.stop - 1));
      for (i64 d = 0; d < p.key_size; ++d) lane(query, d, i) = q[d] * scale;
    }
    panel<Op::Product, V>({head.keys + keys.first * p.key.row, keys.size(), p.key_size, p.key.row, 1},
                          query, [to = softmax](i64 i, Vec score) { to[i] = score; });
    if (p.softcap > 0)
      for (i64 j = 0; j < keys.size() * V; ++j) softmax[j] = soft_capped(softmax[j], p.softcap);
  }

  void apply_masks() {
    const i64 count = keys.size();
    if (head.mask_varies_by_query()) {
      for (i64 i = 0; i < queries.size(); ++i)
        for (i64 j = 0; j < count; ++j) {
          float& score = lane(softmax, j, i);
          score = masked(score, head.mask(queries.first + i, keys.first + j));
        }
    } else if (head.has_mask()) {
      for (i64 j = 0; j < count; ++j) {
        const float mask = head.mask(0, keys.first + j);
        for (Vec* x = softmax + j * V; x < softmax + (j + 1) * V; ++x)
          *x = mask == -kInf ? splat(mask) : *x + mask;
      }
    }
    for (i64 i = 0; i < queries.size(); ++i) {
      const Range band = p.band(queries.first + i);
      for (i64 j = 0; j < std::min(band.first - keys.first, count); ++j) lane(softmax, j, i) = -kInf;
      for (i64 j = std::max<i64>(band.stop - keys.first, 0); j < count; ++j) lane(softmax, j, i) = -kInf;
    }
  }

  void exponentiate() {
    Vec most[V];
    for (int v = 0; v < V; ++v) most[v] = splat(kLowest);
    Vec* const end = softmax + keys.size() * V;
    for (Vec* x = softmax; x < end; x += V)
      for (int v = 0; v < V; ++v) most[v] = at_least(most[v], x[v]);
    for (Vec* x = softmax; x < end; x += V)
      for (int v = 0; v < V; ++v) x[v] = exp_nonpositive(x[v] - most[v]);
    std::copy_n(most, V, top);
  }

  // The plain mean, or one reweighting step from it. `total` receives the sum of the weights.
  template <bool reweight>
  void move_centre(Vec (&total)[V]) {
    const i64 size = p.value_size, stride = head.value_stride;
    const Penalty penalty = head.penalty;
    const float eps = p.eps;
    std::fill_n(total, V, Vec{});
    std::fill_n(next, size * V, Vec{});
    for (i64 start = 0; start < keys.size(); start += kBlock) {
      const i64 count = std::min<i64>(kBlock, keys.size() - start);
      const float* values = head.values + (keys.first + start) * stride;
      const Vec* weights = softmax + start * V;
      if (reweight) {
        panel<Op::Distance, V>({values, count, size, stride, 1}, centre,
                               [to = block](i64 i, Vec squared) { to[i] = squared; });
        for (i64 i = 0; i < count * V; ++i) {
          Vec distance = root(block[i]);
          if (any_above(block[i], kLargestSquare))
            for (int n = 0; n < kWidth; ++n)
              if (block[i][n] > kLargestSquare)
                distance[n] = wide_distance(values + i / V * stride, &lane(centre + i % V, 0, n),
                                            V * kWidth, size);
          block[i] = weights[i] * penalty.weight(distance, eps);
        }
        weights = block;
      }
      Vec part[V] = {};
      for (i64 j = 0; j < count; ++j)
        for (int v = 0; v < V; ++v) part[v] += weights[j * V + v];
      for (int v = 0; v < V; ++v) total[v] += part[v];
      panel<Op::Product, V>({values, size, count, 1, stride}, weights,
                            [to = next](i64 i, Vec sum) { to[i] += sum; });
    }
    const float step = reweight ? penalty.step_size : 1.f;
    for (int v = 0; v < V; ++v) {
      const Vec share = total[v] == 0.f ? Vec{} : step / total[v];
      for (i64 d = v; d < size * V; d += V)
        centre[d] = step == 1.f ? next[d] * share : next[d] * share + centre[d] * (1 - step);
    }
  }
};
