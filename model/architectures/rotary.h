/* Rotary position embeddings, which turn pairs of a head's elements by an angle for each position.
 */
#ifndef MODEL_ARCHITECTURES_ROTARY_H
#define MODEL_ARCHITECTURES_ROTARY_H

#include "model/architectures/config.h"

#define MAX_HEAD_WIDTH 1024

/* Where a configuration describes the frequencies. Either generation of its keys may be there. */
struct rotary_keys {
    const char *parameters; /* an object with the type, the base and any scaling */
    const char *scaling;    /* before that: an object with the type and the scaling; or NULL */
    const char *base;       /* and a number */
    double default_base;
};

/* Each is [length, 1, head width], and is computed in the step. */
struct rotary {
    const char *cosines, *sines;
};

struct rotary net_rotary(struct net *net, const struct rotary_keys *keys, const char *positions,
                         int64_t head_width);

/* `x` is [batch, length, heads, head width]. */
struct flow net_rotate(struct net *net, const struct rotary *rotary, struct flow x, int64_t heads);

#endif
