/* Average precision as COCO defines it, over objects of all sizes. */
#ifndef RUNTIME_FIT_DETECTION_PRECISION_H
#define RUNTIME_FIT_DETECTION_PRECISION_H

#include "runtime/fit/detection/ranking.h"

#include <ebbtrain/detect.h>

struct box;

#define RECALL_POINTS 101 /* 0, 0.01 and so on to 1 */
#define CURVED_CLASSES 6

/* What `predict` would get right and wrong with its default score, at an overlap of 0.5. */
struct box_tally {
    uint64_t labels; /* true boxes, without crowds */
    uint64_t hits, false_boxes;
};

struct class_precision {
    struct box_tally tally;
    double map50, map;
};

/* All zeros is one without photos. Set `ranking.scratch_dir`. */
struct precision {
    VECTOR(struct class_precision) classes;
    struct ranking ranking;
    VECTOR(uint16_t)
    taken; /* for each true box of a photo, the thresholds at which it has a match */

    /* The rest is set by precision_finish(). Means are over the classes that have labels. */
    struct box_tally tally;
    uint64_t scored_classes;
    double map50, map;
    /* Precision against recall, at an overlap of 0.5: the mean, and those of the first classes. */
    float curve[RECALL_POINTS], class_curves[CURVED_CLASSES][RECALL_POINTS];
};

/* The two sets of boxes are in the same pixels. `tally` gets that photo's. */
ebb_status precision_add_photo(struct precision *precision, const struct box *truth, size_t count,
                               const struct ebb_boxes *found, struct box_tally *tally,
                               ebb_error *error);

/* Comes once, after the last photo. It gives back the ranking's memory. */
ebb_status precision_finish(struct precision *precision, ebb_error *error);

void precision_free(struct precision *precision);

#endif
