/*
 * The graph that is differentiated, sliced and run: operators on dense tensors of known shape, in a
 * valid order.
 *
 * Building has a sticky error. After the first failure every builder returns a harmless scalar, so
 * a caller adds all of its nodes and then checks graph_status() once.
 */
#ifndef GRAPH_GRAPH_H
#define GRAPH_GRAPH_H

#include "base/region.h"
#include "base/vector.h"
#include "graph/op.h"

/* Results up to this size are computed while building, if their inputs are constants. */
#define FOLD_LIMIT_BYTES 16384

/* A model's stored tensor, and what training keeps beside it. slots.h has their shapes. */
enum state_slot {
    SLOT_WEIGHT,
    SLOT_MOMENT,        /* SGD's momentum, or Adam's first moment */
    SLOT_SECOND_MOMENT, /* Adam's, or Adafactor's for a vector */
    SLOT_ACCUMULATOR,   /* gradients of earlier batches */
    SLOT_ROW_VARIANCE,  /* Adafactor's two factors of the second moment */
    SLOT_COLUMN_VARIANCE,
    SLOT_MOMENT_CODES,  /* both of Adam's moments, in a byte each */
    SLOT_MOMENT_SCALES, /* what the largest codes of each block stand for */
    SLOT_COUNT,
};

struct state_key {
    uint32_t tensor; /* its index in the model */
    uint32_t slot;
};

enum value_kind {
    VALUE_COMPUTED,
    VALUE_CONSTANT, /* small, and in `data` */
    VALUE_STATE,    /* outlives the step, under `key` */
};

struct value {
    uint32_t index; /* in graph->values, for tables on the side */
    enum value_kind kind;
    enum dtype dtype;
    bool needs_gradient; /* it is a trained weight, or a gradient flows from it to one */
    bool is_frozen;      /* state that no step changes: see grid_of_frozen() */
    struct shape shape;
    struct node *producer;
    const void *data;
    struct state_key key;
    const struct shape *weight_shape; /* for a slot that is not like its weight; else NULL */
};

static inline uint64_t value_bytes(const struct value *value)
{
    return dtype_span_bytes(value->dtype, (uint64_t)shape_elements(&value->shape));
}

struct node {
    const struct op_def *op;
    const char *name; /* of the model's node that it comes from, for messages */
    void *attributes;
    int input_count, output_count;
    struct value *inputs[MAX_INPUTS]; /* NULL for an absent optional one */
    struct value *outputs[MAX_OUTPUTS];
    const struct value *forward;    /* in the backward pass: output 0 of the node differentiated */
    const struct node_share *share; /* these two are NULL but in a board's part: see share.h */
    const struct node_chunk *chunk;
};

/* Whether the node owes that input a gradient, once its own result has one. */
static inline bool node_input_needs_gradient(const struct node *node, int index)
{
    return node->inputs[index] && node->inputs[index]->needs_gradient &&
           !(node->op->inputs_without_gradient >> index & 1);
}

/* All zeros is an empty graph. It must not move once it has failed. */
struct graph {
    struct region region;
    VECTOR(struct node *) nodes;
    VECTOR(struct value *) values;
    const char *current_name;            /* given to new nodes; it must outlive the graph */
    const struct value *current_forward; /* given to new nodes too */
    uint32_t flipped_rules;    /* bit i, set by the caller, inverts the default of rule_at(i) */
    uint32_t matched_rules;    /* bit i is set if that rule's pattern occurs, applied or not */
    bool in_integers;          /* products with frozen matrices are built for 8-bit integers */
    bool keeps_products_apart; /* boards share each by loops of its own, so none are joined */
    ebb_error error;
    struct value failed; /* what builders return after a failure */
};

void graph_free(struct graph *graph);
size_t graph_bytes(const struct graph *graph);

/* Records the first failure, with the current name in front. Returns the harmless scalar. */
struct value *graph_fail(struct graph *graph, ebb_status status, const char *format, ...)
    PRINTF_LIKE(3);
ebb_status graph_status(const struct graph *graph, ebb_error *error);

static inline bool graph_failed(const struct graph *graph)
{
    return graph->error.status != EBB_OK;
}

/* Gives the value its index. It is for a pass that makes nodes without graph_add_node(). */
struct value *graph_new_value(struct graph *graph, struct value value);

/* Copies `data`. */
struct value *graph_constant(struct graph *graph, enum dtype dtype, const struct shape *shape,
                             const void *data);
struct value *graph_scalar(struct graph *graph, float number);

/* Call it once for a key. */
struct value *graph_state(struct graph *graph, struct state_key key, enum dtype dtype,
                          const struct shape *shape, bool trained);

/* Adds a node, or folds it and gives constants. Copies the attributes. */
void graph_add_node(struct graph *graph, const struct op_def *op, const void *attributes,
                    struct value *const *inputs, int input_count, struct value **outputs,
                    int output_count);

/* The same for one output. */
struct value *graph_add(struct graph *graph, const struct op_def *op, const void *attributes,
                        struct value *const *inputs, int input_count);

/* Stands for `inputs, input_count` above. */
#define INPUTS(...)                                                                                \
    (struct value *[]){__VA_ARGS__},                                                               \
        (int)(sizeof((struct value *[]){__VA_ARGS__}) / sizeof(struct value *))

/* Drops the nodes that lead to no effect, no update and none of `kept`. */
void graph_prune(struct graph *graph, struct value *const *kept, int kept_count);

/* A zeroed item for each value, by index. The caller frees it; NULL is a failure. */
void *graph_side_table(struct graph *graph, size_t item_bytes);

/* Such a table of how many inputs name each value. */
uint32_t *graph_count_uses(struct graph *graph);

#endif
