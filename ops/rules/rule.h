/* What a rewrite rule works with. Each rule is one file here, and one line in ops/rules.c. */
#ifndef OPS_RULES_RULE_H
#define OPS_RULES_RULE_H

#include "graph/graph.h"

struct rewriting {
    struct graph *graph;
    uint32_t *uses; /* by value index. A kept value counts as used once more */
};

/*
 * A rule sees each node in order. Where the node ends its pattern, the rule changes it in place,
 * so that its output and its place in the order stay. What is then unread is pruned afterwards.
 */
typedef void (*rewrite_rule)(struct rewriting *rewriting, struct node *node);

void fuse_bias(struct rewriting *rewriting, struct node *node);
void fuse_residual(struct rewriting *rewriting, struct node *node);
void fuse_clamp(struct rewriting *rewriting, struct node *node);

/* The node that gives `value`, if that has one reader and the node's epilogue no clamp yet. */
struct node *open_epilogue(const struct rewriting *rewriting, const struct value *value);

/* `node` takes over the operator, the attributes and the inputs of one that only it reads. */
void absorb_producer(struct node *node, const struct node *producer);

#endif
