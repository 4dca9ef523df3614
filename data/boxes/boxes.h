/* Photos with a box around each object, as the data of a detector. */
#ifndef DATA_BOXES_BOXES_H
#define DATA_BOXES_BOXES_H

#include <ebbtrain/data.h>

/* A row of a batch's labels: the class, or -1, and then the corners in the input's pixels. */
#define BOX_FIELDS 5

struct box {
    float left, top, right, bottom;
    uint32_t label;
    bool is_crowd; /* matched and ignored by mAP: COCO's crowds, and VOC's difficult objects */
};

/* Where a photo lies in the model's input: input = photo * scale + offset. */
struct letterbox {
    float scale_x, scale_y, left, top;
    uint32_t width, height; /* the upright photo's own size */
};

/* What some of a data set's photos are like. The figures are 0 if none could be read. */
struct box_survey {
    double photo_aspect; /* the median of width over height */
    double photo_side;   /* the median of the longer side, in pixels */
    /* The root of a box's area, over its photo's longer side: the 10th percentile and the median.
     */
    double small_side, median_side;
};

/* By class, the boxes that train. NULL unless the data is labelled photos with boxes. */
const uint64_t *data_box_counts(const ebb_data *data);

/*
 * For letterboxed photos that were opened without shuffling or augmentation. Gives the true boxes,
 * in the upright photo's pixels, and none if the data is unlabelled. They are valid until the next
 * call.
 */
ebb_status data_sample_boxes(ebb_data *data, uint64_t position, const struct box **boxes,
                             size_t *count, struct letterbox *letterbox, ebb_error *error);

#endif
