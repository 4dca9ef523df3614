/*
 * What a rewrite rule works with. Each rule is one file here, and one line in ops/rules.c.
 *
 * A rule sees each node in order. Where the node ends its pattern, it asks rule_fires() and then
 * changes that node in place, so that its output stays. Nodes that it builds meanwhile come just
 * before that node in the order. What is left unread is pruned afterwards.
 */
#ifndef OPS_RULES_RULE_H
#define OPS_RULES_RULE_H

#include "ops/rules.h"

struct rewriting {
    struct graph *graph;
    uint32_t *uses;     /* by value index. A kept value counts as used once more */
    size_t value_count; /* in `uses`: later values are the rule's own */
    bool is_on, has_matched;
};

extern const struct rule rule_fuse_bias, rule_fuse_residual, rule_fuse_clamp;

/* Records that the pattern occurs, and tells whether to rewrite it. */
bool rule_fires(struct rewriting *rewriting);

/* The node that gives `value`, if that has one reader. Else NULL. */
struct node *sole_producer(const struct rewriting *rewriting, const struct value *value);

/* The same, if that node also has an epilogue, with no clamp yet. */
struct node *open_epilogue(const struct rewriting *rewriting, const struct value *value);

/* `node` takes over the operator, the attributes and the inputs of one that only it reads. */
void absorb_producer(struct node *node, const struct node *producer);

#endif
