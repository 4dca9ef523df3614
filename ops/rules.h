/* Rewrites of the forward graph, such as fusing a norm with its activation. */
#ifndef OPS_RULES_H
#define OPS_RULES_H

#include "graph/graph.h"

/* Applies every rule and prunes. The `kept` values stay, and mean what they did. */
void rules_apply(struct graph *graph, struct value *const *kept, int kept_count);

#endif
