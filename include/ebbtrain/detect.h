/*
 * From a detector's output to boxes. The output has YOLOv8's layout: for each photo, 4 + classes
 * rows of `points` floats, which are centre x, centre y, width, height, and a score for each class.
 */
#ifndef EBBTRAIN_DETECT_H
#define EBBTRAIN_DETECT_H

#include <ebbtrain/ebbtrain.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EBB_MOST_BOXES 300 /* in one photo */
#define EBB_DEFAULT_MIN_SCORE 0.25
#define EBB_DEFAULT_MAX_OVERLAP 0.5

struct ebb_box {
    float left, top, right, bottom;
    float score;
    uint32_t label;
};

/* One photo's boxes, by falling score. */
struct ebb_boxes {
    size_t count;
    struct ebb_box items[EBB_MOST_BOXES];
};

/* NULL stands for the defaults. Both numbers lie between 0 and 1. */
struct ebb_suppression {
    size_t size;
    double min_score;
    double max_overlap; /* intersection over union, with a better box of the same class */
};

/*
 * Non-maximum suppression of one photo's output, from whichever program ran the model. Every class
 * of every point is a candidate, and the best 4,096 are looked at. The boxes are in the pixels of
 * the model's input. Those that are not finite or have no area are left out.
 */
EBB_API ebb_status ebb_suppress(const float *output, size_t classes, size_t points,
                                const struct ebb_suppression *suppression, struct ebb_boxes *boxes,
                                ebb_error *error);

/*
 * Gives what ebb_predict() and ebb_suppress() would, but inside the budget: the output is never
 * whole. `boxes` has an element for each sample of the batch.
 */
EBB_API ebb_status ebb_detect(ebb_trainer *trainer, const struct ebb_batch *batch,
                              const struct ebb_suppression *suppression, struct ebb_boxes *boxes,
                              ebb_error *error);

/*
 * Moves the boxes of the sample at `position` from the input's pixels to the upright photo's, and
 * cuts them to its edges. The data was opened with `no_shuffle`, and without `augment`.
 */
EBB_API ebb_status ebb_data_place_boxes(ebb_data *data, uint64_t position, struct ebb_boxes *boxes,
                                        ebb_error *error);

#ifdef __cplusplus
}
#endif

#endif
