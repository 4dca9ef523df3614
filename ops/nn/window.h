/*
 * A window that slides over images x to give images y: the shapes, the loops, and the geometry of
 * one task. A position within the window is a tap.
 */
#ifndef OPS_NN_WINDOW_H
#define OPS_NN_WINDOW_H

#include "base/sizes.h"
#include "ops/nn/nn.h"

enum { AXIS_IMAGES, AXIS_ROWS, AXIS_COLUMNS, AXIS_CHANNELS };

/* Checks one axis of a window, and gives the number of places it takes along `length`. */
ebb_status count_windows(const struct window_axis *axis, int64_t length, int64_t *count,
                         ebb_error *error);

/* Checks the window against `x`, and gives the shape of y with as many channels. */
ebb_status window_infer(const struct window *window, const struct shape *x, struct shape *y,
                        ebb_error *error);

/* Adds loops over the images and the rows of y, for which x is needed with a halo. */
void window_loops_over_y(struct loop_nest *nest, const struct window *window,
                         const struct shape *x_shape, const struct shape *y_shape,
                         struct axis_map *x, struct axis_map *y);

/* The reverse, for a gradient of x. */
void window_loops_over_x(struct loop_nest *nest, const struct window *window,
                         const struct shape *x_shape, struct axis_map *x, struct axis_map *y);

/* Tap t of y's index i is x's index i * stride + t * dilation - pad, both within their boxes. */
struct sweep_axis {
    int64_t x_size, y_size;
    int64_t taps, stride, dilation, pad;
};

/* Whatever lies outside the boxes is padding. */
struct sweep {
    int64_t images;
    struct sweep_axis rows, columns;
};

struct sweep sweep_of(const struct window *window, const struct tensor *x, const struct tensor *y);

struct index_range {
    int64_t first, end;
};

/* Those i of [0, count) for which start + i * step lies in [0, size). */
static inline struct index_range indices_inside(int64_t start, int64_t step, int64_t count,
                                                int64_t size)
{
    int64_t first = start < 0 ? ceil_div(-start, step) : 0;
    int64_t end = start + (count - 1) * step < size ? count : ceil_div(size - start, step);
    return (struct index_range){first, MAX(first, end)};
}

/* The taps of y's index i that fall inside x. */
static inline struct index_range taps_inside(const struct sweep_axis *axis, int64_t i)
{
    return indices_inside(i * axis->stride - axis->pad, axis->dilation, axis->taps, axis->x_size);
}

/* Whether `tap` of some index of y, perhaps one outside the box, is x's index `x_index`. */
static inline bool tap_reaches(const struct sweep_axis *axis, int64_t tap, int64_t x_index,
                               int64_t *y_index)
{
    int64_t distance = x_index + axis->pad - tap * axis->dilation;
    *y_index = distance / axis->stride;
    return distance % axis->stride == 0;
}

#endif
