// One attention call as Python packs it (see ../launch.py), already checked.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "simd.h"

// A (batch, head, row, column) array. Strides count elements, and 0 broadcasts.
// Only masks may have a column stride other than 1.
template <class T>
struct View {
  T* data;
  i64 batch, head, row, column;
  T* at(i64 b, i64 h, i64 r = 0) const { return data + b * batch + h * head + r * row; }
};

// One head's settings: w = clamp(gain / (|v - z| + eps) - shift, low, high).
struct Penalty {
  float gain, shift, low, high, step_size;

  INLINE Vec weight(Vec distance, float eps) const {
    const Vec unclamped = gain * reciprocal(distance + eps) - shift;
    return at_most(at_least(unclamped, splat(low)), splat(high));
  }
};

// Squared distances above this may have overflowed, and are taken again by `wide_distance`.
constexpr float kLargestSquare = 1e38f;

// |x - y| by way of float64. It is held below the point where its reciprocal would be subnormal.
inline float wide_distance(const float* x, const float* y, i64 y_stride, i64 size) {
  double sum = 0;
  for (i64 d = 0; d < size; ++d) sum += term<Op::Distance, double>(x[d], y[d * y_stride]);
  return std::min(std::sqrt(sum), 8e37);
}

struct Range {
  i64 first, stop;
  i64 size() const { return stop - first; }
};

struct Problem {
  View<const float> query, key, value;
  View<float> out;
  View<const std::uint8_t> keep;  // data may be null, here and in the next two
  View<const float> bias;
  const float* sinks;
  const Penalty* penalties;
  i64 penalty_count;  // 1, or one for each head
  i64 batch, heads, key_heads, queries, keys, key_size, value_size;
  i64 first_diagonal, last_diagonal;  // query i sees keys i + first to i + last
  i64 steps, threads;
  float scale, softcap, eps, hiding_level;  // a soft cap of 0 is none

  Range band(i64 query) const {
    return {std::max<i64>(query + first_diagonal, 0), std::min(query + last_diagonal + 1, keys)};
  }
};

// One query head of one example.
struct Head {
  const Problem& p;
  i64 b, h;
  const float *keys, *values;
  i64 value_stride;
  Penalty penalty;

  Head(const Problem& problem, i64 index)
      : p(problem), b(index / p.heads), h(index % p.heads),
        keys(p.key.at(b, h / (p.heads / p.key_heads))),
        values(p.value.at(b, h / (p.heads / p.key_heads))), value_stride(p.value.row),
        penalty(p.penalties[h % p.penalty_count]) {}

  bool has_mask() const { return p.keep.data || p.bias.data; }
  bool mask_varies_by_query() const { return p.keep.row != 0 || p.bias.row != 0; }

  // What the masks add to one score: -inf if they hide the key.
  INLINE float mask(i64 query, i64 key) const {
    const float bias = p.bias.data ? p.bias.at(b, h, query)[key * p.bias.column] : 0.f;
    const bool kept = !p.keep.data || p.keep.at(b, h, query)[key * p.keep.column];
    return kept && !(bias <= p.hiding_level) ? bias : -kInf;
  }

  // The least range that holds every key these queries see. Padding outside it costs nothing.
  Range visible(Range queries) const {
    const Range all{p.band(queries.first).first, p.band(queries.stop - 1).stop};
    if (all.size() <= 0) return {0, 0};
    if (!has_mask()) return all;
    Range seen{all.stop, all.first};
    const i64 stop = mask_varies_by_query() ? queries.stop : queries.first + 1;
    for (i64 i = queries.first; i < stop; ++i) {
      i64 low = all.first, high = all.stop;
      while (low < seen.first && mask(i, low) == -kInf) ++low;
      while (high > seen.stop && mask(i, high - 1) == -kInf) --high;
      seen = {low, high};
    }
    return seen.size() > 0 ? seen : Range{0, 0};
  }

  // The share of a row that its sink leaves to the keys, given their sum of exp(score - top).
  float mass(float total, float top) const {
    return p.sinks && total != 0.f ? total / (total + std::exp(p.sinks[h] - top)) : 1.f;
  }
};

// A hidden key stays hidden even if its score is not finite.
INLINE float masked(float score, float mask) { return mask == -kInf ? mask : score + mask; }
