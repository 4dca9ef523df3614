/* The harness for rewrite rules. */
#ifndef TESTS_OPS_RULE_CHECK_H
#define TESTS_OPS_RULE_CHECK_H

#include "tests/support/op_check.h"

struct rule_case {
    const char *rule;
    struct value *(*spell)(struct graph *graph, struct value *const *inputs, int variant);
    struct case_input inputs[MAX_INPUTS];
    int variant;
    size_t nodes; /* that the rules leave; 0 for a near miss, which this rule must not match */
};

/* Compares the output and every gradient with the rule on and off, whole and sliced. */
void compare_rule(const struct rule_case *test);

/*
 * The same for the late rules, at tiles that suit larger tensors, on each instruction set and with
 * several threads. `nodes` counts those that the rule has changed or dropped.
 */
void compare_late_rule(const struct rule_case *test);

/* The first, and check_op() on the rewritten graph. */
void check_rule(struct rule_case test);

#endif
