// Vectors of the widest kind that the compiler was told to use, in GCC's and Clang's extensions.
// Never build with -ffast-math: masks rely on infinities.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <utility>
#ifdef __AVX__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define NOINLINE inline __attribute__((noinline))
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

// Scratch space, aligned and not cleared.
using Buffer = std::unique_ptr<Vec[]>;
inline Buffer buffer(i64 vectors) { return Buffer(new Vec[vectors]); }
INLINE i64 vectors_for(i64 floats) { return (floats + kWidth - 1) / kWidth; }
INLINE float* floats(Vec* x) { return reinterpret_cast<float*>(x); }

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

// Whether every lane of x is at most the bound. A NaN is not.
INLINE bool all_at_most(Vec x, float bound) {
#if defined(__AVX512F__)
  return !_mm512_cmp_ps_mask(x, splat(bound), _CMP_NLE_UQ);
#elif defined(__AVX__)
  return _mm256_movemask_ps((Vec)(x <= bound)) == 0xff;
#else
  const auto within = x <= bound;
  return (within[0] & within[1]) & (within[2] & within[3]);
#endif
}

// With AVX-512, a 14-bit estimate and a Newton step are as exact as the divider, and quicker.
// Both functions are for finite x only.
INLINE Vec root(Vec x) {
#ifdef __AVX512F__
  x = at_least(x, splat(1e-30f));
  const Vec inverse = _mm512_maskz_rsqrt14_ps(0xffff, x), estimate = x * inverse;
  return estimate + (x - estimate * estimate) * (0.5f * inverse);
#else
  for (int i = 0; i < kWidth; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

INLINE Vec reciprocal(Vec x) {
#ifdef __AVX512F__
  const Vec estimate = _mm512_maskz_rcp14_ps(0xffff, x);
  return estimate + estimate * (1.f - x * estimate);
#else
  return 1.f / x;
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

// Lane i of the result is lane kStep * i + kFirst of a followed by b.
template <unsigned kStep, unsigned kFirst, unsigned... I>
INLINE Vec pick_lanes(Vec a, Vec b, std::integer_sequence<unsigned, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kStep * I + kFirst)...);
#else
  return __builtin_shuffle(a, b, Bits{(kStep * I + kFirst)...});
#endif
}

constexpr std::make_integer_sequence<unsigned, kWidth> kLanes;
INLINE Vec even_lanes(Vec a, Vec b) { return pick_lanes<2, 0>(a, b, kLanes); }
INLINE Vec odd_lanes(Vec a, Vec b) { return pick_lanes<2, 1>(a, b, kLanes); }

// Lane j of the result is the sum of the lanes of x[j].
INLINE Vec sum_each(Vec (&x)[kWidth]) {
  UNROLL for (int count = kWidth / 2; count > 0; count /= 2) {
    UNROLL for (int j = 0; j < count; ++j)
      x[j] = even_lanes(x[2 * j], x[2 * j + 1]) + odd_lanes(x[2 * j], x[2 * j + 1]);
  }
  return x[0];
}

INLINE void transpose(Vec (&x)[kWidth]) {
  UNROLL for (int round = 1; round < kWidth; round *= 2) {
    Vec y[kWidth];
    UNROLL for (int j = 0; j < kWidth / 2; ++j) {
      y[j] = even_lanes(x[2 * j], x[2 * j + 1]);
      y[j + kWidth / 2] = odd_lanes(x[2 * j], x[2 * j + 1]);
    }
    UNROLL for (int j = 0; j < kWidth; ++j) x[j] = y[j];
  }
}

template <int kSpan = kWidth / 2>
INLINE float sum_lanes(Vec x) {
  if constexpr (kSpan == 0) return x[0];
  else return sum_lanes<kSpan / 2>(x + pick_lanes<1, kSpan>(x, x, kLanes));
}

template <int kSpan = kWidth / 2>
INLINE float max_lanes(Vec x) {
  if constexpr (kSpan == 0) return x[0];
  else return max_lanes<kSpan / 2>(at_least(x, pick_lanes<1, kSpan>(x, x, kLanes)));
}

// What is summed over two rows. A distance subtracts before it squares, since |v|^2 + |z|^2 - 2 v.z
// cancels just where 1/r is steepest. For `Pairs`, see bfloat16.h.
enum class Op { Product, Distance, Pairs };

template <Op op, class T>
INLINE T add_term(T sum, T a, T b) {
#ifdef __AVX512BF16__
  if constexpr (op == Op::Pairs) return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#endif
  return op == Op::Distance ? sum + (a - b) * (a - b) : sum + a * b;
}
