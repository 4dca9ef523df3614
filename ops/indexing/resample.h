/* Resizing along one axis. Every filter is separable, so an image takes one of these an axis. */
#ifndef OPS_INDEXING_RESAMPLE_H
#define OPS_INDEXING_RESAMPLE_H

#include "graph/graph.h"

#define MAX_RESAMPLED_LENGTH (INT64_C(1) << 24)

enum resample_filter {
    /* The nearest element, by four ways of rounding */
    FILTER_HALF_DOWN,
    FILTER_HALF_UP,
    FILTER_FLOOR,
    FILTER_CEIL,
    FILTER_LINEAR,
    FILTER_CUBIC,
};

/* Output i is the input at (i + before) * numerator / denominator + after. It has no padding. */
struct resampling {
    double before, numerator, denominator, after;
    double stretch; /* widens the filter, against aliasing: 1 or more */
    int64_t input_length, output_length;
    float cubic_coefficient;
    float fill;
    int32_t axis;
    int32_t filter; /* enum resample_filter */
    int32_t
        excludes_outside;  /* what the filter finds past an end weighs nothing; else it repeats */
    int32_t fills_outside; /* a position past an end gives `fill` */
};

struct value *make_resample(struct graph *graph, struct value *x, const struct resampling *how);

#endif
