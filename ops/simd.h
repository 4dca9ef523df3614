/*
 * One source for every instruction set. Write a pool job as plain loops, or with GCC's vector
 * types, in a SIMD_INLINE function; SIMD_VARIANTS compiles it once for each set, and simd_run()
 * picks. On ARM the baseline is NEON, and the only variant.
 */
#ifndef OPS_SIMD_H
#define OPS_SIMD_H

#include "base/inline.h"
#include "base/pool.h"
#include "graph/op.h"

#define SIMD_VARIANT(job, suffix, ...)                                                             \
    __VA_ARGS__ static void job##_##suffix(void *context, size_t item, int worker)                 \
    {                                                                                              \
        job(context, item, worker);                                                                \
    }

#if defined(__x86_64__)
#define SIMD_VARIANTS(job)                                                                         \
    SIMD_VARIANT(job, baseline, )                                                                  \
    SIMD_VARIANT(job, avx2, __attribute__((target("avx2,fma"))))                                   \
    SIMD_VARIANT(job, avx512, __attribute__((target("avx2,fma,avx512f,avx512dq,avx512vl"))))       \
    static const pool_job job##_variants[ISA_COUNT] = {job##_baseline, job##_avx2, job##_avx512}
#else
#define SIMD_VARIANTS(job)                                                                         \
    SIMD_VARIANT(job, baseline, )                                                                  \
    static const pool_job job##_variants[ISA_COUNT] = {job##_baseline}
#endif

/* Runs items [0, count) of `job` on the call's threads. */
#define simd_run(call, count, job, context)                                                        \
    pool_run((call)->pool, count, job##_variants[(call)->isa], context)

/* The widest that this processor has. It has every narrower one too. */
enum instruction_set simd_best(void);
const char *simd_name(enum instruction_set isa);

#endif
