/* Shapes as the operators of this folder take and change them. */
#ifndef MODEL_LOWER_BASIC_SHAPES_H
#define MODEL_LOWER_BASIC_SHAPES_H

#include "model/lower/lowering.h"

/* A constant input's elements as dimensions, whatever their values. Too many fail the graph. */
struct shape input_as_shape(struct lowering *lowering, size_t index);

/* With a new axis before `axis`. One too many fails the graph. */
struct shape shape_with_axis(struct lowering *lowering, const struct shape *shape, int axis,
                             int64_t length);

/* Without the axes whose bits are set. */
struct shape shape_without_axes(const struct shape *shape, unsigned axes);

/* Counts a negative index from the end, and then brings it into [low, high]. */
int64_t clamp_index(int64_t index, int64_t length, int64_t low, int64_t high);

#endif
