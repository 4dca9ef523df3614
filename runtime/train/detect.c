#include "runtime/train/detect.h"

#include "base/sizes.h"

ebb_status suppression_of(const struct ebb_suppression *given, struct suppression *suppression,
                          ebb_error *error)
{
    struct ebb_suppression ours = {sizeof ours, EBB_DEFAULT_MIN_SCORE, EBB_DEFAULT_MAX_OVERLAP};
    if (given)
        sized_struct_read(&ours, sizeof ours, given);
    if (!(ours.min_score >= 0 && ours.min_score <= 1))
        return fail(error, EBB_INVALID, "--min-score is %g, and must be between 0 and 1",
                    ours.min_score);
    if (!(ours.max_overlap >= 0 && ours.max_overlap <= 1))
        return fail(error, EBB_INVALID, "--max-overlap is %g, and must be between 0 and 1",
                    ours.max_overlap);
    *suppression = (struct suppression){(float)ours.min_score, (float)ours.max_overlap};
    return EBB_OK;
}

void boxes_take_found(struct ebb_boxes *boxes, uint64_t first, size_t count, const float *elements)
{
    for (uint64_t i = first; i < first + count; i++) {
        struct ebb_boxes *photo = &boxes[i / FOUND_FIELDS / FOUND_ROWS];
        size_t row = i / FOUND_FIELDS % FOUND_ROWS, field = i % FOUND_FIELDS;
        struct ebb_box *box = &photo->items[row];
        float *const numbers[] = {&box->left, &box->top, &box->right, &box->bottom, &box->score};
        float element = elements[i - first];
        if (field == FOUND_LABEL)
            box->label = (uint32_t)element;
        else
            *numbers[field] = element;
        if (field == FOUND_SCORE && element > 0)
            photo->count = MAX(photo->count, row + 1);
    }
}

ebb_status ebb_suppress(const float *output, size_t classes, size_t points,
                        const struct ebb_suppression *given, struct ebb_boxes *boxes,
                        ebb_error *error)
{
    if (!output || !boxes)
        return fail(error, EBB_INVALID, "ebb_suppress() needs an output, and room for the boxes");
    if (classes < 1 || points < 1 || classes > 1 << 24 || points > 1 << 24)
        return fail(error, EBB_INVALID,
                    "a detector has from 1 to 2^24 classes and points, not %zu and %zu", classes,
                    points);
    struct suppression suppression;
    TRY(suppression_of(given, &suppression, error));
    float found[FOUND_ROWS * FOUND_FIELDS];
    if (!suppress_array(output, (int64_t)classes, (int64_t)points, suppression, found))
        return fail_memory(error);
    boxes->count = 0;
    boxes_take_found(boxes, 0, COUNT_OF(found), found);
    return EBB_OK;
}

ebb_status ebb_detect(ebb_trainer *trainer, const struct ebb_batch *batch,
                      const struct ebb_suppression *given, struct ebb_boxes *boxes,
                      ebb_error *error)
{
    if (!trainer || !batch || !boxes)
        return fail(error, EBB_INVALID, "ebb_detect() needs a trainer, a batch and room for boxes");
    struct suppression suppression;
    TRY(suppression_of(given, &suppression, error));
    return trainer_predict_boxes(trainer, batch, suppression, boxes, error);
}
