/* One vocabulary of vector operations for every instruction set and both precisions.
 *
 * A file of loops is compiled once for each pair of HOSVD_ISA and HOSVD_BITS. It works on `real`
 * and on `vec`, which holds LANES reals, and ends with `DEFINE_LOOPS(name) = {.field = ...};`.
 *
 *   vzero() vsplat(x) vload(p) vstore(p, v)    loads and stores need no alignment
 *   vload_first(p, count)    reads only so many reals, from 1 to LANES; the other lanes are zero
 *   vstore_first(p, count, v)    writes only so many
 *   vadd vsub vmul vdiv vmax (a, b)   vfma(a, b, c) = a b + c
 *   vwhere(t, a, b)   a in the lanes where t is positive, and b in the others
 *   vaccumulate(s, a, b) = s + a b, for the sums of a register tile
 *   vswap(v)   exchanges neighbouring lanes: (re, im) becomes (im, re)
 *   vsum(v)    the sum of the lanes
 *   vadd_to_doubles(p, w, v)   p[i] += w v[i] for each lane, in double precision
 *
 * Where SQUARE is defined, `load_transposed` reads a square of so many reals by so many, as `square_row`s.
 */
#ifndef HOSVD_SIMD_H
#define HOSVD_SIMD_H

#include <stddef.h>

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define DEFINE_LOOPS(name) const struct name##_loops JOIN(JOIN(name##_, HOSVD_ISA), JOIN(_, HOSVD_BITS))

/* A tile's sums stay in registers only if its loops are unrolled. MSVC cannot be told to do that, so on Windows
 * setup.py gives these files to clang-cl, which defines _MSC_VER too. */
#if defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#elif defined(_MSC_VER)
#define INLINE static __forceinline
#define UNROLL
#define restrict __restrict
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#endif

#if HOSVD_BITS == 32
typedef float real;
#define BY_PRECISION(single, twice) single
#else
typedef double real;
#define BY_PRECISION(single, twice) twice
#endif

#if defined(__x86_64__) || defined(_M_X64)

#include <immintrin.h>
#define prefetch(p) _mm_prefetch((const char *)(p), _MM_HINT_T0)
#define prefetch_far(p) _mm_prefetch((const char *)(p), _MM_HINT_T1)
#define INTRINSIC(name) JOIN(PREFIX, JOIN(name, BY_PRECISION(_ps, _pd)))
#define vzero INTRINSIC(setzero)
#define vsplat INTRINSIC(set1)
#define vload INTRINSIC(loadu)
#define vstore INTRINSIC(storeu)
#define vadd INTRINSIC(add)
#define vsub INTRINSIC(sub)
#define vmul INTRINSIC(mul)
#define vdiv INTRINSIC(div)
#define vmax INTRINSIC(max)
#if defined(__AVX512F__)
#define PREFIX _mm512_
#define VECTOR_BYTES 64
#define REGISTERS 32
typedef BY_PRECISION(__m512, __m512d) vec;
#define vfma INTRINSIC(fmadd)
#define vswap(v) INTRINSIC(permute)(v, BY_PRECISION(0xb1, 0x55))
#define vwhere(t, a, b) INTRINSIC(mask_blend)(JOIN(INTRINSIC(cmp), _mask)(t, vzero(), _CMP_GT_OQ), b, a)
#elif defined(__AVX2__)
#define PREFIX _mm256_
#define VECTOR_BYTES 32
#define REGISTERS 16
typedef BY_PRECISION(__m256, __m256d) vec;
#define vfma INTRINSIC(fmadd)
#define vswap(v) INTRINSIC(permute)(v, BY_PRECISION(0xb1, 0x5))
#define vwhere(t, a, b) INTRINSIC(blendv)(b, a, INTRINSIC(cmp)(t, vzero(), _CMP_GT_OQ))
#else
#define PREFIX _mm_
#define VECTOR_BYTES 16
#define REGISTERS 16
typedef BY_PRECISION(__m128, __m128d) vec;
#define vfma(a, b, c) vadd(vmul(a, b), c)
#define vswap(v) INTRINSIC(shuffle)(v, v, BY_PRECISION(0xb1, 0x1))
INLINE vec vwhere(vec t, vec a, vec b) {
    const vec mask = INTRINSIC(cmpgt)(t, vzero());
    return INTRINSIC(or)(INTRINSIC(and)(mask, a), INTRINSIC(andnot)(mask, b));
}
#endif

#elif defined(__aarch64__) || defined(_M_ARM64)

