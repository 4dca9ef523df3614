/*
 * The micro-kernel, for a kernel that packs its own operands. gemm.h has whole products.
 *
 * B is packed into panels of [depth, PANEL_WIDTH], which stay in the second-level cache. A passes
 * over them a strip of rows at a time, by way of a stage in the first. Each call runs on the
 * calling thread, and sums the depth in order.
 */
#ifndef OPS_GEMM_PANELS_H
#define OPS_GEMM_PANELS_H

#include "ops/nn/epilogue.h"

#define PANEL_WIDTH 32
#define PANEL_MAX_DEPTH 256

/* In floats. The line more keeps the rows of a stage on different cache sets. */
#define STAGE_STRIDE (PANEL_MAX_DEPTH + 16)

/* Floats from a panel to the next, with a line more for the same reason. */
static inline int64_t panel_step_for(int64_t depth)
{
    return (depth + 1) * PANEL_WIDTH;
}

/* Memory that will be read soon: `runs` pieces of `run_bytes`. All zeros is none. */
struct upcoming {
    const void *start;
    int64_t runs, run_bytes, step_bytes;
    const struct upcoming *then; /* more of it, or NULL. Nothing in such a list is empty */
};

/* The last columns of an A that is copied, which come from another matrix and are scaled. */
struct panel_tail {
    const float *a;
    int64_t stride, depth;
    float scale;
};

/* C [rows, columns] = alpha * A [rows, depth] times the panels, added to C if `accumulate`. */
struct panel_product {
    int64_t rows, columns, depth; /* the depth is at most PANEL_MAX_DEPTH */
    const float *a;               /* with a stride of STAGE_STRIDE it is read in place */
    const float *panels;          /* the last is padded with zeros */
    float *c;
    int64_t a_stride, panel_step, c_stride;
    bool accumulate;
    float alpha;

    /* The rest is optional. */
    const struct epilogue *epilogue; /* whose bias and residual start where C does */
    bool a_transposed;               /* A is stored as [depth, rows], and is read in place */
    int64_t line_step; /* between a panel's rows, for a B that is read in place; 0 if packed */

    /* In place of `a`: writes those rows of A to the stage, STAGE_STRIDE apart. */
    void (*fill)(void *context, struct block rows, float *stage);
    /* Told of each strip of C once it is stored, and still in the cache. */
    void (*stored)(void *context, struct block rows);
    void *context;

    /* Fetched a little at a time meanwhile. The second gives way to A, if that is copied. */
    struct upcoming upcoming[2];

    struct panel_tail tail;
    /* Up to two more products of the same A, but for its tail, which is then staged once. */
    const struct panel_product *beside;
};

void panels_multiply(enum instruction_set isa, const struct panel_product *product);

/* Packs B [depth, columns], which is stored as [columns, depth] if it is `transposed`. */
void panels_pack(enum instruction_set isa, const float *b, int64_t stride, bool transposed,
                 int64_t depth, int64_t columns, float *panels, int64_t panel_step);

/* `to` [columns, rows] becomes the transpose of `from` [rows, columns]. */
void floats_transpose(enum instruction_set isa, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns, float *to, int64_t to_stride);

/* A strip has at most this many rows, and products with a multiple of it waste nothing. */
int64_t panels_strip_rows(enum instruction_set isa);

/* How many floats of panels the second-level cache holds beside the other operands. */
int64_t panels_cached_floats(enum instruction_set isa);

#endif
