/*
 * Where lowering stops, because it must know a value that only running can tell, and from where it
 * goes on once that is known. A boundary lists what is alive there.
 */
#ifndef MODEL_LOWER_FLOW_BOUNDARY_H
#define MODEL_LOWER_FLOW_BOUNDARY_H

#include "graph/graph.h"

#define MAX_DECISION_ELEMENTS 64
#define MAX_BINDINGS 65536

/* Where the segment that ends at a boundary takes a value from. */
enum binding_origin {
    BINDING_CONSTANT,
    BINDING_SENT,   /* it sends it, under the binding's number */
    BINDING_PASSED, /* it is entry binding `source`, untouched */
    BINDING_REPEAT, /* it is exit binding `source`, which is sent */
    BINDING_LIST,   /* no value: the register is a sequence, whose items follow */
};

struct binding {
    uint32_t slot; /* the register */
    uint32_t source;
    uint8_t origin, dtype;
    bool is_item, needs_gradient;
    uint8_t order[MAX_RANK];
    struct shape shape; /* as held */
    const void *constant;
};

/* Position 0 with no bindings is the start of the model. */
struct boundary {
    const struct listing *listing; /* of the first output; the segments of a model share one */
    uint32_t position;             /* in the listing */
    size_t count;
    struct binding *bindings;
    size_t decided;       /* the binding that must be known to go on */
    int64_t most;         /* its elements run from 0 to this, as far as the model tells */
    const void *decision; /* its value, once known */
    uint64_t key;         /* of all that lowering sees, but for the decision */
};

static inline uint64_t binding_bytes(const struct binding *binding)
{
    return (uint64_t)shape_elements(&binding->shape) * dtype_bytes(binding->dtype);
}

/* What a lowering that may stop leaves. It lives in the graph. */
struct lowering_end {
    bool has_stopped; /* else it has reached the outputs */
    struct boundary boundary;
    struct value **values; /* by binding; NULL unless it is sent */
};

/* Writes `number` into each element of the value that the boundary waits for. */
void boundary_fill_decision(const struct boundary *boundary, int64_t number, void *decision);

#endif
