/* Finds or makes up an array for each input of a model. */
#include "data/binding/data.h"

#include "base/random.h"
#include "base/sizes.h"
#include "model/targets.h"

#include <string.h>

/* For the open dimensions of synthetic data. */
#define DEFAULT_CHANNELS 3
#define DEFAULT_IMAGE_SIDE 224
#define DEFAULT_LENGTH 128

#define MAX_CHANNELS 4

/* Inputs whose names say what they hold when the data does not. */
enum supply { SUPPLY_NONE, SUPPLY_ONES, SUPPLY_ZEROS, SUPPLY_POSITIONS, SUPPLY_EMPTY };

static const struct {
    const char *words;
    enum supply supply;
} supplies[] = {
    {"attention_mask", SUPPLY_ONES},    {"token_type_ids", SUPPLY_ZEROS},
    {"use_cache_branch", SUPPLY_ZEROS}, {"position_ids", SUPPLY_POSITIONS},
    {"past_key_values", SUPPLY_EMPTY},
};

static enum supply supply_of(const struct model_tensor *input)
{
    for (size_t i = 0; i < COUNT_OF(supplies); i++) {
        if (!strcasestr(input->name, supplies[i].words))
            continue;
        /* A past of fixed length would be attended to, and only the user knows its contents. */
        struct shape sample = sample_shape(&input->shape);
        bool is_full = shape_is_valid(&sample) && shape_elements(&sample) > 0;
        return supplies[i].supply == SUPPLY_EMPTY && is_full ? SUPPLY_NONE : supplies[i].supply;
    }
    return SUPPLY_NONE;
}

static bool is_mask(const struct model_tensor *input)
{
    return strcasestr(input->name, "mask");
}

/* Whether the elements of a node's first output are all elements of its first input. */
static bool passes_values(const struct model_node *node)
{
    static const char *const types[] = {"Cast",  "Expand",  "Flatten",   "Identity", "Reshape",
                                        "Slice", "Squeeze", "Transpose", "Unsqueeze"};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (!strcmp(node->op_type, types[i]))
            return node->input_count && node->inputs[0] && node->output_count && node->outputs[0];
    return false;
}

/* How many rows a Gather has to choose from, or 0 if that is not known before lowering. */
static int64_t table_rows(const struct model_node *gather)
{
    const struct model_tensor *table = gather->inputs[0];
    while (table && table->producer && table->producer->input_count &&
           (!strcmp(table->producer->op_type, "Identity") ||
            !strcmp(table->producer->op_type, "Cast")))
        table = table->producer->inputs[0];
    if (!table || table->payload.kind == PAYLOAD_NONE)
        return 0;
    const struct attribute *attribute = model_attribute(gather, "axis");
    int64_t axis = attribute && attribute->type == ATTRIBUTE_INT ? attribute->ints[0] : 0;
    axis += axis < 0 ? table->shape.rank : 0;
    return axis >= 0 && axis < table->shape.rank ? table->shape.dims[axis] : 0;
}

/* The rows of the smallest table that the input indexes, or 0 if there is none. */
static ebb_status find_vocabulary(const struct model *model, const struct model_tensor *input,
                                  int64_t *vocabulary, ebb_error *error)
{
    bool *holds_ids = calloc(model->tensors.count, sizeof *holds_ids);
    if (!holds_ids)
        return fail_memory(error);
    holds_ids[input->index] = true;
    *vocabulary = 0;
    FOR_EACH (entry, &model->nodes) {
        const struct model_node *node = *entry;
        if (passes_values(node)) {
            holds_ids[node->outputs[0]->index] = holds_ids[node->inputs[0]->index];
        } else if (!strcmp(node->op_type, "Gather") && node->input_count == 2 && node->inputs[1] &&
                   holds_ids[node->inputs[1]->index]) {
            int64_t rows = table_rows(node);
            if (rows && (!*vocabulary || rows < *vocabulary))
                *vocabulary = rows;
        }
    }
    free(holds_ids);
    return EBB_OK;
}

static ebb_status fix_shape(ebb_model *model, const struct model_tensor *input,
                            const struct shape *sample, ebb_error *error)
{
    if (input->shape.rank <= 1)
        return EBB_OK;
    return ebb_model_set_input_shape(model, input->name, sample->rank, sample->dims, error);
}

/* ---- Inputs that the data has ---- */

