/* The public data set: opening one for a model, and cutting it into batches. */
#include "data/binding/data.h"

#include "base/ceiling.h"
#include "base/clock.h"
#include "base/random.h"
#include "base/sizes.h"
#include "base/system.h"
#include "graph/op.h"
#include "io/pager.h"
#include "model/formats/tokenizer_files.h"
#include "model/handle.h"

#include <string.h>

/* Streams below the user's seed. Their numbers keep them apart from the trainer's. */
enum { STREAM_DATA = 0x64617461, STREAM_ORDER = 0x6f726465, STREAM_DRAW = 0x64726177 };

/* Of the budget, for code that preparing a source uses first, its buffers, and slack in the heap.
 */
#define PREPARING_BYTES (3 * MIB)

/* Of a piece of a batch, while its file is being touched. */
#define MAX_READINGS 8

ebb_status data_take(ebb_data *data, struct member *member, struct column *column, ebb_error *error)
{
    TRY(catalog_take(&data->catalog, member, &column->array, error));
    const struct array *array = &column->array;
    for (const struct column *other = data->inputs; other < data->inputs + data->input_count;
         other++)
        if (other->array.advise && other->array.shape.dims[0] != array->shape.dims[0])
            return fail(error, EBB_INVALID,
                        "%s has %lld samples, and %s has %lld. Every array needs the same number, "
                        "along its axis 0",
                        array->name, (long long)array->shape.dims[0], other->array.name,
                        (long long)other->array.shape.dims[0]);
    data->batch.order.total = (uint64_t)array->shape.dims[0];
    return data_seal_array(data, member, &column->array, error);
}

void data_generate(const ebb_data *data, struct array array, const struct shape *sample,
                   struct column *column)
{
    array.name = "the generated data";
    array.shape = SHAPE((int64_t)data->batch.order.total);
    for (int axis = 0; axis < sample->rank; axis++)
        array.shape.dims[array.shape.rank++] = sample->dims[axis];
    column->array = array;
}

ebb_status data_make_request(const char *path, const struct model *model,
                             const struct ebb_data_options *given, struct ebb_data_options *options,
                             struct source_request *request, ebb_error *error)
{
    sized_struct_read(options, sizeof *options, given);
    if ((unsigned)options->loss > EBB_LOSS_DETECTION)
        return fail(error, EBB_INVALID, "%d is not an ebb_loss", (int)options->loss);
    if (!options->part_from && !options->part_to)
        options->part_to = 1;
    if (!(options->part_from >= 0 && options->part_from < options->part_to &&
          options->part_to <= 1))
        return fail(error, EBB_INVALID,
                    "the part of the data is from %g to %g, and must rise between 0 and 1",
                    options->part_from, options->part_to);
    if (!options->scratch_dir)
        options->scratch_dir = DEFAULT_PAGE_DIR;
    uint64_t budget =
        options->budget_bytes ? options->budget_bytes : system_memory(NULL).available_bytes / 2;
    uint64_t held = PREPARING_BYTES + (options->budget_includes_host ? process_held_bytes() : 0);
    *request = (struct source_request){path, options, model, budget - MIN(held, budget), held};
    request->recipe_model = model || !options->counting_for ? model : &options->counting_for->model;
    return EBB_OK;
}

enum ebb_data_kind ebb_data_kind_of(const char *path, const struct ebb_data_options *options,
                                    const ebb_model *model)
{
    struct ebb_data_options chosen;
    struct source_request request;
    if (!path ||
        data_make_request(path, model ? &model->model : NULL, options, &chosen, &request, NULL))
        return EBB_DATA_ARRAYS;
    return source_kind(&request);
}

