/*
 * Detectors: a pyramid and a head that we put on a backbone, and exports of YOLOv8 and YOLO11. The
 * one output is [batch, 4 + classes, points]: centre x, centre y, width and height in the input's
 * pixels, and then sigmoid scores.
 */
#ifndef MODEL_DETECTION_DETECTOR_H
#define MODEL_DETECTION_DETECTOR_H

#include "model/model.h"
#include "ops/detection/loss.h"

/* The sides of a detector's input are multiples of this. */
#define DETECTOR_GRAIN 32

/* The last convolutions, which the loss reads. The nodes after them only decode. */
struct detector {
    int level_count;
    struct model_node *bins[MAX_DETECTION_LEVELS], *logits[MAX_DETECTION_LEVELS];
    int64_t classes;
    struct model_node *sigmoid; /* that makes the scores */
};

/* Both go by the graph alone. */
bool model_find_detector(const struct model *model, struct detector *detector);
bool model_is_detector(const struct model *model);

/* Fails, and names its kind, for an export that finds boxes in a way that we cannot train. */
ebb_status model_refuse_other_detector(const struct model *model, ebb_error *error);

/*
 * Marks the tensors that a detector's last convolutions are made from, and so leaves out what only
 * decodes them. To be freed; NULL for another model.
 */
ebb_status model_mark_before_decoding(const struct model *model, bool **marks, ebb_error *error);

/* Either text is as its flag has it, or NULL. */
struct detector_request {
    int64_t classes;
    const char *image_size; /* of a new detector */
    const char *normalize;  /* what the backbone expects; by default, what its metadata says */
};

/*
 * Replaces a classifier's head by a pyramid and a head, or gives a detector other classes. After a
 * failure the model can only be closed.
 */
ebb_status model_add_detector(struct model *model, const struct detector_request *request,
                              ebb_error *error);

/* Gives a detector of ours another size of input. Other models are left alone. */
ebb_status model_resize_detector(struct model *model, const char *image_size, ebb_error *error);

#endif
