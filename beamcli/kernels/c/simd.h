// Vectors as wide as the target's registers.
#pragma once
#include <math.h>
#include <stdint.h>

#if defined(__AVX512BW__)
#include <immintrin.h>
enum { LANES = 16, REGISTERS = 32 };
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8, REGISTERS = 16 };
#elif defined(__SSE2__)
#include <emmintrin.h>
enum { LANES = 4, REGISTERS = 16 };
#elif defined(__aarch64__)
#include <arm_neon.h>
enum { LANES = 4, REGISTERS = 32 };
#endif

#define INLINE static inline __attribute__((always_inline))
#define EXPORT __attribute__((visibility("default")))
#define UNROLL _Pragma("clang loop unroll(full)")

// Each may lie at any address, and over memory of any type.
#define VECTOR(type, count) type __attribute__((ext_vector_type(count), aligned(1), may_alias))
typedef VECTOR(float, LANES) floats;
typedef VECTOR(int32_t, LANES) ints;
typedef VECTOR(int16_t, 2 * LANES) shorts;
typedef VECTOR(int8_t, 2 * LANES) bytes;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t pieces(int64_t count, int64_t size) { return (count + size - 1) / size; }

// The first `count` values, with `filler` in any lanes beyond them.
INLINE floats load(const float *from, int64_t count, float filler) {
    if (count >= LANES) return *(const floats *)from;
    floats vector = filler;
    for (int lane = 0; lane < count; lane++) vector[lane] = from[lane];
    return vector;
}

INLINE void store(float *to, int64_t count, floats vector) {
    if (count >= LANES) *(floats *)to = vector;
    else for (int lane = 0; lane < count; lane++) to[lane] = vector[lane];
}

// As a tree: a loop over the lanes would wait for each addition.
INLINE float sum_of(floats vector) {
    typedef VECTOR(float, 4) four;
    union { floats whole; four parts[LANES / 4]; } split = {vector};
    UNROLL for (int count = LANES / 8; count > 0; count /= 2)
        UNROLL for (int part = 0; part < count; part++)
            split.parts[part] += split.parts[part + count];
    four sums = split.parts[0];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

INLINE floats greater(floats a, floats b) { return a > b ? a : b; }

INLINE float max_of(floats vector) {
    float most = vector[0];
    UNROLL for (int lane = 1; lane < LANES; lane++)
        most = vector[lane] > most ? vector[lane] : most;
    return most;
}

// For x <= 0, to about one unit in the last place: e^x = 2^n e^r, with e^r by its Taylor series.
INLINE floats exp_of(floats x) {
    x = greater(-87.0f, x);  // lets a NaN through
    floats shifted = x * (float)M_LOG2E + 0x1.8p23f, n = shifted - 0x1.8p23f;
    floats r = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f;  // ln 2, in two parts
    floats series = 1.0f / 720;
    static const float terms[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    UNROLL for (int term = 0; term < 6; term++) series = series * r + terms[term];
    return series * (floats)(((ints)shifted + 127) << 23);
}

INLINE float largest(const float *values, int64_t count) {
    floats most[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    for (int64_t at = 0; at < count; at += 4 * LANES)
        UNROLL for (int part = 0; part < 4; part++) {
            int64_t own = at + part * LANES;
            most[part] = greater(load(values + own, count - own, -INFINITY), most[part]);
        }
    return max_of(greater(greater(most[0], most[1]), greater(most[2], most[3])));
}

// sums[i] + a[2i] b[2i] + a[2i+1] b[2i+1], exactly.
INLINE ints add_pair_products(ints sums, shorts a, shorts b) {
#if defined(__AVX512BW__)
    return sums + (ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return sums + (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
    return sums + (ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return sums + (ints)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
#endif
}

typedef void (*Work)(int64_t begin, int64_t end, void *task);

// Waking a thread costs about as much as this many multiplications.
enum { LEAST_WORK = 1 << 15 };

void share_out(int64_t count, int64_t work_of_each, Work work, void *task);