#include <arm_neon.h>
/* On Arm, GCC moves loads forward before it assigns registers, and then has too few left for a tile's sums. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-schedule-insns")
#endif
#define NEON
#define VECTOR_BYTES 16
#define REGISTERS 32
#define INTRINSIC(name) JOIN(name, BY_PRECISION(_f32, _f64))
typedef BY_PRECISION(float32x4_t, float64x2_t) vec;
#define vzero() vsplat(0)
#define vsplat INTRINSIC(vdupq_n)
#define vload INTRINSIC(vld1q)
#define vstore INTRINSIC(vst1q)
#define vadd INTRINSIC(vaddq)
#define vsub INTRINSIC(vsubq)
#define vmul INTRINSIC(vmulq)
#define vdiv INTRINSIC(vdivq)
#define vwhere(t, a, b) INTRINSIC(vbslq)(INTRINSIC(vcgtzq)(t), a, b)
#define vmax INTRINSIC(vmaxq)
#define vfma(a, b, c) INTRINSIC(vfmaq)(c, a, b)
#define vswap(v) BY_PRECISION(vrev64q_f32(v), vextq_f64(v, v, 1))

#else /* Any other processor: a pair of reals, which its compiler may vectorise. */

#define VECTOR_BYTES (HOSVD_BITS / 4)
#define REGISTERS 16
typedef struct { real a, b; } vec;
INLINE vec vpair(real a, real b) { vec v = {.a = a, .b = b}; return v; }
INLINE vec vzero(void) { return vpair(0, 0); }
INLINE vec vsplat(real x) { return vpair(x, x); }
INLINE vec vload(const real *p) { return vpair(p[0], p[1]); }
INLINE void vstore(real *p, vec v) { p[0] = v.a, p[1] = v.b; }
INLINE vec vadd(vec x, vec y) { return vpair(x.a + y.a, x.b + y.b); }
INLINE vec vsub(vec x, vec y) { return vpair(x.a - y.a, x.b - y.b); }
INLINE vec vmul(vec x, vec y) { return vpair(x.a * y.a, x.b * y.b); }
INLINE vec vdiv(vec x, vec y) { return vpair(x.a / y.a, x.b / y.b); }
INLINE vec vwhere(vec t, vec x, vec y) { return vpair(t.a > 0 ? x.a : y.a, t.b > 0 ? x.b : y.b); }
INLINE vec vmax(vec x, vec y) { return vpair(x.a > y.a ? x.a : y.a, x.b > y.b ? x.b : y.b); }
INLINE vec vfma(vec x, vec y, vec z) { return vadd(vmul(x, y), z); }
INLINE vec vswap(vec v) { return vpair(v.b, v.a); }

#endif

#ifndef prefetch
#ifdef __GNUC__
#define prefetch(p) __builtin_prefetch(p, 0, 3)
#define prefetch_far(p) __builtin_prefetch(p, 0, 2)
#else
#define prefetch(p) ((void)(p))
#define prefetch_far(p) ((void)(p))
#endif
#endif

#define LANES (VECTOR_BYTES * 8 / HOSVD_BITS)

#ifdef __AVX512F__
#define vsum INTRINSIC(reduce_add)
#else
INLINE real vsum(vec v) {
    real lanes[LANES];
    vstore(lanes, v);
    UNROLL for (int half = LANES / 2; half > 0; half /= 2)
        UNROLL for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    return lanes[0];
}
#endif

INLINE vec vload_first(const real *p, ptrdiff_t count) {
#if defined(__AVX512F__)
    return INTRINSIC(maskz_loadu)((1 << count) - 1, p);
#elif defined(__AVX2__)
    const __m256i words = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return INTRINSIC(maskload)(p, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count * (HOSVD_BITS / 32)), words));
#else
    real lanes[LANES];
    UNROLL for (int i = 0; i < LANES; i++) lanes[i] = i < count ? p[i] : 0;
    return vload(lanes);
#endif
}

/* AVX2's masked store is slow on AMD's processors. */
INLINE void vstore_first(real *p, ptrdiff_t count, vec v) {
#if defined(__AVX512F__)
    INTRINSIC(mask_storeu)(p, (1 << count) - 1, v);
#else
    real lanes[LANES];
    vstore(count == LANES ? p : lanes, v);
    UNROLL for (int i = 0; i < LANES - 1; i++)
        if (count < LANES && i < count) p[i] = lanes[i];
#endif
}

/* A tile fills every register. Left to choose among the three forms of the instruction, GCC moves sums about, loads
 * operands twice, and spills once a tile is unrolled. Unless the instructions must stay in order, clang loads operands
 * too early and spills as well, which halves its speed. */
