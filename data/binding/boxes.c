/* The labels of a detector: the boxes of photos, an array of them, or some that are made up. */
#include "data/binding/data.h"

#include "base/random.h"
#include "base/sizes.h"
#include "data/boxes/set.h"
#include "model/step/step.h"

#include <math.h>

#define SYNTHETIC_BOXES 8
#define PIECE_ROWS 256

/* The array's context is the input's shape. Each sample has from none to SYNTHETIC_BOXES. */
static ebb_status read_synthetic(const struct array *array, uint64_t first, size_t count,
                                 enum dtype dtype, void *elements, ebb_error *error)
{
    (void)error;
    const struct shape *input = array->context;
    for (uint64_t index = first; index < first + count; index++) {
        uint64_t row = index / BOX_FIELDS, rows = (uint64_t)array->shape.dims[1];
        uint64_t sample_key = random_bits(array->key, row / rows),
                 key = random_bits(sample_key, row);
        size_t field = index % BOX_FIELDS, axis = (field + 1) % 2;
        float size = 0.1f + 0.4f * random_uniform(key, axis);
        float start = (1 - size) * random_uniform(key, 2 + axis);
        float value =
            (float)input->dims[input->rank - 1 - (int)axis] * (start + (field > 2 ? size : 0));
        if (field == 0)
            value = (float)(key % (uint64_t)array->period);
        if (row % rows >= sample_key % (SYNTHETIC_BOXES + 1))
            value = field ? 0 : -1;
        dtype_convert(dtype, (char *)elements + (index - first) * dtype_bytes(dtype), DTYPE_F32,
                      &value, 1);
    }
    return EBB_OK;
}

static bool is_box(const float *row, int64_t classes)
{
    return row[0] >= 0 && row[0] < (float)classes && row[0] == floorf(row[0]) && row[3] > row[1] &&
           row[4] > row[2] && isfinite(row[3] - row[1]) && isfinite(row[4] - row[2]);
}

static ebb_status check_array(const struct array *labels, int64_t classes, ebb_error *error)
{
    const struct shape *shape = &labels->shape;
    if (shape->rank != 3 || shape->dims[2] != BOX_FIELDS || shape->dims[1] < 1 ||
        shape->dims[1] > MAX_PHOTO_BOXES)
        return fail(error, EBB_INVALID,
                    "%s has the shape %s. A detector's labels are [samples, boxes, 5], with up to "
                    "%d boxes",
                    labels->name, format_shape(shape).text, MAX_PHOTO_BOXES);
    uint64_t end = (uint64_t)(shape->dims[0] * shape->dims[1]);
    for (uint64_t first = 0; first < end; first += PIECE_ROWS) {
        float rows[PIECE_ROWS][BOX_FIELDS];
        size_t count = MIN(PIECE_ROWS, end - first);
        TRY(array_read_in_pass(labels, first * BOX_FIELDS, count * BOX_FIELDS, DTYPE_F32, rows,
                               error));
        for (size_t i = 0; i < count; i++)
            if (rows[i][0] != -1 && !is_box(rows[i], classes))
                return fail(error, EBB_INVALID,
                            "%s: a row of sample %llu is no box. That is a class from 0 to %lld, "
                            "or -1 for none, and then left, top, right and bottom",
                            labels->name,
                            (unsigned long long)((first + i) / (uint64_t)shape->dims[1]),
                            (long long)classes - 1);
    }
    return EBB_OK;
}

static ebb_status check_fit(const ebb_data *data, const struct data_target *target,
                            const struct model *model, ebb_error *error)
{
    const struct ebb_data_options *options = data->request->options;
    const struct array *labels = &target->own_labels.array;
    size_t named = data->catalog.classes.count;
    if (data->catalog.boxes && (int64_t)named != target->classes)
        return fail(error, EBB_INVALID,
                    "%s has %zu class%s, and the model finds %lld. Train with --new-head, which "
                    "gives it those",
                    data->catalog.path, named, named == 1 ? "" : "es", (long long)target->classes);
    if (!data->catalog.boxes)
        TRY(check_array(labels, target->classes, error));
    if ((options->held_out || options->part_from > 0) && model->most_boxes &&
        labels->shape.dims[1] != model->most_boxes)
        return fail(error, EBB_INVALID, "%s has %lld rows a sample, and the training labels %lld",
                    labels->name, (long long)labels->shape.dims[1], (long long)model->most_boxes);
    return EBB_OK;
}

ebb_status data_bind_boxes(ebb_data *data, struct data_target *target, struct model *model,
                           ebb_error *error)
{
    if (target->loss != EBB_LOSS_AUTO && target->loss != EBB_LOSS_DETECTION)
        return fail(error, EBB_INVALID, "%s is a detector, and trains by --loss detection alone",
                    model->source);
    if (!target->member && !data->is_synthetic)
        return fail(error, EBB_INVALID, "%s has no boxes, and %s is a detector", data->catalog.path,
                    model->source);
    target->loss = EBB_LOSS_DETECTION;
    struct step_interface interface;
    TRY(step_describe_output(model, target->output, target->loss, &interface, error));
    target->classes = interface.classes;
    target->labels = &target->own_labels;
    target->labels->dtype = DTYPE_F32;
    if (data->is_synthetic) {
        data_generate(data,
                      (struct array){.dtype = DTYPE_F32,
                                     .read = read_synthetic,
                                     .context = &data->inputs[data->main_slot].array.shape,
                                     .key = random_bits(data->seed, data->input_count),
                                     .period = interface.classes},
                      &interface.labels, target->labels);
        return EBB_OK;
    }
    TRY(data_take(data, target->member, target->labels, error));
    TRY(check_fit(data, target, model, error));
    model->most_boxes = target->labels->array.shape.dims[1];
    return EBB_OK;
}

ebb_status data_sample_boxes(ebb_data *data, uint64_t position, const struct box **boxes,
                             size_t *count, struct letterbox *letterbox, ebb_error *error)
{
    const struct box_set *set = data->catalog.boxes;
    if (!set || set->is_augmented || data->batch.order.is_shuffled || position >= set->photo_count)
        return fail(
            error, EBB_INVALID,
            "%s has no photo %llu for a detector, or was opened to be shuffled or augmented",
            data->catalog.path, (unsigned long long)position);
    *boxes = set->boxes ? set->boxes + set->photos[position].first : NULL;
    *count = set->photos[position].count;
    *letterbox = box_set_letterbox(set, position);
    return EBB_OK;
}

const uint64_t *data_box_counts(const ebb_data *data)
{
    return data && data->catalog.boxes ? data->catalog.boxes->counts : NULL;
}
