/*
 * A dynamic model runs as a chain of segments, each static, from one decision to the next. What a
 * segment is follows from where it starts, the shapes and constants alive there, and the decision.
 */
#ifndef MODEL_STEP_SEGMENT_H
#define MODEL_STEP_SEGMENT_H

#include "model/lower/flow/boundary.h"
#include "model/step/step.h"

/* A running statistic that a segment updates, and the share of its old value that stays. */
struct segment_statistic {
    uint32_t tensor;
    float keep;
};

struct segment {
    uint64_t key;
    struct boundary entry, exit;
    bool is_last;                           /* it ends at the model's output, and has no exit */
    bool trains;                            /* a gradient can leave it, or reach a weight in it */
    struct shape output;                    /* of the last */
    size_t weight_count, busy_weight_count; /* the first so many meet a tensor that is not empty */
    uint32_t *weights;                      /* the state that it reads, by the model's indices */
    size_t statistic_count;
    struct segment_statistic *statistics;
};

/* Of the segment that follows `before`, which is NULL at the start, given its decision. */
uint64_t segment_key(const struct step_request *request, const struct segment *before,
                     const void *decision);

/* Lowers it to learn what it is. It lives in `region`, and refers to the other two. */
ebb_status segment_trace(const struct step_request *request, const struct listing *listing,
                         const struct segment *before, const void *decision, struct region *region,
                         struct segment **segment, ebb_error *error);

#endif
