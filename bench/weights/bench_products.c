/*
 * Times float32 products of the shapes that training has, beside one call to OpenBLAS for each.
 *
 * Usage: bench_products [REPEATS [INSTRUCTION_SET]]
 *
 * It uses one thread. Each run takes other operands from 256 MiB, so that they come from memory.
 */
#include "base/clock.h"
#include "ops/blas.h"

#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MEMORY_FLOATS ((int64_t)(256 * MIB / sizeof(float)))

static const struct shape_case {
    const char *name;
    int64_t m, n, k;
    bool a_transposed, b_transposed, is_cached;
} cases[] = {
    {"Square", 1024, 1024, 1024},
    {"BERT, forwards", 1024, 3072, 768, false, true},
    {"BERT, the input's gradient", 1024, 768, 3072},
    {"BERT, the weight's gradient", 3072, 768, 1024, true},
    {"SmolLM2, forwards", 512, 1536, 576, false, true},
    {"SmolLM2, keys", 512, 192, 576, false, true},
    {"LoRA, down", 512, 8, 576, false, true, true},
    {"LoRA, up", 512, 1536, 8, false, true, true},
    {"LoRA, A's gradient", 8, 576, 512, true, false, true},
    {"LoRA, B's gradient", 1536, 8, 512, true, false, true},
    {"Attention, scores", 128, 256, 64, false, true, true},
    {"Attention, values", 128, 64, 256, false, false, true},
    {"Attention, the keys' gradient", 256, 64, 128, true, false, true},
    {"Pointwise convolution", 6272, 144, 24, false, true},
    {"Recurrence", 8, 1024, 256, false, true, true},
};

struct bench {
    float *memory;
    int64_t next;
    enum instruction_set isa;
    struct pool *pool;
};

static float *take(struct bench *bench, int64_t floats)
{
    float *taken = bench->memory + bench->next;
    bench->next += (int64_t)round_up((uint64_t)floats, 16);
    return taken;
}

static double time_case(struct bench *bench, const struct shape_case *shape, bool is_ours)
{
    int64_t m = shape->m, n = shape->n, k = shape->k;
    if (shape->is_cached || bench->next + m * k + k * n + m * n + 64 > MEMORY_FLOATS)
        bench->next = 0;
    struct gemm gemm = {m,
                        n,
                        k,
                        .a_stride = shape->a_transposed ? m : k,
                        .b_stride = shape->b_transposed ? k : n,
                        .c_stride = n,
                        shape->a_transposed,
                        shape->b_transposed,
                        .alpha = 1e-3f};
    gemm.a = take(bench, m * k);
    gemm.b = take(bench, k * n);
    gemm.c = take(bench, m * n);
    double start = clock_seconds();
    if (is_ours)
        gemm_run(&gemm, bench->isa, bench->pool);
    else
        cblas_sgemm(CblasRowMajor, gemm.a_transposed ? CblasTrans : CblasNoTrans,
                    gemm.b_transposed ? CblasTrans : CblasNoTrans, (blasint)m, (blasint)n,
                    (blasint)k, gemm.alpha, gemm.a, (blasint)gemm.a_stride, gemm.b,
                    (blasint)gemm.b_stride, 0, gemm.c, (blasint)n);
    double seconds = clock_seconds() - start;
    /* Results must not shrink into denormal numbers, which are slow. */
    for (int64_t i = 0; i < m * n; i++)
        gemm.c[i] = (float)(i & 255) / 256;
    return seconds;
}

int main(int argc, char **argv)
{
    int64_t repeats = argc > 1 ? strtoll(argv[1], NULL, 10) : 10;
    struct bench bench = {aligned_alloc(2 * MIB, MEMORY_FLOATS * sizeof(float)),
                          .isa =
                              MIN(argc > 2 ? strtoul(argv[2], NULL, 10) : ISA_COUNT, simd_best())};
    if (!bench.memory || blas_prepare(1, NULL) != EBB_OK ||
        pool_create(1, NULL, &bench.pool, NULL) != EBB_OK) {
        free(bench.memory);
        return 1;
    }
    (void)madvise(bench.memory, MEMORY_FLOATS * sizeof(float), MADV_HUGEPAGE); /* as arenas are */
    for (int64_t i = 0; i < MEMORY_FLOATS; i++)
        bench.memory[i] = (float)(i & 255) / 256;
    char blas[96];
    blas_describe(blas, sizeof blas);
    printf("| Product | m, n, k | Ours (%s), GFLOP/s | %s |\n|---|---|---|---|\n",
           simd_name(bench.isa), blas);
    for (const struct shape_case *shape = cases; shape < cases + COUNT_OF(cases); shape++) {
        /* The two take turns, so that noise falls on both alike, and the best time counts. */
        double best[2] = {INFINITY, INFINITY};
        for (int64_t i = 0; i < 2 * repeats * (shape->is_cached ? 10 : 1); i++) {
            double seconds = time_case(&bench, shape, i % 2 == 0);
            best[i % 2] = MIN(best[i % 2], seconds);
        }
        double gigaflops = 2e-9 * (double)(shape->m * shape->n * shape->k);
        printf("| %s | %lld, %lld, %lld | %.0f | %.0f |\n", shape->name, (long long)shape->m,
               (long long)shape->n, (long long)shape->k, gigaflops / best[0], gigaflops / best[1]);
    }
    pool_destroy(bench.pool);
    free(bench.memory);
    return 0;
}
