/* Which instruction sets this processor runs, and the choice of a table of loops by one of them. */
#ifndef HOSVD_ISA_H
#define HOSVD_ISA_H

#include <stddef.h>

enum { ISA_BASELINE, ISA_AVX2, ISA_AVX512 };

#if defined(__x86_64__) || defined(_M_X64)

#define HOSVD_BASELINE_NAME "baseline"
#ifdef _MSC_VER
#include <intrin.h>
static inline void read_cpuid(unsigned leaf, unsigned out[4]) { __cpuidex((int *)out, (int)leaf, 0); }
static inline unsigned read_xcr0(void) { return (unsigned)_xgetbv(0); }
#else
#include <cpuid.h>
static inline void read_cpuid(unsigned leaf, unsigned out[4]) {
    __cpuid_count(leaf, 0, out[0], out[1], out[2], out[3]);
}
static inline unsigned read_xcr0(void) {
    unsigned low, high;
    __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}
#endif

/* CPUID says what the processor has; XCR0 says whose registers the system saves. */
static inline int best_isa(void) {
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28;
    unsigned highest[4], basic[4], extended[4];
    read_cpuid(0, highest);
    read_cpuid(1, basic);
    if (highest[0] < 7 || (basic[2] & fma_osxsave_avx) != fma_osxsave_avx) return ISA_BASELINE;
    read_cpuid(7, extended);
    if ((read_xcr0() & 0x06) != 0x06 || !(extended[1] & 1u << 5)) return ISA_BASELINE;
    return (read_xcr0() & 0xe6) == 0xe6 && extended[1] & 1u << 16 ? ISA_AVX512 : ISA_AVX2;
}

/* Given `struct NAME_loops`, defines `NAME_select(isa, bytes of one real number)`. */
#define DECLARE_LOOPS(name)                                                                     \
    extern const struct name##_loops name##_baseline_32, name##_baseline_64, name##_avx2_32,    \
        name##_avx2_64, name##_avx512_32, name##_avx512_64;                                     \
    static inline const struct name##_loops *name##_select(int isa, size_t bytes) {             \
        if (isa == ISA_AVX512) return bytes == 4 ? &name##_avx512_32 : &name##_avx512_64;       \
        if (isa == ISA_AVX2) return bytes == 4 ? &name##_avx2_32 : &name##_avx2_64;             \
        return bytes == 4 ? &name##_baseline_32 : &name##_baseline_64;                          \
    }

#else

#if defined(__aarch64__) || defined(_M_ARM64)
#define HOSVD_BASELINE_NAME "neon"
#else
#define HOSVD_BASELINE_NAME "baseline"
#endif
static inline int best_isa(void) { return ISA_BASELINE; }

#define DECLARE_LOOPS(name)                                                                     \
    extern const struct name##_loops name##_baseline_32, name##_baseline_64;                    \
    static inline const struct name##_loops *name##_select(int isa, size_t bytes) {             \
        (void)isa;                                                                              \
        return bytes == 4 ? &name##_baseline_32 : &name##_baseline_64;                          \
    }

#endif
#endif
