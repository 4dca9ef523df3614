/* Rewrites of the graph, such as fusing a norm with its activation. */
#ifndef OPS_RULES_H
#define OPS_RULES_H

#include "graph/graph.h"

/* What ebbtrain-prover delivers for a rule. Every rule is also checked numerically. */
enum rule_proof {
    PROOF_NONE,         /* out of its reach */
    PROOF_SMALL_SHAPES, /* over the reals, for all values, at small fixed shapes */
};

/* The usual change in a step's use of each resource: -1 for less, 0, or +1 for more. */
struct rule_effect {
    int cpu, ram, storage;
};

struct rewriting;

struct rule {
    const char *name;
    bool is_default;           /* it is applied unless flipped */
    const char *flip_phrase;   /* for users, such as "leave Relu unfused" */
    struct rule_effect effect; /* of flipping it */
    enum rule_proof proof;
    void (*rewrite)(struct rewriting *rewriting, struct node *node); /* see rules/rule.h */
    /* If there is one, it sees every node before any is rewritten. */
    void (*survey)(struct rewriting *rewriting, const struct node *node);
    bool is_late; /* it waits for the backward pass, and what it makes has no gradient */
};

/* NULL past the last. `index` is the rule's bit in a graph's flipped_rules and matched_rules. */
const struct rule *rule_at(size_t index);

/* Applies the rules that are on, and prunes. The `kept` values stay, and mean what they did. */
void rules_apply(struct graph *graph, struct value *const *kept, int kept_count);

/* The same for the late rules, once the graph has all of its nodes. */
void rules_apply_late(struct graph *graph, struct value *const *kept, int kept_count);

#endif