static ebb_status fail_shape(const struct array *array, const struct model_tensor *input,
                             ebb_error *error)
{
    struct shape given = sample_shape(&array->shape), wanted = sample_shape(&input->shape);
    error_set(error, EBB_INVALID, "%s has samples of shape %s, and the model's input '%s' takes %s",
              array->name, format_shape(&given).text, input->name, format_shape(&wanted).text);
    if (given.dims[2] <= MAX_CHANNELS && sample_fits_rotated(&given, &wanted, true))
        error_append(error, ". These images have their channels last: save "
                            "x.transpose(0, 3, 1, 2) instead");
    else if (given.dims[0] <= MAX_CHANNELS && sample_fits_rotated(&given, &wanted, false))
        error_append(error, ". These images have their channels first: save "
                            "x.transpose(0, 2, 3, 1) instead");
    else if (given.rank == 2 && wanted.rank == 3 && wanted.dims[0] > 1)
        error_append(error,
                     ". These images are grey: use a model with one channel, or save "
                     "x[:, None].repeat(%lld, 1) instead",
                     (long long)wanted.dims[0]);
    else
        error_append(error, ". Axis 0 of an array counts its samples");
    return EBB_INVALID;
}

/* Finds now what would otherwise stop the training part of the way through an epoch. */
static ebb_status check_integers(const struct array *array, const struct model_tensor *input,
                                 int64_t vocabulary, ebb_error *error)
{
    if (!vocabulary && !dtype_is_float(array->dtype))
        return EBB_OK;
    double most = vocabulary ? (double)vocabulary : 0x1p62;
    struct value_report report;
    TRY(array_check(array, &(struct value_rule){-most, most - 1, true}, &report, error));
    if (!report.is_broken)
        return EBB_OK;
    error_set(error, EBB_INVALID,
              "%s: sample %llu holds %.15g, and the model's input '%s' takes whole numbers",
              array->name, (unsigned long long)report.sample, report.value, input->name);
    if (vocabulary)
        error_append(error, " from 0 to %lld. Use the tokenizer that goes with the model",
                     (long long)vocabulary - 1);
    return EBB_INVALID;
}

static ebb_status bind_stored(ebb_data *data, size_t slot, const struct model_tensor *input,
                              struct member *member, int64_t vocabulary, struct shape *sample,
                              ebb_error *error)
{
    struct column *column = &data->inputs[slot];
    TRY(data_take(data, member, column, error));
    const struct array *array = &column->array;
    struct shape given = sample_shape(&array->shape);
    if (!sample_fits(&given, sample))
        return fail_shape(array, input, error);
    column->is_pixels =
        array->dtype == DTYPE_U8 && column->dtype == DTYPE_F32 && !vocabulary && !is_mask(input);
    if ((column->dtype == DTYPE_I64 && !data->catalog.is_photos) || vocabulary)
        return check_integers(array, input, vocabulary, error);
    return EBB_OK;
}

/* ---- Inputs that are made up ---- */

static void choose_sizes(const struct model *model, const struct model_tensor *input,
                         struct shape *sample)
{
    for (int axis = 0; axis < sample->rank; axis++)
        sample->dims[axis] = model_dim_or_default(input, axis + 1);
    bool is_image = sample->rank == 3;
    if (is_image && sample->dims[0] == OPEN_DIM &&
        (sample->dims[2] == OPEN_DIM || sample->dims[2] > MAX_CHANNELS))
        sample->dims[0] = DEFAULT_CHANNELS;
    for (int axis = 0; axis < sample->rank; axis++)
        if (sample->dims[axis] == OPEN_DIM)
            sample->dims[axis] =
                is_image ? DEFAULT_IMAGE_SIDE : source_most_positions(model, DEFAULT_LENGTH);
}

static struct array synthesize(const struct model_tensor *input, uint64_t key, int64_t vocabulary)
{
    if (vocabulary)
        return array_of_integers(key, vocabulary);
    if (is_mask(input) || input->dtype == DTYPE_BOOL)
        return array_of_value(1);
    return dtype_is_float(input->dtype) ? array_of_noise(key) : array_of_integers(key, 2);
}

/* The past is empty, so every other open dimension is the main input's length. */
static ebb_status bind_supplied(ebb_data *data, ebb_model *model, size_t slot, ebb_error *error)
{
    const struct model_tensor *input = model->model.inputs.items[slot];
    struct shape main_sample = sample_shape(&model->model.inputs.items[data->main_slot]->shape);
    struct shape sample = sample_shape(&input->shape);
    enum supply supply = supply_of(input);
    for (int axis = 0; axis < sample.rank; axis++)
        if (sample.dims[axis] == OPEN_DIM)
            sample.dims[axis] = supply == SUPPLY_EMPTY ? 0 : MAX(main_sample.dims[0], 1);
    TRY(fix_shape(model, input, &sample, error));
    data_generate(data,
                  supply == SUPPLY_POSITIONS
                      ? array_of_positions(sample.rank ? sample.dims[sample.rank - 1] : 1)
                      : array_of_value(supply == SUPPLY_ONES),
                  &sample, &data->inputs[slot]);
    if (supply == SUPPLY_POSITIONS && data->attention_mask &&
        shape_equal(&data->inputs[slot].array.shape, &data->attention_mask->array.shape))
        data->positions = &data->inputs[slot];
    return EBB_OK;
}

/* ---- All of them ---- */

