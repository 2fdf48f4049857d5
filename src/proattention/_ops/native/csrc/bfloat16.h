// A tile's arithmetic on bfloat16 inputs, for processors with AVX512-BF16.
//
// Each 32-bit word holds two numbers, and one instruction adds both their products to a float32
// sum, which doubles the speed. To enter a product, weights and centres are rounded to bfloat16,
// as SDPA rounds its weights. The centre itself stays in float32 from step to step.
#pragma once

#include "panel.h"

class BFloat16 {
 public:
  static constexpr int kPerWord = 2;
  static constexpr Op kProduct = Op::Pairs;
  static constexpr float kDistanceError = 4e-2f;  // twice the rounding of the longest centre

  explicit BFloat16(i64 size)
      : size(size), centre(buffer(size / 2 * kTileVectors)),
        value_pairs(buffer(kBlock * vectors_for(size / 2))) {}

  static float feature(const float* row, i64 d) {
    const Bits word = (Bits)splat(row[d / 2]);  // a bfloat16 is the upper half of a float32
    return ((Vec)(d % 2 ? word & 0xffff0000 : word << 16))[0];
  }

  static void narrow(Vec* x, i64 rows, int vectors) { pair_rows(x, rows, vectors, x); }

  void measure_from(const Vec* centres, int vectors) {
    pair_rows(centres, size, vectors, centre.get());
    for (int v = 0; v < vectors; ++v) {
      Vec sum{};
      for (i64 d = v; d < size / 2 * vectors; d += vectors)
        sum = add_term<Op::Pairs>(sum, centre[d], centre[d]);
      centre_squares[v] = sum;
    }
  }

  // As |v|^2 + |z|^2 - 2 v.z. What that loses by cancelling is less than the rounding of z.
  void squared_distances(Rows values, const float* norms, int vectors, Vec* out) const {
    panel<Op::Pairs, Read::ByRow>(values, centre.get(), vectors, out, Write::Replace);
    for (i64 j = 0; j < values.count; ++j)
      for (int v = 0; v < vectors; ++v, ++out)
        *out = norms[j] * norms[j] + centre_squares[v] - 2 * *out;
  }

  // The total is of the rounded weights, so that an offset common to all values cancels.
  template <int V>
  void add_weighted(Rows values, const Vec* weights, Vec* sum, Vec* total) {
    const Rows paired = pair_values(values);
    const Vec ones = pair(splat(1), splat(1));
    Vec weight_pairs[kBlock / 2 * V], part[V] = {};
    pair_rows(weights, values.count, V, weight_pairs);
    for (i64 j = 0; j < paired.count; ++j)
      for (int v = 0; v < V; ++v)
        part[v] = add_term<Op::Pairs>(part[v], weight_pairs[j * V + v], ones);
    for (int v = 0; v < V; ++v) total[v] += part[v];
    panel<Op::Pairs, Read::ByColumn>(paired, weight_pairs, V, sum, Write::Add);
  }

 private:
  const i64 size;
  const Buffer centre, value_pairs;
  Vec centre_squares[kTileVectors];

  // The order of 16-bit numbers that takes them in turn from two places, `first` and `second` on.
  static INLINE __m512i interleaving(unsigned first, unsigned second) {
    const Bits lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (__m512i)((lane + first) | (lane + second) << 16);
  }

  static INLINE Vec pair(Vec low, Vec high) {
    return (Vec)_mm512_permutexvar_epi16(interleaving(0, 16),
                                         (__m512i)_mm512_cvtne2ps_pbh(high, low));
  }

  // Rounds an array in lanes, and joins each two rows into one. An odd last row is joined to zeros.
  static INLINE void pair_rows(const Vec* from, i64 rows, int vectors, Vec* to) {
    for (i64 j = 0; j < rows; j += 2, from += 2 * vectors)
      for (int v = 0; v < vectors; ++v)
        *to++ = pair(from[v], j + 1 < rows ? from[vectors + v] : Vec{});
  }

  // From words of two features to words of two keys.
  Rows pair_values(Rows values) {
    Vec* to = value_pairs.get();
    for (i64 j = 0; j < values.count; j += 2)
      for (i64 d = 0; d < values.stride; d += kWidth) {
        const __m512i low = (__m512i)load(values[j] + d);
        const __m512i high = (__m512i)(j + 1 < values.count ? load(values[j + 1] + d) : Vec{});
        *to++ = (Vec)_mm512_permutex2var_epi16(low, interleaving(0, 32), high);
        *to++ = (Vec)_mm512_permutex2var_epi16(low, interleaving(16, 48), high);
      }
    return {floats(value_pairs.get()), (values.count + 1) / 2, size, 2 * values.stride};
  }
};
