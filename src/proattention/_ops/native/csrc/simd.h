// Vectors of the widest kind that the compiler was told to use, in GCC's and Clang's extensions.
// Never build with -ffast-math: masks rely on infinities.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>
#ifdef __AVX512F__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

#if defined(__AVX512F__)
constexpr int kWidth = 16, kRegisters = 32;
#elif defined(__AVX__)
constexpr int kWidth = 8, kRegisters = 16;
#else
constexpr int kWidth = 4, kRegisters = 16;
#endif

using i64 = std::int64_t;
using Vec = float __attribute__((vector_size(4 * kWidth)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kWidth)));

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kLowest = std::numeric_limits<float>::lowest();

INLINE Vec splat(float x) { return x - Vec{}; }
INLINE void store(float* to, Vec x) { std::memcpy(to, &x, sizeof x); }
INLINE Vec load(const float* from) {
  Vec x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

// Both keep a NaN in x.
INLINE Vec at_least(Vec x, Vec bound) { return bound > x ? bound : x; }
INLINE Vec at_most(Vec x, Vec bound) { return bound < x ? bound : x; }

// 1 / (sqrt(x) + eps), for x from 0 to infinity.
INLINE Vec inverse_residual(Vec x, float eps) {
#ifdef __AVX512F__
  // Two 14-bit estimates and a Newton step on each: as exact as the divider, and quicker.
  x = at_most(at_least(x, splat(1e-30f)), splat(1e38f));
  const Vec inverse_root = _mm512_maskz_rsqrt14_ps(0xffff, x), root = x * inverse_root;
  const Vec residual = (root + eps) + (x - root * root) * (0.5f * inverse_root);
  const Vec inverse = _mm512_maskz_rcp14_ps(0xffff, residual);
  return inverse + inverse * (1.f - residual * inverse);
#else
  for (int i = 0; i < kWidth; ++i) x[i] = __builtin_sqrtf(x[i]);
  return 1.f / (x + eps);
#endif
}

// exp(x) for x <= 0. Exactly 0 below -60, which keeps subnormals out of the products.
INLINE Vec exp_nonpositive(Vec x) {
  const Vec magic = splat(12582912.f);  // 1.5 * 2^23: adding it rounds to an integer
  const Vec shifted = x * 1.44269504f + magic, n = shifted - magic;
  const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vec y = splat(1.f / 5040);
  for (float c : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) y = y * r + c;
  y *= (Vec)((((Bits)shifted + 127) & 255) << 23);
  return x < -60.f ? Vec{} : y;
}

// cap * tanh(x / cap)
INLINE Vec soft_capped(Vec x, float cap) {
  const Vec decay = exp_nonpositive((x < 0.f ? x : -x) * (2 / cap));
  const Vec size = cap * (1.f - decay) / (1.f + decay);
  return x < 0.f ? -size : size;
}

// The sums of neighbouring lanes of a, then of b.
template <unsigned... I>
INLINE Vec add_pairs(Vec a, Vec b, std::integer_sequence<unsigned, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (2 * I)...) + __builtin_shufflevector(a, b, (2 * I + 1)...);
#else
  return __builtin_shuffle(a, b, Bits{(2 * I)...}) + __builtin_shuffle(a, b, Bits{(2 * I + 1)...});
#endif
}

// Lane j of the result is the sum of the lanes of x[j].
INLINE Vec sum_each(Vec (&x)[kWidth]) {
  UNROLL for (int count = kWidth / 2; count > 0; count /= 2) {
    UNROLL for (int j = 0; j < count; ++j)
      x[j] = add_pairs(x[2 * j], x[2 * j + 1], std::make_integer_sequence<unsigned, kWidth>{});
  }
  return x[0];
}

INLINE float sum_lanes(Vec x) {
  float sum = 0;
  for (int i = 0; i < kWidth; ++i) sum += x[i];
  return sum;
}

// Distances subtract before squaring: |v|^2 + |z|^2 - 2 v.z cancels just where 1/r is steepest.
enum class Op { Product, Distance };

template <Op op, class T>
INLINE T term(T a, T b) {
  return op == Op::Distance ? (a - b) * (a - b) : a * b;
}
