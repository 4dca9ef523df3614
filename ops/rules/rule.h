/*
 * What a rewrite rule works with. Each rule is one file here, and one line in ops/rules.c.
 *
 * A rule sees each node in order. Where the node ends its pattern, it asks rule_fires() and then
 * changes that node in place, so that its output stays. Nodes that it builds meanwhile come just
 * before that node in the order. What is left unread is pruned afterwards.
 */
#ifndef OPS_RULES_RULE_H
#define OPS_RULES_RULE_H

#include "ops/basic/basic.h"
#include "ops/rules.h"

/* A rule copies a weight in every step only to spare a tensor this many times as large. */
#define WEIGHT_SHARE 4

struct rewriting {
    struct graph *graph;
    uint32_t *uses;     /* by value index, from before this rule's pass */
    size_t value_count; /* in `uses` */
    struct value *const *kept;
    int kept_count;
    bool is_on, has_matched;
    struct node *const *later; /* those after the current one, in order */
    size_t later_count;
};

extern const struct rule rule_fuse_norm, rule_fuse_gelu, rule_fuse_swish, rule_fuse_gate,
    rule_fuse_bias, rule_fuse_softmax, rule_fuse_nan_guard, rule_fold_batch_norm, rule_split_concat,
    rule_fuse_residual, rule_fuse_clamp, rule_fuse_attention, rule_narrow_rows, rule_fuse_rotary;
extern const struct rule rule_fuse_norm_activation, rule_fuse_conv_gradient, rule_fuse_norm_sums,
    rule_fuse_prologue, rule_fuse_adapter, rule_join_layers, rule_fuse_gradient_sum;

/* Records that the pattern occurs, and tells whether to rewrite it. */
bool rule_fires(struct rewriting *rewriting);

/* ---- Matching. A function that returns a pointer gives NULL where there is no match. ---- */

bool is_kept(const struct rewriting *rewriting, const struct value *value);

/* Being kept counts as one more. It is 0, for unknown, for a value that this rule has made. */
uint32_t reader_count(const struct rewriting *rewriting, const struct value *value);

/* The node that gives `value`, if that has one reader. */
struct node *sole_producer(const struct rewriting *rewriting, const struct value *value);

/* The same, if that node also has an epilogue, with no activation yet. */
struct node *open_epilogue(const struct rewriting *rewriting, const struct value *value);

/* The number in a constant of one float, whatever its rank. NaN for any other value. */
float scalar_of(const struct value *value);

/* The first operand, if `function` gives `value`, which may be NULL. */
struct value *argument_of(const struct value *value, enum function function);

/* The other operand, if `node` is that function of a finite number. `node` may be NULL. */
struct value *beside_scalar(const struct node *node, enum function function, float *number);

/* The same for a product with a number, or a division by one. */
struct value *scaled_operand(const struct node *node, float *factor);

/* ---- Replacing ---- */

/* `node` takes over the operator, the attributes and the inputs of one that only it reads. */
void absorb_producer(struct node *node, const struct node *producer);

/* The same for a value that the rule has just built. `node` stays if that folded or failed. */
void replace_node(struct node *node, const struct value *replacement);

#endif
