/* Dropout, with a mask that is drawn again whenever it is needed. */
#ifndef OPS_TRAINING_DROPOUT_H
#define OPS_TRAINING_DROPOUT_H

#include "base/random.h"
#include "base/sizes.h"
#include "graph/graph.h"
#include "ops/simd.h"

/*
 * Zeroes a share `ratio` of the elements, and scales the rest to keep the mean. The mask depends on
 * the step's key, on `stream` and on the element's index in `x`, and on nothing else.
 */
struct value *make_dropout(struct graph *graph, struct value *x, float ratio, uint64_t stream);

/* Multiplies each float by a number that is uniform from 0 up to 1, and keyed in the same way. */
struct value *make_random_share(struct graph *graph, struct value *x, uint64_t stream);

/* ---- For a kernel that drops elements on its way ---- */

#define DRAW_BITS 24 /* of a draw, compared with the ratio */

/* Elements share a key in blocks, so that a draw takes 32-bit arithmetic. */
#define DRAW_BLOCK_ELEMENTS (INT64_C(1) << 16)

struct dropout {
    uint64_t stream;
    int32_t threshold; /* a draw below it drops the element */
    float scale;
    int64_t gives_draws; /* the factor is the draw itself, from 0 up to 1 */
};

/* As make_dropout() has it, for a ratio from 0 to 1. */
struct dropout dropout_of(float ratio, uint64_t stream);

/* Whether make_dropout() gave `node`, which may be NULL. */
bool is_dropout(const struct node *node, struct dropout *dropout);

/* A keyed bijection: two rounds of multiplying and folding, with half of the key before each. */
SIMD_INLINE int32_t dropout_draw(uint64_t key, uint32_t index)
{
    uint32_t x = index * 0x9e3779b1u + (uint32_t)key;
    x = (x ^ (x >> 16)) * 0x85ebca6bu + (uint32_t)(key >> 32);
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return (int32_t)(x >> (32 - DRAW_BITS));
}

/* On `count` elements that start at `index` of the whole tensor. x and y may be the same. */
SIMD_INLINE void dropout_apply(struct dropout dropout, const struct step_context *step,
                               int64_t index, const float *x, float *y, int64_t count)
{
    uint64_t node_key = random_bits(step->random_key, dropout.stream);
    for (int64_t end = index + count; index < end;) {
        uint64_t key = random_bits(node_key, (uint64_t)(index / DRAW_BLOCK_ELEMENTS));
        int64_t offset = index % DRAW_BLOCK_ELEMENTS;
        int32_t length = (int32_t)MIN(end - index, DRAW_BLOCK_ELEMENTS - offset);
#pragma omp simd
        for (int32_t i = 0; i < length; i++) {
            int32_t drawn = dropout_draw(key, (uint32_t)offset + (uint32_t)i);
            float kept_share = drawn >= dropout.threshold ? dropout.scale : 0;
            y[i] = x[i] * (dropout.gives_draws ? (float)drawn / (1 << DRAW_BITS) : kept_share);
        }
        index += length;
        x += length;
        y += length;
    }
}

#endif
