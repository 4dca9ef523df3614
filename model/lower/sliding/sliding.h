/*
 * What the lowerings of convolutions and pools share. Kernels know rows and columns: one spatial
 * axis becomes the rows, and of three the first is the depth, whose planes are separate images.
 */
#ifndef MODEL_LOWER_SLIDING_SLIDING_H
#define MODEL_LOWER_SLIDING_SLIDING_H

#include "model/lower/lowering.h"
#include "ops/nn/nn.h"

enum { DEPTH, ROWS, COLUMNS, SPATIAL_AXES };

/* The node's window over its input 0. An axis that the model lacks has length 1, and one tap. */
struct sliding {
    int first, count;         /* the spatial axes that the model has */
    struct value *x, *weight; /* channels-last */
    int64_t lengths[SPATIAL_AXES];
    struct window_axis axes[SPATIAL_AXES];
    bool same, same_upper; /* from auto_pad */
};

/* False after failing the graph. */
bool read_sliding(struct lowering *lowering, bool has_weight, struct sliding *sliding);

/* Leaves `numbers` alone, and returns false, if the attribute is absent or wrong. */
bool read_window_numbers(struct lowering *lowering, const char *name, int count, int64_t least,
                         int64_t *numbers);

void share_padding(struct window_axis *axis, int64_t total, bool more_after);

/* With SAME padding the output has one position for each stride of the input. */
void pad_to_same(struct sliding *sliding);

static inline struct window window_in_plane(const struct window_axis *axes)
{
    return (struct window){axes[ROWS], axes[COLUMNS]};
}

/* [N, L, C], [N, H, W, C] or [N, D, H, W, C] as images, and back. */
struct value *as_images(struct graph *graph, struct value *x);
struct value *from_images(struct graph *graph, const struct sliding *sliding, struct value *images);

#endif
