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

  // From 1 / (|v - z| + eps).
  INLINE Vec weight(Vec inverse) const {
    return at_most(at_least(gain * inverse - shift, splat(low)), splat(high));
  }

  // The |v - z| + eps at which the weight has fallen to this share of `high`.
  float residual_at(float share) const { return gain / (share * high + shift); }
};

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
  i64 bfloat16;  // if set, each float of query, key, value and out holds two bfloat16 features
  float scale, softcap, eps, hiding_level;  // a soft cap of 0 is none

  Range band(i64 query) const {
    return {std::max<i64>(query + first_diagonal, 0), std::min(query + last_diagonal + 1, keys)};
  }
};

// What the backward pass reads and writes besides. Each array is shaped like its namesake, but
// every query head has its own key and value gradient.
struct Gradients {
  View<const float> out;
  View<float> query, key, value;
  View<float> bias;  // added to; data may be null, here and in the next
  float* sinks;      // (batch, heads), added to
  i64 exact;         // whether the gradient goes through the penalty's weights
};

// One query head of one example.
struct Head {
  const Problem& p;
  i64 b, h;
  const float *keys, *values;
  Penalty penalty;

  Head(const Problem& problem, i64 index)
      : p(problem), b(index / p.heads), h(index % p.heads),
        keys(p.key.at(b, h / (p.heads / p.key_heads))),
        values(p.value.at(b, h / (p.heads / p.key_heads))),
        penalty(p.penalties[h % p.penalty_count]) {}

  bool has_mask() const { return p.keep.data || p.bias.data; }
  bool mask_varies_by_query() const { return p.keep.row != 0 || p.bias.row != 0; }

  // What the masks add to one query's scores: -inf where they hide the key.
  NOINLINE void masks(i64 query, Range range, float* __restrict to) const {
    const i64 count = range.size(), bias_step = p.bias.column, keep_step = p.keep.column;
    const float level = p.hiding_level;
    std::fill_n(to, count, 0.f);
    if (p.bias.data) {
      const float* bias = p.bias.at(b, h, query) + range.first * bias_step;
      for (i64 j = 0; j < count; ++j)
        to[j] = bias[j * bias_step] <= level ? -kInf : bias[j * bias_step];
    }
    if (p.keep.data) {
      const std::uint8_t* keep = p.keep.at(b, h, query) + range.first * keep_step;
      for (i64 j = 0; j < count; ++j) to[j] = keep[j * keep_step] ? to[j] : -kInf;
    }
  }

  // The least range that holds every key these queries see. Padding outside it costs nothing.
  Range visible(Range queries) const {
    const Range all{p.band(queries.first).first, p.band(queries.stop - 1).stop};
    if (all.size() <= 0) return {0, 0};
    if (!has_mask()) return all;
    Range seen{all.stop, all.first};
    const i64 stop = mask_varies_by_query() ? queries.stop : queries.first + 1;
    for (i64 i = queries.first; i < stop; ++i) {
      seen.first = all.first + hidden_run(i, {all.first, seen.first}, false);
      seen.stop = all.stop - hidden_run(i, {seen.stop, all.stop}, true);
    }
    return seen.size() > 0 ? seen : Range{0, 0};
  }

  // How many keys in a row the masks hide from this query, from one end of the range on.
  i64 hidden_run(i64 query, Range range, bool from_end) const {
    constexpr i64 kChunk = 128;
    float mask[kChunk];
    for (i64 run = 0; run < range.size(); run += kChunk) {
      const i64 count = std::min(kChunk, range.size() - run);
      const i64 first = from_end ? range.stop - run - count : range.first + run;
      masks(query, {first, first + count}, mask);
      int shown = 0;
      for (i64 j = 0; j < count; ++j) shown += mask[j] != -kInf;
      for (i64 j = 0; shown; ++j)
        if (mask[from_end ? count - 1 - j : j] != -kInf) return run + j;
    }
    return range.size();
  }

  // The share of a row that its sink leaves to the keys, given their sum of exp(score - top).
  float mass(float total, float top) const {
    return p.sinks && total != 0.f ? total / (total + std::exp(p.sinks[h] - top)) : 1.f;
  }
};

// A hidden key stays hidden even if its score is not finite.
INLINE Vec masked(Vec score, Vec mask) { return mask == -kInf ? mask : score + mask; }

// Squared distances above this may have overflowed, and are taken again by `wide_distance`.
constexpr float kLargestSquare = 1e38f;

// The length of difference(0), difference(1) and so on, by way of float64. It is held below the
// point where its reciprocal would be subnormal.
template <class Difference>
float wide_distance(i64 size, Difference difference) {
  double sum = 0;
  for (i64 d = 0; d < size; ++d) sum += difference(d) * difference(d);
  return std::min(std::sqrt(sum), 8e37);
}
