/* Between the found boxes of a graph and those of the public header. */
#ifndef RUNTIME_TRAIN_DETECT_H
#define RUNTIME_TRAIN_DETECT_H

#include "ops/detection/suppress.h"

#include <ebbtrain/detect.h>

/* Checks the caller's, which may be NULL. */
ebb_status suppression_of(const struct ebb_suppression *given, struct suppression *suppression,
                          ebb_error *error);

/* Takes a piece of what make_found_boxes() gives. Each photo's count must have started at 0. */
void boxes_take_found(struct ebb_boxes *boxes, uint64_t first, size_t count, const float *elements);

/*
 * As ebb_evaluate(). If `boxes` is not NULL, the loss is a detector's, and the same pass gives
 * each sample's boxes by SCORING_SUPPRESSION.
 */
ebb_status trainer_evaluate(ebb_trainer *trainer, const struct ebb_batch *batch,
                            struct ebb_report *report, struct ebb_boxes *boxes, ebb_error *error);

ebb_status trainer_predict_boxes(ebb_trainer *trainer, const struct ebb_batch *batch,
                                 struct suppression suppression, struct ebb_boxes *boxes,
                                 ebb_error *error);

#endif
