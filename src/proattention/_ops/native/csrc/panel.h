// The matrix operations that tiles are made of.
//
// A tile is up to V * kWidth queries. They lie along the SIMD lanes, so keys and values are only
// ever broadcast: any head size works, and softmax needs no horizontal reduction. An array "in
// lanes" has a row of V vectors for each key or feature, with one lane for each query.
#pragma once

#include <algorithm>

#include "simd.h"

constexpr int kTileVectors = 2;
constexpr int kTileQueries = kTileVectors * kWidth;
// Keys whose values stay in L1 between the two products of a step; a multiple of `panel`'s rows.
constexpr int kBlock = kRegisters == 32 ? 64 : 60;

// A matrix of floats whose rows are contiguous.
struct Rows {
  const float* data;
  i64 count, size, stride;
  const float* operator[](i64 row) const { return data + row * stride; }
  Rows part(i64 first, i64 rows) const { return {(*this)[first], rows, size, stride}; }
};

enum class Read { ByRow, ByColumn };
enum class Write { Replace, Add };

// R rows and N vectors of `panel`'s result, in registers.
template <Op op, Read read, int R, int N>
INLINE void micro_kernel(Rows a, i64 first, const Vec* b, i64 vectors, Vec* out, Write write,
                         float factor) {
  const i64 across = read == Read::ByRow ? a.stride : 1, along = read == Read::ByRow ? 1 : a.stride;
  const i64 depth = read == Read::ByRow ? a.size : a.count;
  Vec sums[R * N];
  UNROLL for (int i = 0; i < R * N; ++i) sums[i] = Vec{};
  const float* scalars = a.data + first * across;
  _Pragma("GCC unroll 2") for (i64 t = 0; t < depth; ++t, scalars += along, b += vectors) {
    UNROLL for (int r = 0; r < R; ++r) {
      const Vec x = splat(scalars[r * across]);
      UNROLL for (int n = 0; n < N; ++n) sums[r * N + n] = add_term<op>(sums[r * N + n], b[n], x);
    }
  }
  out += first * vectors;
  if (write == Write::Add) {
    UNROLL for (int i = 0; i < R * N; ++i) out[i / N * vectors + i % N] += factor * sums[i];
  } else {
    UNROLL for (int i = 0; i < R * N; ++i) out[i / N * vectors + i % N] = factor * sums[i];
  }
}

template <Op op, Read read, int N>
INLINE void strip(Rows a, const Vec* b, i64 vectors, Vec* out, Write write, float factor) {
  // As many rows as the registers hold.
  constexpr int R = N == 1 || kRegisters == 32 ? 8 : op == Op::Distance ? 5 : 6;
  const i64 rows = read == Read::ByRow ? a.count : a.size;
  i64 r = 0;
  for (; rows - r >= R; r += R) micro_kernel<op, read, R, N>(a, r, b, vectors, out, write, factor);
  for (; rows - r >= 4; r += 4) micro_kernel<op, read, 4, N>(a, r, b, vectors, out, write, factor);
  for (; r < rows; ++r) micro_kernel<op, read, 1, N>(a, r, b, vectors, out, write, factor);
}

// The matrix product factor * a b, with `op` in place of multiplication, and with a transposed if
// it is read by column. The rows of b and of out are `vectors` long. Each sum is taken in order.
template <Op op, Read read>
NOINLINE void panel(Rows a, const Vec* b, i64 vectors, Vec* out, Write write, float factor = 1) {
  i64 n = 0;
  for (; n + 2 <= vectors; n += 2) strip<op, read, 2>(a, b + n, vectors, out + n, write, factor);
  if (n < vectors) strip<op, read, 1>(a, b + n, vectors, out + n, write, factor);
}

// From a row for each query to an array in lanes. Spare lanes repeat the last query.
NOINLINE void to_lanes(Rows rows, i64 vectors, Vec* to) {
  for (i64 v = 0; v < vectors; ++v) {
    const float* from[kWidth];
    for (int i = 0; i < kWidth; ++i) from[i] = rows[std::min(v * kWidth + i, rows.count - 1)];
    i64 d = 0;
    for (; d + kWidth <= rows.size; d += kWidth) {
      Vec square[kWidth];
      UNROLL for (int i = 0; i < kWidth; ++i) square[i] = load(from[i] + d);
      transpose(square);
      UNROLL for (int i = 0; i < kWidth; ++i) to[(d + i) * vectors + v] = square[i];
    }
    for (; d < rows.size; ++d)
      for (int i = 0; i < kWidth; ++i) floats(to + d * vectors + v)[i] = from[i][d];
  }
}

// The reverse, for the first `count` queries.
NOINLINE void from_lanes(const Vec* from, i64 vectors, i64 count, i64 size, float* to, i64 stride) {
  for (i64 v = 0; v * kWidth < count; ++v, to += kWidth * stride) {
    const i64 rows = std::min<i64>(kWidth, count - v * kWidth);
    i64 d = 0;
    for (; d + kWidth <= size; d += kWidth) {
      Vec square[kWidth];
      UNROLL for (int i = 0; i < kWidth; ++i) square[i] = from[(d + i) * vectors + v];
      transpose(square);
      UNROLL for (int i = 0; i < kWidth; ++i)
        if (i < rows) store(to + i * stride + d, square[i]);
    }
    for (; d < size; ++d)
      for (i64 i = 0; i < rows; ++i) to[i * stride + d] = from[d * vectors + v][i];
  }
}

// A copy whose rows are whole vectors, filled up with zeros.
NOINLINE Rows pack(Rows rows, Vec* to) {
  const Rows packed{floats(to), rows.count, rows.size, vectors_for(rows.size) * kWidth};
  for (i64 j = 0; j < rows.count; ++j) {
    i64 d = 0;
    for (; d + kWidth <= rows.size; d += kWidth) *to++ = load(rows[j] + d);
    if (d == rows.size) continue;
    *to = Vec{};
    std::copy(rows[j] + d, rows[j] + rows.size, floats(to++));
  }
  return packed;
}
