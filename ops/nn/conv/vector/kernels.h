/*
 * The inner loops of depthwise and Winograd's convolutions, once for each instruction set. Their
 * one source is taps.h and transforms.h. The first reads stages: copies of the source with its
 * padding spelled out, whose channels are filled up with zeros to a whole cache line.
 */
#ifndef OPS_NN_CONV_VECTOR_KERNELS_H
#define OPS_NN_CONV_VECTOR_KERNELS_H

#include "ops/gemm/panels.h"
#include "ops/nn/channels.h"
#include "ops/nn/window.h"

#define LINE_CHANNELS 16

/* ---- Depthwise ---- */

#define MAX_TAPS 121

/* So many pixels are computed at once. The stage has a multiple of it. */
#define PIXEL_GROUP 8

/* Evenly spaced pixels of one row. All steps are in floats. */
struct tap_line {
    int64_t rows, taps; /* of the window, as far as they apply */
    const float *sources[MAX_TAPS];
    float *weights[MAX_TAPS]; /* or their sums; both have an entry for each row */
    int64_t pixel_step, tap_step, weight_step;
    float *result; /* or its gradient */
    int64_t result_step, pixels, channels;
    bool accumulate;
    /* Addresses of as many pixels that are read next, and the bytes between them. 0 is none. */
    uintptr_t upcoming[2], upcoming_steps[2];
};

/* ---- Winograd ---- */

#define SQUARE 4
#define PATCH 6
#define POINTS (PATCH * PATCH)

/* Matrices, one for each point. Their columns are channels, in groups of PANEL_WIDTH. */
struct points {
    float *data;
    int64_t row_step, point_step, panel_step;
};

static inline float *points_at(const struct points *points, int64_t row, int64_t channel)
{
    return points->data + row * points->row_step + channel / PANEL_WIDTH * points->panel_step +
           channel % PANEL_WIDTH;
}

/* B', G, G', A and A'. */
enum transform { FROM_PATCH, FROM_WINDOW, TO_WINDOW, FROM_SQUARE, TO_SQUARE, TRANSFORMS };

/* `count` small grids of pixels or of taps, and as many rows of the points. */
struct transformation {
    float *grids;
    int64_t origin, grid_step, row_step, column_step; /* in floats. The origin may be padding */
    int64_t count, channels;
    struct points points; /* from the first row and channel, which starts a panel */
    /* What is not padding. The columns are those of all grids together, and windows have none. */
    struct index_range rows, columns;
    const struct channel_map *prologue; /* of FROM_PATCH, or NULL. Its activation is a clamp */
    bool accumulate;                    /* onto the grids */
    bool fetches_points;                /* they are not in the core's own caches */
    struct upcoming upcoming;
};

struct conv_kernels {
    void (*filter)(const struct tap_line *line);
    /* Adds the products of the sources and the result to the weights. */
    void (*correlate)(const struct tap_line *line);
    void (*transforms[TRANSFORMS])(const struct transformation *transformation);
};

extern const struct conv_kernels conv_kernels_baseline, conv_kernels_avx2, conv_kernels_avx512;

#define CONV_KERNELS                                                                               \
    {                                                                                              \
        filter, correlate,                                                                         \
        {                                                                                          \
            from_patch, from_window, to_window, from_square, to_square                             \
        }                                                                                          \
    }

static inline const struct conv_kernels *conv_kernels_for(enum instruction_set isa)
{
#if defined(__x86_64__)
    if (isa != ISA_BASELINE)
        return isa == ISA_AVX512 ? &conv_kernels_avx512 : &conv_kernels_avx2;
#endif
    (void)isa;
    return &conv_kernels_baseline;
}

#endif
