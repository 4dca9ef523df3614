/* Reading the right operand of a product in its stored type. */
#ifndef OPS_GEMM_PACK_H
#define OPS_GEMM_PACK_H

#include "ops/gemm/gemm.h"
#include "ops/gemm/vector/kernels.h"

/* Rows of a transposed matrix that are decoded together, on their way to a panel. */
#define DECODED_ROWS 16
#define DECODED_FLOATS (DECODED_ROWS * STAGE_STRIDE)

/* B of `gemm`, whichever way it is given. */
struct stored_matrix matrix_of(const struct gemm *gemm);

/* Where a box lies, in whole blocks. */
struct upcoming box_bytes(const struct stored_matrix *matrix, struct block rows,
                          struct block columns);

/* The whole groups of a box, which are none if it starts inside a group of a quantized type. */
struct decoding decoding_of(const struct stored_matrix *matrix, struct block rows,
                            struct block columns);

/* Decodes a box, as `struct decoding` places it. Zeros fill the last group. */
void decode_box(const struct gemm_kernels *kernels, const struct stored_matrix *matrix,
                struct block rows, struct block columns, float *values, int64_t row_step,
                int64_t group_step);

struct packing {
    const struct gemm_kernels *kernels;
    struct stored_matrix matrix;
    bool is_transposed;
    float *decoded; /* DECODED_FLOATS, for a transposed matrix that is not of aligned floats */
    float *panels;
    int64_t panel_step;
};

void pack_panels(const struct packing *packing, struct block depth, struct block columns);

/* The box's first element, if the matrix can be read as floats. Else NULL. */
const float *floats_at(const struct stored_matrix *matrix, int64_t row, int64_t column);

#endif
