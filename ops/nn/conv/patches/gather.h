/*
 * The matrix of patches: it has a row for each pixel of a phase, which holds one group's channels
 * of the source under each tap. Only cache-sized blocks of it are ever built.
 */
#ifndef OPS_NN_CONV_PATCHES_GATHER_H
#define OPS_NN_CONV_PATCHES_GATHER_H

#include "ops/nn/conv/conv.h"

/* The most columns in a block. */
#define MAX_GATHERED_COLUMNS 512

struct patches {
    const struct conv_task *task;
    struct reach down, across; /* a plain 1x1 convolution has all pixels in one row */
    int64_t images;
    struct block channels; /* of the source */
    bool is_source;        /* the matrix is those channels themselves, but for the prologue */
};

struct patches patches_of(const struct conv_task *task, int64_t phase, int64_t group);

static inline int64_t patch_count(const struct patches *patches)
{
    return patches->images * patches->down.size * patches->across.size;
}

static inline int64_t patch_length(const struct patches *patches)
{
    return patches->down.taps * patches->across.taps * patches->channels.size;
}

/* The pixels of a phase that follow each other in one row. */
struct stretch {
    int64_t image, row, column, count;
};

/* Takes the first stretch off `pixels`. */
static inline struct stretch take_stretch(const struct patches *patches, struct block *pixels)
{
    int64_t line = pixels->first / patches->across.size;
    int64_t column = pixels->first % patches->across.size;
    int64_t count = MIN(pixels->size, patches->across.size - column);
    *pixels = (struct block){pixels->first + count, pixels->size - count};
    return (struct stretch){line / patches->down.size, line % patches->down.size, column, count};
}

/* Columns that adjoin in the source, and in the block. */
struct run {
    int64_t row, column; /* from a pixel's own in the source */
    int32_t channel, size, place;
};

/* How to copy a range of the columns, for any pixels. */
struct gathering {
    const struct patches *patches;
    int64_t stride; /* between the block's rows */
    int run_count;
    struct run runs[MAX_GATHERED_COLUMNS];
};

/* The block is a stage, or panels if `panel_step` is not 0. */
void gathering_prepare(struct gathering *gathering, const struct patches *patches,
                       struct block columns, int64_t panel_step);
void gather(const struct gathering *gathering, struct block pixels, float *block);

/* Adds what gathering those pixels and columns reads, beyond what the pixels before them do. */
void gather_fetches(const struct patches *patches, struct block pixels, struct block columns,
                    struct fetches *fetches);

#endif
