/* The loss of an anchor-free detector, as docs/reference/detection.md defines it. */
#ifndef OPS_DETECTION_LOSS_H
#define OPS_DETECTION_LOSS_H

#include "graph/graph.h"

#define MAX_DETECTION_LEVELS 6
#define MAX_DETECTION_BINS 64 /* of one side */

/* A row of labels: the class, or -1 if the row is unused, and then the corners in pixels. */
#define DETECTION_LABEL_FIELDS 5

/* One map of a pyramid. Each of its cells is a *point*, which predicts one box. */
struct detection_level {
    struct value *bins;   /* [N, H, W, 4 * bins]: logits for left, top, right and bottom */
    struct value *logits; /* [N, H, W, classes] */
    float stride;         /* pixels from one point to the next */
    struct value *bins_gradient, *logits_gradient; /* set by make_detection_loss() */
};

/*
 * `labels` is F32 [N, boxes, DETECTION_LABEL_FIELDS]. Returns a summary as ops/training/loss.h has
 * it, which counts samples. Every gradient waits for the assignment of the whole batch.
 */
struct value *make_detection_loss(struct graph *graph, struct detection_level *levels, int count,
                                  struct value *labels);

#endif
