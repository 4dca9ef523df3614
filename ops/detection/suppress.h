/* Non-maximum suppression of a detector's output, as nodes of a graph or on an array. */
#ifndef OPS_DETECTION_SUPPRESS_H
#define OPS_DETECTION_SUPPRESS_H

#include "graph/graph.h"

#include <ebbtrain/detect.h>

/* A found box is a row of floats. Rows that are not in use have a score of 0. */
enum { FOUND_LEFT, FOUND_TOP, FOUND_RIGHT, FOUND_BOTTOM, FOUND_SCORE, FOUND_LABEL, FOUND_FIELDS };
#define FOUND_ROWS EBB_MOST_BOXES

struct suppression {
    float min_score, max_overlap;
};

/* mAP follows precision to the end of the list, so it wants even the least likely boxes. */
#define SCORING_SUPPRESSION ((struct suppression){0.001f, EBB_DEFAULT_MAX_OVERLAP})

/* From [N, 4 + classes, points] to [N, FOUND_ROWS, FOUND_FIELDS], by falling score. */
struct value *make_found_boxes(struct graph *graph, struct value *output,
                               struct suppression suppression);

/* The same for one photo. False if memory ran out. */
bool suppress_array(const float *output, int64_t classes, int64_t points,
                    struct suppression suppression, float *found);

#endif