INLINE vec vaccumulate(vec sum, vec a, vec b) {
#define ACCUMULATE BY_PRECISION("vfmadd231ps", "vfmadd231pd") " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)
#if defined(__clang__) && defined(__AVX2__)
    __asm__ volatile(ACCUMULATE);
#elif defined(__GNUC__) && defined(__AVX2__)
    __asm__(ACCUMULATE);
#else
    sum = vfma(a, b, sum);
#endif
#undef ACCUMULATE
    return sum;
}

INLINE void vadd_to_doubles(double *p, double weight, vec v) {
#if HOSVD_BITS == 64
    vstore(p, vfma(vsplat(weight), v, vload(p)));
#elif defined(__AVX512F__)
    const __m512d w = _mm512_set1_pd(weight);
    const __m256 low = _mm512_castps512_ps256(v), high = _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(v), 1));
    _mm512_storeu_pd(p, _mm512_fmadd_pd(w, _mm512_cvtps_pd(low), _mm512_loadu_pd(p)));
    _mm512_storeu_pd(p + 8, _mm512_fmadd_pd(w, _mm512_cvtps_pd(high), _mm512_loadu_pd(p + 8)));
#elif defined(__AVX2__)
    const __m256d w = _mm256_set1_pd(weight);
    _mm256_storeu_pd(p, _mm256_fmadd_pd(w, _mm256_cvtps_pd(_mm256_castps256_ps128(v)), _mm256_loadu_pd(p)));
    _mm256_storeu_pd(p + 4, _mm256_fmadd_pd(w, _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1)), _mm256_loadu_pd(p + 4)));
#elif defined(NEON)
    vst1q_f64(p, vfmaq_n_f64(vld1q_f64(p), vcvt_f64_f32(vget_low_f32(v)), weight));
    vst1q_f64(p + 2, vfmaq_n_f64(vld1q_f64(p + 2), vcvt_high_f64_f32(v), weight));
#else
    real lanes[LANES];
    vstore(lanes, v);
    UNROLL for (int i = 0; i < LANES; i++) p[i] += weight * lanes[i];
#endif
}

/* In `load_transposed`, columns[j] gets entry j of the reals at each rows[i] + offset. */
#if VECTOR_BYTES > 16
#define SQUARE 4
typedef BY_PRECISION(__m128, __m256d) square_row;
#define store_square_row BY_PRECISION(_mm_storeu_ps, _mm256_storeu_pd)

INLINE void load_transposed(const char *const *rows, ptrdiff_t offset, square_row columns[SQUARE]) {
#if HOSVD_BITS == 32
    UNROLL for (int i = 0; i < 4; i++) columns[i] = _mm_loadu_ps((const float *)(rows[i] + offset));
    _MM_TRANSPOSE4_PS(columns[0], columns[1], columns[2], columns[3]);
#else
    UNROLL for (int j = 0; j < 4; j += 2) {
        __m256d pairs[2]; /* two entries of rows i and i + 2 */
        UNROLL for (int i = 0; i < 2; i++) {
            const __m256d low = _mm256_castpd128_pd256(_mm_loadu_pd((const double *)(rows[i] + offset) + j));
            pairs[i] = _mm256_insertf128_pd(low, _mm_loadu_pd((const double *)(rows[i + 2] + offset) + j), 1);
        }
        columns[j] = _mm256_unpacklo_pd(pairs[0], pairs[1]), columns[j + 1] = _mm256_unpackhi_pd(pairs[0], pairs[1]);
    }
#endif
}
#elif defined(NEON)
#define SQUARE LANES
typedef vec square_row;
#define store_square_row vstore

/* Interleaving the first half of the rows with the second, once for each halving of their number, transposes them. */
INLINE void load_transposed(const char *const *rows, ptrdiff_t offset, square_row columns[SQUARE]) {
    UNROLL for (int i = 0; i < SQUARE; i++) columns[i] = vload((const real *)(rows[i] + offset));
    UNROLL for (int round = 0; round < SQUARE / 2; round++) {
        vec mixed[SQUARE];
        UNROLL for (int i = 0; i < SQUARE / 2; i++) {
            mixed[2 * i] = INTRINSIC(vzip1q)(columns[i], columns[i + SQUARE / 2]);
            mixed[2 * i + 1] = INTRINSIC(vzip2q)(columns[i], columns[i + SQUARE / 2]);
        }
        UNROLL for (int i = 0; i < SQUARE; i++) columns[i] = mixed[i];
    }
}
#endif

#endif
