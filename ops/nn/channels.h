/*
 * BatchNorm's passes over a block of [rows, channels], on the calling thread. Its own operators run
 * them over whole tiles, and a convolution over what it has in the cache.
 */
#ifndef OPS_NN_CHANNELS_H
#define OPS_NN_CHANNELS_H

#include "ops/basic/basic.h"
#include "ops/nn/epilogue.h"

#define NO_ACTIVATION ((struct activation){FN_CLAMP, -INFINITY, INFINITY})

/* activation((x - mean) * factor + shift). Without the three arrays it is the activation alone. */
struct channel_map {
    struct activation activation;
    const float *mean, *factor, *shift;
};

/* The same for the channels from `first` on. */
static inline struct channel_map channel_map_from(const struct channel_map *map, int64_t first)
{
    if (!map->mean)
        return *map;
    return (struct channel_map){map->activation, map->mean + first, map->factor + first,
                                map->shift + first};
}

struct channel_pass {
    struct channel_map map;
    int64_t rows, channels;
    const float *x, *beside; /* the second is a residual or dy, and has the stride of x */
    float *result;
    int64_t x_stride, result_stride;
    const float *offset, *slope; /* for channels_differentiate() */
    double *sums;                /* [2, channels] */
    int64_t sums_stride;
    const float *gate; /* for channels_sum(), with the stride of x */
};

/* Maps x. A residual is added before the activation, and needs the arrays. */
void channels_apply(enum instruction_set isa, const struct channel_pass *pass);

/* Multiplies dy by the activation's slope at x, or for a clamp at its result. It may be in place.
 */
void channels_gate(enum instruction_set isa, const struct channel_pass *pass);

/* In the last two the activation is a clamp, and g is dy where that clamp does not cut, else 0. */

/*
 * Adds to the sums: of x and x * x or, given dy, of g and g * (x - mean). A gate is the clamp's
 * result, where x alone does not give it. dy is then in `result`, and g replaces it.
 */
void channels_sum(enum instruction_set isa, const struct channel_pass *pass);

/* g * factor - offset - (x - mean) * slope. */
void channels_differentiate(enum instruction_set isa, const struct channel_pass *pass);

#endif
