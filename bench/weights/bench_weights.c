/*
 * Times products with a frozen matrix of each stored type, beside OpenBLAS on float32.
 *
 * Usage: bench_weights [THREADS [ROWS [OUT IN [REPEATS [INSTRUCTION_SET]]]]]
 *
 * Each run takes another copy of the matrix from 256 MiB, so that it comes from memory.
 */
#include "base/clock.h"
#include "ops/blas.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COPIES_BYTES (256 * MIB)

struct bench {
    int64_t rows, out, in, repeats;
    struct kernel_call call;
    uint8_t *copies;
    float *x, *y;
    uint64_t next_bytes;
};

/* DTYPE_NONE stands for OpenBLAS. */
static double time_product(struct bench *bench, enum dtype dtype, int64_t rows, bool is_forward,
                           bool in_integers)
{
    int64_t row_bytes = (int64_t)dtype_span_bytes(dtype ? dtype : DTYPE_F32, (uint64_t)bench->in);
    uint64_t bytes = round_up((uint64_t)(row_bytes * bench->out), 64);
    if (bench->next_bytes + bytes > COPIES_BYTES)
        bench->next_bytes = 0;
    const uint8_t *weight = bench->copies + bench->next_bytes;
    bench->next_bytes += bytes;
    int64_t n = is_forward ? bench->out : bench->in, k = is_forward ? bench->in : bench->out;
    struct gemm gemm = {rows,
                        n,
                        k,
                        bench->x,
                        (const float *)weight,
                        bench->y,
                        k,
                        bench->in,
                        n,
                        .b_transposed = is_forward,
                        .alpha = 1,
                        .stored = {dtype, weight, row_bytes},
                        .in_integers = in_integers};
    double start = clock_seconds();
    if (dtype)
        gemm_run(&gemm, bench->call.isa, bench->call.pool);
    else
        blas_multiply(&gemm, bench->call.pool);
    return clock_seconds() - start;
}

/* The types take turns, so that noise falls on all alike, and the best time of each counts. */
static void print_table(struct bench *bench)
{
    static const enum dtype types[] = {DTYPE_NONE, DTYPE_F32,  DTYPE_F16,    DTYPE_BF16,
                                       DTYPE_Q8_0, DTYPE_Q4_0, DTYPE_IQ4_NL, DTYPE_Q5_0,
                                       DTYPE_Q4_K, DTYPE_Q6_K};
    double best[COUNT_OF(types)][6] = {{0}};
    for (int64_t repeat = 0; repeat < bench->repeats; repeat++) {
        for (size_t t = 0; t < COUNT_OF(types); t++) {
            for (int i = 0; i < 6; i++) {
                double seconds =
                    time_product(bench, types[t], i % 3 < 2 ? bench->rows : 1, i % 3 != 1, i >= 3);
                best[t][i] = repeat ? MIN(best[t][i], seconds) : seconds;
            }
        }
    }
    puts("| Weight | Forwards, GFLOP/s | Backwards, GFLOP/s | One row, G weights/s | GB/s | "
         "int8: forwards | Backwards | One row |");
    puts("|---|---|---|---|---|---|---|---|");
    uint64_t weights = (uint64_t)(bench->out * bench->in);
    for (size_t t = 0; t < COUNT_OF(types); t++) {
        double gigaflops = 2e-9 * (double)weights * (double)bench->rows;
        double bytes = (double)dtype_span_bytes(types[t] ? types[t] : DTYPE_F32, weights);
        printf("| %s | %.0f | %.0f | %.1f | %.1f | %.0f | %.0f | %.1f |\n",
               types[t] ? dtype_name(types[t]) : "OpenBLAS", gigaflops / best[t][0],
               gigaflops / best[t][1], 1e-9 * (double)weights / best[t][2],
               1e-9 * bytes / best[t][2], gigaflops / best[t][3], gigaflops / best[t][4],
               1e-9 * (double)weights / best[t][5]);
    }
}

int main(int argc, char **argv)
{
    int64_t numbers[] = {pool_available_cores(), 256, 4864, 1024, 20, simd_best()};
    for (int i = 1; i < argc && i <= (int)COUNT_OF(numbers); i++)
        numbers[i - 1] = strtoll(argv[i], NULL, 10);
    struct bench bench = {numbers[1], numbers[2], numbers[3], numbers[4]};
    bench.call =
        (struct kernel_call){.threads = (int)numbers[0], .isa = MIN(numbers[5], simd_best())};
    if (bench.in % MAX_BLOCK_ELEMENTS || bench.repeats < 1 ||
        (uint64_t)(bench.in * bench.out) * sizeof(float) > COPIES_BYTES ||
        blas_prepare(bench.call.threads, NULL) != EBB_OK ||
        pool_create(bench.call.threads, NULL, &bench.call.pool, NULL) != EBB_OK) {
        fputs("IN is a multiple of 256, and the matrix has at most 2^26 elements\n", stderr);
        return 1;
    }
    size_t bytes = round_up((size_t)(bench.rows * MAX(bench.out, bench.in)) * sizeof(float), 64);
    uint8_t *memory = aligned_alloc(64, COPIES_BYTES + 2 * bytes);
    if (!memory)
        return 1;
    /* These bytes are ordinary numbers in every type. */
    memset(memory, 0x3c, COPIES_BYTES + 2 * bytes);
    bench.copies = memory;
    bench.x = (float *)(memory + COPIES_BYTES);
    bench.y = (float *)(memory + COPIES_BYTES + bytes);
    printf("%lld rows by %lld x %lld, %d threads, %s\n\n", (long long)bench.rows,
           (long long)bench.out, (long long)bench.in, bench.call.threads,
           simd_name(bench.call.isa));
    print_table(&bench);
    free(memory);
    pool_destroy(bench.call.pool);
    return 0;
}
