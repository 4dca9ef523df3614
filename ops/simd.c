#include "ops/simd.h"

/* Clang cannot ask for it before version 19. */
#if defined(__clang__) && __clang_major__ < 19
#define HAS_F16C true
#else
#define HAS_F16C __builtin_cpu_supports("f16c")
#endif

enum instruction_set simd_best(void)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && HAS_F16C) {
        bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl");
        return wide ? ISA_AVX512 : ISA_AVX2;
    }
#endif
    return ISA_BASELINE;
}

const char *simd_name(enum instruction_set isa)
{
#if defined(__aarch64__)
    static const char *const names[ISA_COUNT] = {"NEON"};
#else
    static const char *const names[ISA_COUNT] = {"baseline", "AVX2", "AVX-512"};
#endif
    return names[isa];
}
