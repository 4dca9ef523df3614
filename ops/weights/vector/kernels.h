/*
 * The inner loops of ops/weights/, once for each instruction set. Their one source is decoders.h
 * and panels.h. The file of an instruction set includes those after it has defined:
 *
 *   TARGET                   the attribute that enables the set
 *   LANES                    floats in a vector
 *   TILE_ROWS, TILE_VECTORS  the part of C that stays in registers
 *   half_at(), load_halves(), load_bfloats(), widen(), look_up()   for decoders.h
 *   load_quads(), zip_low(), zip_high()                            for panels.h
 */
#ifndef OPS_WEIGHTS_VECTOR_KERNELS_H
#define OPS_WEIGHTS_VECTOR_KERNELS_H

#include "graph/types/quantized.h"
#include "ops/weights/weights.h"

/* A panel is decoded weights, [depth, PANEL_WIDTH]. A group of a row fills one line of it. */
#define PANEL_WIDTH GROUP_ELEMENTS
#define MAX_DEPTH 256

/* Rows of MAX_DEPTH floats that stay in the first-level cache: of A, or on the way to a panel. */
#define STAGE_ROWS 16

/* Groups [first_group, first_group + groups) of some rows. Group g of row r goes to the place. */
struct decoding {
    enum dtype dtype;
    const uint8_t *data;
    int64_t row_bytes, rows, first_group, groups;
    float *values;
    int64_t row_step, group_step; /* in floats */
};

/* C [rows, columns] = A [rows, depth] times panels that lie side by side. */
struct panel_product {
    int64_t rows, columns, depth;
    const float *a, *panels;
    float *c, *stage;
    int64_t a_stride, c_stride, panel_step; /* in floats */
    bool accumulate;
};

struct weight_kernels {
    void (*decode)(const struct decoding *decoding);
    /* The sum of x times the first row's groups. It stores nothing. */
    float (*dot)(const struct decoding *decoding, const float *x);
    /* The stage's rows become STAGE_ROWS columns of a panel. `depth` is rounded up to 4. */
    void (*transpose)(const float *stage, int64_t depth, float *panel);
    void (*multiply)(const struct panel_product *product);
    void (*finish)(const struct epilogue *epilogue, float *c, struct block rows,
                   struct block columns);
};

extern const struct weight_kernels weight_kernels_baseline, weight_kernels_avx2,
    weight_kernels_avx512;

static inline const struct weight_kernels *weight_kernels_for(enum instruction_set isa)
{
#if defined(__x86_64__)
    if (isa != ISA_BASELINE)
        return isa == ISA_AVX512 ? &weight_kernels_avx512 : &weight_kernels_avx2;
#endif
    (void)isa;
    return &weight_kernels_baseline;
}

typedef uint8_t bytes16 __attribute__((vector_size(16)));

#define VECTOR_INLINE SIMD_INLINE TARGET

/* With a sanitizer's checks in every copy, the unrolled loops would take long to compile. */
#if defined(EBB_SANITIZED)
#define UNROLLED _Pragma("GCC unroll 1")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#endif
