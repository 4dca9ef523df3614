/*
 * What is known of each value of a lowered model, found in one pass from the inputs on. It is read
 * before the rewrite rules run. A set of axes is a bit mask over the value's own, and never names
 * an axis of length 1.
 */
#ifndef MODEL_STEP_OUTPUT_TRACE_H
#define MODEL_STEP_OUTPUT_TRACE_H

#include "graph/graph.h"

/* Adding this little to a probability, or clipping it by this, only guards a logarithm. */
#define GUARD_EPSILON 2e-4f

enum form {
    FORM_SCORES,      /* anything else */
    FORM_PROBABILITY, /* offset + scale * p, for p in [0, 1]. The scale is not negative */
    FORM_LOGARITHM,   /* offset + scale * log(p) */
    FORM_ALTERED,     /* a softmax's result, changed into something that is no probability */
    FORM_INTEGERS,    /* cast to floats, as an ArgMax's result may be */
};

/* How a value follows from probabilities. All zeros is plain scores. */
struct squash {
    enum form form;
    float offset, scale;
    bool is_softmax;      /* p sums to 1 over `rows`; else each element stands by itself */
    bool rows_are_broken; /* a reshape has merged those axes with others */
    unsigned rows;

    /*
     * If p is exactly the softmax or the sigmoid of `factor` times some logits, one of these is
     * set: the logits, or the input of this value's node that leads to them.
     */
    struct value *logits;
    const struct value *from;
    float factor;
    int steps; /* along `from` */
};

struct trace {
    struct squash squash;
    unsigned features; /* the axes along which the latest layer has put its outputs */
    bool varies;       /* with the batch, unlike a weight */
    bool is_learned;   /* a layer has had a part in it, unlike in a mask that the data gives */
    bool is_cut_off;   /* no layer stands between it and an earlier segment's value */
};

/* A trace for each value, by index. The caller frees it. NULL after failing the graph. */
struct trace *trace_graph(struct graph *graph);

/* Whether the value is p itself, or log(p) itself. */
bool squash_is_plain(const struct squash *squash);

/* ---- axes.c ---- */

unsigned long_axes(const struct shape *shape);

/* Whether the node only takes elements of its input 0: it moves, repeats or selects them. */
bool picks_elements(const struct node *node);

/* Whether each result is a mean or an extreme of elements of input 0. */
bool blends_elements(const struct node *node);

/* What `axes` of `input` have become in the node's result. `are_merged` may be NULL. */
unsigned axes_through(const struct node *node, const struct value *input, unsigned axes,
                      bool *are_merged);

/* ---- spellings.c ---- */

/* False unless the node is, or ends the arithmetic of, a softmax, a sigmoid or their logarithms. */
bool find_squash(const struct node *node, struct squash *squash);

#endif
