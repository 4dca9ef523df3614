/* The table of elementwise functions, which one operator runs. */
#ifndef OPS_BASIC_FUNCTIONS_H
#define OPS_BASIC_FUNCTIONS_H

#include "base/pool.h"
#include "ops/basic/basic.h"

#define MAX_OPERANDS 3

/* A kernel's context: `count` contiguous elements of every operand. */
struct span {
    void *result;
    const void *operands[MAX_OPERANDS];
    int64_t count;
    float alpha, beta;
};

/* A kernel is an array of variants, one for each instruction set. */
struct function_row {
    const char *name;
    const pool_job *on_floats, *on_integers, *on_bools; /* NULL where it is not defined */
    bool gives_bool;
    bool is_in_steps; /* as Floor is, so that its derivative is zero */

    /* With one operand: a kernel for dx from dy and one saved tensor, which is x or else y. */
    const pool_job *backward;
    bool saves_result;

    /* With several: builds one operand's gradient in the result's shape, or in one below it. */
    struct value *(*gradient)(struct graph *graph, const struct node *node, struct value *dy,
                              int operand);
};

extern const struct function_row function_rows[FN_COUNT];

#endif
