/* Task-aligned assignment: which points answer for which true box, and how much each weighs. */
#ifndef OPS_DETECTION_ASSIGN_H
#define OPS_DETECTION_ASSIGN_H

#include "ops/detection/loss.h"

/* The attributes of every operator that works on one level. */
struct level_place {
    int64_t first_point; /* points are numbered through the levels, row by row */
    double stride;
};

/* A sample's matches end at the first whose `point` is negative, or with its rows. */
struct match {
    float point, label, weight;
    float corners[4]; /* of the true box, in pixels */
};

#define FLOATS_IN(type) ((int64_t)(sizeof(type) / sizeof(float)))

/* F32 [N, rows, FLOATS_IN(struct match)]. No point has two matches. */
struct value *make_matches(struct graph *graph, const struct detection_level *levels,
                           const struct level_place *places, int count, struct value *labels);

/* Loops over the samples, rows and columns of input 0. A list follows the samples alone. */
void level_loops(const struct node *node, struct loop_nest *nest);

/* How many of a box's samples are real. Those after them only fill the batch up. */
int64_t real_samples_in(const struct kernel_call *call, const struct tensor *box);

#endif
