/*
 * Causal attention of a few new tokens to all that came before, whose keys and values are state.
 * It serves generating, and has no gradient.
 */
#ifndef OPS_NN_CACHED_ATTENTION_H
#define OPS_NN_CACHED_ATTENTION_H

#include "graph/graph.h"

/* The position of a token that only fills a chunk up. It is not stored, and attends to nothing. */
#define NO_TOKEN (-1)

struct cached_attention {
    struct value *queries;                 /* [1, tokens, heads, width] */
    struct value *keys, *values;           /* [1, tokens, key heads, width] */
    struct value *positions;               /* I64 [tokens] */
    struct value *key_cache, *value_cache; /* state: [key heads, capacity, width] */
    float scale;                           /* of the scores */
    int64_t window;                        /* a query sees this many keys; 0 is all */
};

/* Stores the keys and values at their positions, then attends. The result is like the queries. */
struct value *make_cached_attention(struct graph *graph, const struct cached_attention *attention);

#endif
