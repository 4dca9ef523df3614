#include "ops/detection/boxes.h"

#include "ops/rows.h"

#include "base/vector_math.h"

#define EPSILON 1e-7
#define SHAPE_FACTOR (4 / (M_PI * M_PI))

void sides_decode(const float *bins, int count, struct sides *sides)
{
    for (int side = 0; side < 4; side++, bins += count) {
        float *chances = sides->chances[side], max = row_max(bins, count);
        for (int i = 0; i < count; i++)
            chances[i] = vector_exp(bins[i] - max);
        float sum = row_sum(chances, count), mean = 0;
        for (int i = 0; i < count; i++)
            chances[i] /= sum;
        ROW_FOLD(mean, fold_sum, i, count, chances[i] * (float)(int)i);
        sides->normalizers[side] = (double)max + vector_log(sum);
        sides->distances[side] = mean;
    }
}

void sides_corners(const struct sides *sides, const double centre[2], double stride,
                   double corners[4])
{
    for (int axis = 0; axis < 2; axis++) {
        corners[axis] = centre[axis] - stride * sides->distances[axis];
        corners[axis + 2] = centre[axis] + stride * sides->distances[axis + 2];
    }
}

double complete_iou(const double box[4], const double truth[4], double gradient[4])
{
    double own[2], wanted[2], common[2], hull[2], offset[2];
    for (int low = 0, high = 2; low < 2; low++, high++) {
        own[low] = box[high] - box[low] + low * EPSILON; /* a height divides */
        wanted[low] = truth[high] - truth[low] + low * EPSILON;
        common[low] = MAX(MIN(box[high], truth[high]) - MAX(box[low], truth[low]), 0);
        hull[low] = MAX(box[high], truth[high]) - MIN(box[low], truth[low]);
        offset[low] = (box[low] + box[high] - truth[low] - truth[high]) / 2;
    }
    double shared = common[0] * common[1];
    double united = own[0] * own[1] + wanted[0] * wanted[1] - shared + EPSILON;
    double iou = shared / united;
    double diagonal = hull[0] * hull[0] + hull[1] * hull[1] + EPSILON;
    double distance = (offset[0] * offset[0] + offset[1] * offset[1]) / diagonal;
    double angle = atan(wanted[0] / wanted[1]) - atan(own[0] / own[1]);
    double shape = SHAPE_FACTOR * angle * angle;
    double shape_weight = shape / (1 + EPSILON - iou + shape); /* a constant to the gradient */

    for (int corner = 0; gradient && corner < 4; corner++) {
        int axis = corner % 2, other = !axis;
        double outward = corner < 2 ? -1 : 1;
        bool is_inside = outward * (box[corner] - truth[corner]) < 0;
        double d_shared = is_inside && common[axis] > 0 ? outward * common[other] : 0;
        double d_iou = (d_shared - iou * (outward * own[other] - d_shared)) / united;
        double d_diagonal = is_inside ? 0 : 2 * outward * hull[axis];
        double d_distance = (offset[axis] - distance * d_diagonal) / diagonal;
        double d_angle = outward * (axis ? own[0] : -own[1]) / (own[0] * own[0] + own[1] * own[1]);
        gradient[corner] = d_iou - d_distance - shape_weight * 2 * SHAPE_FACTOR * angle * d_angle;
    }
    return iou - distance - shape_weight * shape;
}