static ebb_status bind(ebb_data *data, ebb_model *model, ebb_error *error)
{
    const struct ebb_data_options *options = data->request->options;
    data->is_synthetic = !strcmp(data->request->path, SYNTHETIC_PATH);
    data->kind = source_kind(data->request);
    data->seed = random_bits(options->seed, STREAM_DATA);
    double opened_seconds = clock_seconds();
    if (!options->augment)
        data->identity = fingerprint(&opened_seconds, sizeof opened_seconds, (uintptr_t)data);
    data->targets[0].loss = options->loss;
    if (data->is_synthetic)
        data->batch.order.total = SYNTHETIC_SAMPLES;
    TRY(source_open(data->request, &data->catalog, error));
    TRY(data_bind_inputs(data, model, error));
    TRY(data_bind_scaling(data, &model->model, error));
    TRY(data_choose_part(data, &model->model, error));
    if (!options->unlabelled)
        TRY(data_check_finite(data, &model->model, error));
    if (!options->unlabelled)
        TRY(data_bind_targets(data, &model->model, error));
    TRY(source_adopt_classes(&model->model, &data->catalog, error));
    if (source_kind(data->request) == EBB_DATA_SENTENCES)
        TRY(model_set_tokenizer(&model->model, options->tokenizer, error));
    FOR_EACH (note, &data->catalog.notes)
        TRY(ebb_model_set_metadata(model, note->key, note->value, error));
    return EBB_OK;
}

/* A data set that does not fit leaves the model's dimensions open for the next. */
static ebb_status bind_or_restore(ebb_data *data, ebb_model *model, ebb_error *error)
{
    struct model_tensor **inputs = model->model.inputs.items;
    size_t count = data->input_count;
    struct shape *shapes = calloc(count, sizeof *shapes);
    if (!shapes)
        return fail_memory(error);
    for (size_t slot = 0; slot < count; slot++)
        shapes[slot] = inputs[slot]->shape;
    ebb_status status = bind(data, model, error);
    for (size_t slot = 0; status != EBB_OK && slot < count; slot++)
        inputs[slot]->shape = shapes[slot];
    free(shapes);
    return status;
}

ebb_status ebb_data_open(ebb_model *model, const char *path, const struct ebb_data_options *options,
                         ebb_data **result, ebb_error *error)
{
    if (!model || !path || !result)
        return fail(error, EBB_INVALID, "%s was given a NULL pointer", __func__);
    struct ebb_data_options chosen;
    struct source_request request;
    TRY(data_make_request(path, &model->model, options, &chosen, &request, error));
    size_t count = model->model.inputs.count;
    if (!count)
        return fail(error, EBB_INVALID, "%s has no input to feed", model->model.source);
    TRY(model_check_has_head(&model->model, error));

    ebb_data *data = calloc(1, sizeof *data + count * sizeof *data->inputs);
    if (!data)
        return fail_memory(error);
    data->input_count = count;
    data->request = &request;
    ceiling_set(chosen.budget_includes_host ? chosen.budget_bytes : 0);
    ebb_status status =
        ceiling_end(bind_or_restore(data, model, error), "fitting the model to", path, error);
    data->request = NULL;
    if (status == EBB_OK)
        *result = data;
    else
        ebb_data_close(data);
    return status;
}

void ebb_data_close(ebb_data *data)
{
    if (!data)
        return;
    for (size_t slot = 0; slot < data->input_count; slot++)
        array_close(&data->inputs[slot].array);
    for (size_t i = 0; i < data->target_count; i++)
        array_close(&data->targets[i].own_labels.array);
    array_close(&data->own_mask.array);
    catalog_close(&data->catalog);
    vector_free(&data->scaling.features);
    free(data);
}

void ebb_data_describe(const ebb_data *data, struct ebb_data_info *info)
{
    struct ebb_data_info ours = {.size = sizeof ours,
                                 .samples = data->batch.order.count,
                                 .loss = data->targets[0].loss,
                                 .has_held_out = data->catalog.has_held_out,
                                 .has_validation = data->catalog.has_validation,
                                 .has_unlabelled_split = data->catalog.has_unlabelled_split,
                                 .fingerprint = data_fingerprint(data),
                                 .kind = data->kind};
    sized_struct_write(info, &ours, sizeof ours);
}

