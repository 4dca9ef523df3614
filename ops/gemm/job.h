/*
 * One call of gemm_run_joined(), as the files here share it. The results lie side by side, each
 * padded to whole panels, and a thread takes a block of that wide matrix.
 */
#ifndef OPS_GEMM_JOB_H
#define OPS_GEMM_JOB_H

#include "ops/gemm/pack.h"
#include "ops/gemm/vector/integer_kernels.h"

/* Up to this many rows of A, a transposed B is multiplied without being packed. */
#define DOTTED_ROWS 4

/* The workspace starts with a stage, for rows on their way to a panel or to the micro-kernel. */
#define WORKSPACE_STAGE_ROWS 48
#define WORKSPACE_STAGE_FLOATS ((int64_t)WORKSPACE_STAGE_ROWS * STAGE_STRIDE)

struct workspace {
    float *stage, *panels;
    int64_t panel_floats;
};

struct gemm_job {
    const struct gemm *parts;
    int count;
    enum instruction_set isa;
    const struct gemm_kernels *kernels;
    const struct integer_kernels *integers; /* NULL in float32 */
    struct blocks rows, columns;            /* of the threads' blocks */
    int64_t whole_depth, depth;             /* the second is that of a range */
    int64_t panel_step;                     /* in floats, whatever a panel holds */
};

/* Some columns of one product. */
struct strand {
    const struct gemm *gemm;
    struct stored_matrix matrix;
    struct block columns;
};

/* What is packed at once: some columns of the wide matrix, over a range of the depth. */
struct slab {
    struct block depth;
    int count;
    struct strand strands[GEMM_MAX_JOINED];
};

struct slab slab_of(const struct gemm_job *job, struct block depth, struct block columns);

/* Where a strand's part of B lies. Nothing, past the slab's last strand. */
struct upcoming strand_bytes(const struct slab *slab, int index);

/* Packs some of the depth of the thin product's B, for the strand's columns. */
void pack_thin(const struct gemm_job *job, const struct strand *strand, struct block depth,
               float *panels);

/* The three methods. `next` is the slab that follows, and is fetched meanwhile. */
void multiply_float_slab(const struct gemm_job *job, const struct workspace *workspace,
                         struct block rows, const struct slab *slab, const struct slab *next);
void multiply_integer_slab(const struct gemm_job *job, const struct workspace *workspace,
                           struct block rows, const struct slab *slab, const struct slab *next);
void multiply_by_dots(const struct gemm_job *job, const struct workspace *workspace,
                      const struct strand *strand);

/* Each sets the job's depths and its `panel_step`. */
void plan_float_slabs(struct gemm_job *job);
void plan_integer_slabs(struct gemm_job *job);

/* At most that many blocks, which start at multiples of `unit`. */
static inline struct blocks blocks_of_units(int64_t extent, int64_t parts, int64_t unit)
{
    int64_t size = ceil_div(ceil_div(extent, unit), parts) * unit;
    return (struct blocks){extent, size, ceil_div(extent, size)};
}

#endif
