/*
 * The inner loops of ops/gemm/, once for each instruction set. Their one source is decoders.h and
 * tiles.h. The file of an instruction set includes those after its primitives (lanes.h) and:
 *
 *   TILE_ROWS, TILE_VECTORS  the part of C that stays in registers
 *   MIDDLE_ROWS, FEW_ROWS    two lower tiles, for the last rows
 *   CACHED_PANELS            how many of full depth suit the second-level cache
 */
#ifndef OPS_GEMM_VECTOR_KERNELS_H
#define OPS_GEMM_VECTOR_KERNELS_H

#include "graph/types/quantized.h"
#include "ops/gemm/panels.h"
#include "ops/gemm/vector/lanes.h"

_Static_assert(PANEL_WIDTH == GROUP_ELEMENTS, "a decoded group fills one line of a panel");

/* Groups [first_group, first_group + groups) of some rows. Group g of row r goes to the place. */
struct decoding {
    enum dtype dtype;
    const uint8_t *data;
    int64_t row_bytes, rows, first_group, groups;
    float *values;
    int64_t row_step, group_step; /* in floats */
};

struct gemm_kernels {
    int64_t strip_rows, cached_panels;
    void (*decode)(const struct decoding *decoding);
    /* The sum of x times the first row's groups. It stores nothing. */
    float (*dot)(const struct decoding *decoding, const float *x);
    void (*transpose)(const float *from, int64_t from_stride, int64_t rows, int64_t columns,
                      float *to, int64_t to_stride);
    void (*multiply)(const struct panel_product *product);
};

extern const struct gemm_kernels gemm_kernels_baseline, gemm_kernels_avx2, gemm_kernels_avx512;

#define GEMM_KERNELS                                                                               \
    {                                                                                              \
        TILE_ROWS, CACHED_PANELS, decode, dot, transpose, multiply                                 \
    }

static inline const struct gemm_kernels *gemm_kernels_for(enum instruction_set isa)
{
#if defined(__x86_64__)
    if (isa != ISA_BASELINE)
        return isa == ISA_AVX512 ? &gemm_kernels_avx512 : &gemm_kernels_avx2;
#endif
    (void)isa;
    return &gemm_kernels_baseline;
}

#endif