const char *ebb_data_class_name(const ebb_data *data, size_t label)
{
    return data && label < data->catalog.classes.count ? data->catalog.classes.items[label] : NULL;
}

const char *ebb_data_sample_name(const ebb_data *data, uint64_t position)
{
    bool is_known =
        data && !data->batch.order.is_shuffled && position < data->catalog.sample_names.count;
    return is_known ? data->catalog.sample_names.items[position] : NULL;
}

static ebb_status read_batch(void *context, int slot, uint64_t first, size_t count, void *elements,
                             ebb_error *error)
{
    ebb_data *data = context;
    size_t target = port_target(slot);
    bool is_target = port_kind(slot) == PORT_TARGET && target < MAX(data->target_count, 1);
    if (is_target && !data->targets[target].labels)
        return fail(error, EBB_INVALID, "the data was opened without its labels");
    if (!is_target && (size_t)slot >= data->input_count)
        return fail(error, EBB_INVALID, "the data has no input %d", slot);
    struct column *column = is_target ? data->targets[target].labels : &data->inputs[slot];
    uint64_t held = data->batch.samples * array_sample_elements(&column->array);
    if (first > held || count > held - first)
        return fail(error, EBB_INVALID,
                    "a batch of %s has %llu elements, and %zu were asked for from element %llu. "
                    "Open the data with the model and the loss that use it",
                    column->array.name, (unsigned long long)held, count, (unsigned long long)first);
    return data_read_scaled(data, column, is_target ? &data->targets[target] : NULL, first, count,
                            elements, error);
}

/* The seals are checked afterwards, since a file may change at any moment before. */
static ebb_status read_sealed(void *context, int slot, uint64_t first, size_t count, void *elements,
                              ebb_error *error)
{
    ebb_data *data = context;
    for (int reading = 0; reading < MAX_READINGS; reading++) {
        ebb_status status = read_batch(data, slot, first, count, elements, error);
        bool is_disturbed = false;
        TRY(catalog_check_seals(&data->catalog, &is_disturbed, error));
        if (!is_disturbed)
            return status;
    }
    return fail(error, EBB_FAILED, "%s keeps being changed while it is read", data->catalog.path);
}

static uint64_t identify(void *context, size_t sample)
{
    const ebb_data *data = context;
    if (!data->identity || sample >= data->batch.samples)
        return 0;
    return data->identity + order_sample_at(&data->batch.order, data->batch.first + sample);
}

ebb_status ebb_data_batch(ebb_data *data, uint64_t epoch, uint64_t position, size_t samples,
                          struct ebb_batch *batch, ebb_error *error)
{
    if (!data || !batch)
        return fail(error, EBB_INVALID, "%s was given a NULL pointer", __func__);
    struct order *order = &data->batch.order;
    if (!samples || position >= order->count)
        return fail(error, EBB_INVALID,
                    "a batch of %zu samples at position %llu is empty: the data has %llu", samples,
                    (unsigned long long)position, (unsigned long long)order->count);
    order->key = order->is_shuffled ? random_bits(random_bits(data->seed, STREAM_ORDER), epoch) : 0;
    uint64_t draw = random_bits(random_bits(data->seed, STREAM_DRAW), epoch);
    for (size_t i = 0; i < data->target_count; i++)
        data->targets[i].own_labels.array.draw = draw;
    for (size_t slot = 0; slot < data->input_count; slot++)
        data->inputs[slot].array.draw = draw;
    data->epoch = epoch;
    data->batch.first = position;
    data->batch.samples = MIN(samples, order->count - position);
    struct ebb_batch ours = {.size = sizeof ours,
                             .samples = data->batch.samples,
                             .read = read_sealed,
                             .context = data,
                             .identify = identify};
    sized_struct_write(batch, &ours, sizeof ours);
    return EBB_OK;
}
