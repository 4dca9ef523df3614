/* Shapes and loops of the operators that slide a window over images. */
#include "ops/nn/window.h"

#include <inttypes.h>

ebb_status count_windows(const struct window_axis *axis, int64_t length, int64_t *count,
                         ebb_error *error)
{
    const int64_t positive[] = {axis->size, axis->stride, axis->dilation, axis->pad_before + 1,
                                axis->pad_after + 1};
    for (size_t i = 0; i < COUNT_OF(positive); i++)
        if (positive[i] < 1 || positive[i] > WINDOW_LIMIT)
            return fail(error, EBB_INVALID,
                        "a window's size, stride and dilation must be from 1 to %" PRId64
                        ", and its padding from 0 to less than that",
                        WINDOW_LIMIT);
    int64_t padded = axis->pad_before + length + axis->pad_after;
    if (padded < window_span(axis))
        return fail(error, EBB_INVALID,
                    "the window covers %" PRId64 " positions, and the input has only %" PRId64
                    " (%" PRId64 " with padding). Use larger inputs",
                    window_span(axis), length, padded);
    *count = (padded - window_span(axis)) / axis->stride + 1;
    return EBB_OK;
}

ebb_status window_infer(const struct window *window, const struct shape *x, struct shape *y,
                        ebb_error *error)
{
    if (x->rank != 4 || !shape_is_valid(x) || shape_elements(x) == 0)
        return fail(error, EBB_INVALID,
                    "the images are %s, and must have four axes and from 1 to 2^40 elements",
                    format_shape(x).text);
    *y = *x;
    TRY(count_windows(&window->rows, x->dims[AXIS_ROWS], &y->dims[AXIS_ROWS], error));
    return count_windows(&window->columns, x->dims[AXIS_COLUMNS], &y->dims[AXIS_COLUMNS], error);
}

void window_loops_over_y(struct loop_nest *nest, const struct window *window,
                         const struct shape *x_shape, const struct shape *y_shape,
                         struct axis_map *x, struct axis_map *y)
{
    const struct window_axis *axis = &window->rows;
    int64_t count = y_shape->dims[AXIS_ROWS];
    x[AXIS_IMAGES] = y[AXIS_IMAGES] = axis_follows(nest_add_loop(nest, y_shape->dims[AXIS_IMAGES]));
    int rows = nest_add_loop(nest, count);
    y[AXIS_ROWS] = axis_follows(rows);
    /* Rows that the last window misses come along, so that whole images need not be copied. */
    int64_t to_the_end = axis->pad_before + x_shape->dims[AXIS_ROWS] - (count - 1) * axis->stride;
    x[AXIS_ROWS] =
        axis_window(rows, axis->stride, -axis->pad_before, MAX(window_span(axis), to_the_end));
}

void window_loops_over_x(struct loop_nest *nest, const struct window *window,
                         const struct shape *x_shape, struct axis_map *x, struct axis_map *y)
{
    const struct window_axis *axis = &window->rows;
    x[AXIS_IMAGES] = y[AXIS_IMAGES] = axis_follows(nest_add_loop(nest, x_shape->dims[AXIS_IMAGES]));
    int rows = nest_add_loop(nest, x_shape->dims[AXIS_ROWS]);
    x[AXIS_ROWS] = axis_follows(rows);
    y[AXIS_ROWS] = axis_window_reversed(rows, axis->stride, -axis->pad_before, window_span(axis));
}

static struct sweep_axis sweep_along(const struct window_axis *window, int axis,
                                     const struct tensor *x, const struct tensor *y)
{
    return (struct sweep_axis){
        .x_size = x->shape.dims[axis],
        .y_size = y->shape.dims[axis],
        .taps = window->size,
        .stride = window->stride,
        .dilation = window->dilation,
        .pad = window->pad_before + x->origin[axis] - y->origin[axis] * window->stride,
    };
}

struct sweep sweep_of(const struct window *window, const struct tensor *x, const struct tensor *y)
{
    return (struct sweep){x->shape.dims[AXIS_IMAGES], sweep_along(&window->rows, AXIS_ROWS, x, y),
                          sweep_along(&window->columns, AXIS_COLUMNS, x, y)};
}
