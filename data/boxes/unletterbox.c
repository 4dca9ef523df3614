/* Takes the boxes that a model finds back out of the letterbox. */
#include "base/status.h"
#include "data/boxes/boxes.h"

#include <ebbtrain/detect.h>
#include <math.h>

static float to_photo(float input, float offset, float scale, uint32_t side)
{
    return fminf(fmaxf((input - offset) / scale, 0), (float)side);
}

ebb_status ebb_data_place_boxes(ebb_data *data, uint64_t position, struct ebb_boxes *boxes,
                                ebb_error *error)
{
    if (!data || !boxes || boxes->count > EBB_MOST_BOXES)
        return fail(error, EBB_INVALID, "ebb_data_place_boxes() needs data, and a photo's boxes");
    const struct box *truth;
    struct letterbox fit;
    TRY(data_sample_boxes(data, position, &truth, &(size_t){0}, &fit, error));
    size_t kept = 0;
    for (size_t i = 0; i < boxes->count; i++) {
        struct ebb_box box = boxes->items[i];
        box.left = to_photo(box.left, fit.left, fit.scale_x, fit.width);
        box.right = to_photo(box.right, fit.left, fit.scale_x, fit.width);
        box.top = to_photo(box.top, fit.top, fit.scale_y, fit.height);
        box.bottom = to_photo(box.bottom, fit.top, fit.scale_y, fit.height);
        if (box.right > box.left && box.bottom > box.top) /* else it lay in the padding */
            boxes->items[kept++] = box;
    }
    boxes->count = kept;
    return EBB_OK;
}
