/*
 * The one harness for operators. For a case it checks the result against a plain reference, the
 * gradient against finite differences, and that neither changes with the tile size, the thread
 * count or the instruction set.
 */
#ifndef TESTS_SUPPORT_OP_CHECK_H
#define TESTS_SUPPORT_OP_CHECK_H

#include "graph/graph.h"

struct case_input {
    struct shape shape;
    enum dtype dtype; /* DTYPE_NONE is F32 */
    float low, high;  /* values are uniform in [low, high); 0 and 0 is [-1, 1) */
    bool fixed;       /* a float that takes no gradient */
    bool frozen;      /* nor does this, and it is cut as a frozen weight is */
};

struct op_case {
    const char *name;
    int input_count;
    struct case_input inputs[MAX_INPUTS];
    struct value *(*build)(struct graph *graph, struct value *const *inputs, const void *context);
    /* Optional. The tensors are whole, and `output` arrives zeroed. */
    void (*reference)(const struct tensor *inputs, const struct tensor *output,
                      const void *context);
    const void *context;
    double tolerance; /* relative to the largest element; 0 is 2e-5 */
};

void check_op(const struct op_case *op_case);

#endif
