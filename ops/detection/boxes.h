/* The arithmetic of one predicted box. Corners are left, top, right and bottom. */
#ifndef OPS_DETECTION_BOXES_H
#define OPS_DETECTION_BOXES_H

#include "ops/detection/loss.h"

/* What a point's bins say. Distances are from the point to each side, in strides. */
struct sides {
    float chances[4][MAX_DETECTION_BINS];
    double normalizers[4]; /* the logarithms of the softmaxes' sums */
    double distances[4];
};

void sides_decode(const float *bins, int count, struct sides *sides);

/* The corners of those sides around a point, with distances in units of `stride`. */
void sides_corners(const struct sides *sides, const double centre[2], double stride,
                   double corners[4]);

/* Complete IoU. `gradient`, which may be NULL, is by the corners of `box`. */
double complete_iou(const double box[4], const double truth[4], double gradient[4]);

#endif