static ebb_status fail_missing(const ebb_data *data, const struct model *model,
                               const struct model_tensor *missing, ebb_error *error)
{
    error_set(error, EBB_INVALID,
              "%s has no array for the model's input '%s'. It has: ", data->catalog.path,
              missing->name);
    catalog_append_names(&data->catalog, error);
    error_append(error, ". The model needs:");
    size_t needed = 0;
    FOR_EACH (input, &model->inputs)
        if (supply_of(*input) == SUPPLY_NONE)
            error_append(error, "%s %s %s", needed++ ? "," : "", (*input)->name,
                         format_shape(&(*input)->shape).text);
    error_append(error, ". Name the arrays after the inputs%s, and the targets 'labels'",
                 needed == 1 ? " (or 'x')" : "");
    return EBB_INVALID;
}

/* The labels of a model that computes its own loss. One whose only output is that loss names them.
 */
static ebb_status is_for_own_loss(const struct model *model, const struct model_tensor *input,
                                  bool *result, ebb_error *error)
{
    TRY(model_input_is_for_loss(model, input, result, error));
    const struct model_tensor *output = model_main_output(model);
    if (output && output_is_loss(model, output))
        *result = name_meaning(input->name).role == ARRAY_LABELS;
    return EBB_OK;
}

/* Leaves an input that can be supplied, and that the data lacks, for later. */
static ebb_status bind_input(ebb_data *data, ebb_model *model, size_t slot, bool is_only_need,
                             ebb_error *error)
{
    const struct model_tensor *input = model->model.inputs.items[slot];
    struct column *column = &data->inputs[slot];
    column->dtype = dtype_computed(input->dtype);
    struct member *member = catalog_find(&data->catalog, input->name);
    if (!member && slot != data->main_slot && supply_of(input) != SUPPLY_NONE)
        return EBB_OK;
    bool is_for_loss;
    TRY(is_for_own_loss(&model->model, input, &is_for_loss, error));
    column->is_for_loss = is_for_loss;
    if (is_for_loss && data->request->options->unlabelled)
        return EBB_OK;
    if (!member && is_for_loss)
        member = catalog_find_labels(&data->catalog, data->main_member);
    else if (!member && is_only_need)
        member = catalog_find_samples(&data->catalog);
    if (!member && !data->is_synthetic)
        return fail_missing(data, &model->model, input, error);

    int64_t vocabulary;
    TRY(find_vocabulary(&model->model, input, &vocabulary, error));
    if (slot == data->main_slot) {
        data->main_member = member;
        data->vocabulary = vocabulary;
    }
    struct shape sample = sample_shape(&input->shape);
    if (member) {
        TRY(bind_stored(data, slot, input, member, vocabulary, &sample, error));
    } else {
        choose_sizes(&model->model, input, &sample);
        data_generate(data, synthesize(input, random_bits(data->seed, slot), vocabulary), &sample,
                      column);
    }
    return fix_shape(model, input, &sample, error);
}

/* A downloaded decoder sees only earlier tokens. It needs no mask once its padding comes last. */
static ebb_status bind_own_mask(ebb_data *data, const struct model *model, ebb_error *error)
{
    struct member *member = catalog_find(&data->catalog, "attention_mask");
    if (!member || !model->location || !data->vocabulary)
        return EBB_OK;
    const struct array *mask = &data->own_mask.array,
                       *tokens = &data->inputs[data->main_slot].array;
    data->own_mask.dtype = DTYPE_I64;
    TRY(data_take(data, member, &data->own_mask, error));
    if (!shape_equal(&mask->shape, &tokens->shape))
        return fail(error, EBB_INVALID, "%s has the shape %s, and the tokens have %s", mask->name,
                    format_shape(&mask->shape).text, format_shape(&tokens->shape).text);
    data->attention_mask = &data->own_mask;
    return EBB_OK;
}

ebb_status data_bind_inputs(ebb_data *data, ebb_model *model, ebb_error *error)
{
    size_t needed = 0;
    for (size_t slot = 0; slot < data->input_count; slot++) {
        const struct model_tensor *input = model->model.inputs.items[slot];
        bool is_for_loss;
        TRY(is_for_own_loss(&model->model, input, &is_for_loss, error));
        if (supply_of(input) == SUPPLY_NONE && !is_for_loss && !needed++)
            data->main_slot = slot;
    }
    for (size_t slot = 0; slot < data->input_count; slot++)
        TRY(bind_input(data, model, slot, needed <= 1, error));
    int mask = model_padding_mask(&model->model);
    if (mask >= 0 && data->inputs[mask].array.advise && data->inputs[mask].array.shape.rank == 2 &&
        shape_equal(&data->inputs[mask].array.shape, &data->inputs[data->main_slot].array.shape))
        data->attention_mask = &data->inputs[mask];
    if (mask < 0)
        TRY(bind_own_mask(data, &model->model, error));
    for (size_t slot = 0; slot < data->input_count; slot++)
        if (!data->inputs[slot].array.read)
            TRY(bind_supplied(data, model, slot, error));
    return EBB_OK;
}
