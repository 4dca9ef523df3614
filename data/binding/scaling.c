/*
 * Gives arrays the preprocessing that the model saved when it was trained on a table or on photos,
 * and keeps that metadata true when arrays train it further.
 */
#include "data/binding/data.h"

#include "base/sizes.h"
#include "data/photos/preprocessing.h"

#include <math.h>

/* Of an array of floats, this many show how it was scaled. */
#define SURVEYED_ELEMENTS (1 << 20)
#define PIECE_ELEMENTS 1024

/* On the scale from 0 to 1: rounding, and the overshoot of a bicubic filter. */
#define PIXEL_SLACK 0.25

static bool is_for_training(const struct ebb_data_options *options)
{
    return !options->held_out && !options->unlabelled && options->part_from == 0;
}

static const struct feature *feature_at(const struct scaling *scaling, uint64_t element)
{
    return &scaling->features.items[element / scaling->run % scaling->features.count];
}

static ebb_status read_reversed(ebb_data *data, struct column *column, uint64_t first, size_t count,
                                float *values, ebb_error *error)
{
    uint64_t run = data->scaling.run, end = first + count;
    for (uint64_t index = first, length; run > 1 && index < end; index += length) {
        length = MIN(end - index, run - index % run);
        TRY(column_read(column, &data->batch, index + 2 * run - index / run % 3 * 2 * run, length,
                        values + (index - first), error));
    }
    for (uint64_t start = first / 3 * 3, length; run == 1 && start < end; start += length) {
        float pixels[3 * PIECE_ELEMENTS];
        length = MIN(round_up(end, 3) - start, COUNT_OF(pixels));
        TRY(column_read(column, &data->batch, start, length, pixels, error));
        for (uint64_t index = MAX(start, first); index < MIN(start + length, end); index++)
            values[index - first] = pixels[index - start + 2 - index % 3 * 2];
    }
    return EBB_OK;
}

ebb_status data_read_scaled(ebb_data *data, struct column *column,
                            const struct data_target *as_target, uint64_t first, size_t count,
                            void *elements, ebb_error *error)
{
    const struct scaling *scaling = &data->scaling;
    bool is_scaled = column == &data->inputs[data->main_slot] ||
                     (column == &data->targets[0].own_labels && scaling->scales_labels &&
                      column->dtype == DTYPE_F32 &&
                      array_sample_elements(&column->array) ==
                          array_sample_elements(&data->inputs[data->main_slot].array));
    TRY(is_scaled && scaling->reverses_channels
            ? read_reversed(data, column, first, count, elements, error)
            : data_read_padded(data, column, as_target, first, count, elements, error));
    float *values = elements;
    for (size_t i = 0; is_scaled && scaling->features.count && i < count;) {
        const struct feature *feature = feature_at(scaling, first + i);
        size_t end = MIN(count, i + scaling->run - (first + i) % scaling->run);
        for (; i < end; i++)
            values[i] = feature_standardized(feature, values[i]);
    }
    return EBB_OK;
}

uint64_t data_mix_scaling(const ebb_data *data, uint64_t seed)
{
    FOR_EACH (feature, &data->scaling.features) {
        const float facts[] = {(float)feature->mean, (float)feature->scale,
                               (float)(feature - data->scaling.features.items)};
        if (feature->mean != 0 || feature->scale != 1)
            seed = fingerprint(facts, sizeof facts, seed);
    }
    return seed + data->scaling.reverses_channels;
}

/* ---- A table's standardization ---- */

/* Leaves in the recipe what is done to the column. */
static ebb_status scale_features(ebb_data *data, struct column *column, struct table_recipe *recipe,
                                 ebb_error *error)
{
    const struct ebb_data_options *options = data->request->options;
    column->is_pixels &= options->ignores_metadata_hints;
    if (options->no_standardize || options->ignores_metadata_hints) {
        FOR_EACH (feature, &recipe->features)
            *feature = (struct feature){feature->name, 0, column->is_pixels ? UINT8_MAX : 1};
        return EBB_OK;
    }
    data->scaling.run = recipe->is_channels_first ? recipe->window : 1;
    FOR_EACH (feature, &recipe->features)
        if (!vector_push(&data->scaling.features,
                         (struct feature){NULL, feature->mean, feature->scale}))
            return fail_memory(error);
    if (options->part_from == 0)
        source_notify(data->request,
                      "%s is standardized as the model's table was. If it is so already, give "
                      "--no-standardize",
                      column->array.name);
    return EBB_OK;
}

static ebb_status follow_table(ebb_data *data, const struct model *model,
                               struct table_recipe *recipe, ebb_error *error)
{
    const struct source_request *request = data->request;
    struct column *column = &data->inputs[data->main_slot];
    TRY(table_recipe_read(model, recipe, error));
    uint64_t elements = array_sample_elements(&column->array);
    if (!elements || elements % recipe->features.count)
        return fail(error, EBB_INVALID,
                    "%s standardizes rows of %zu columns, and a sample of %s has %llu numbers",
                    model->source, recipe->features.count, column->array.name,
                    (unsigned long long)elements);
    recipe->window = elements / recipe->features.count;
    TRY(scale_features(data, column, recipe, error));
    if (recipe->targets_input && !catalog_find_labels(&data->catalog, data->main_member))
        data->catalog.targets_input = true;
    data->scaling.scales_labels = recipe->targets_input;
    if (!is_for_training(request->options))
        return EBB_OK;
    char *text = table_recipe_text(recipe);
    ebb_status status =
        text ? catalog_remember(&data->catalog, EBB_TABLE_KEY, text, error) : fail_memory(error);
    free(text);
    return status;
}

/* ---- The normalisation of photos ---- */

/* `white` is what a full pixel reads as. */
static ebb_status scale_channels(const struct preprocessing *recipe, const struct array *array,
                                 double white, struct scaling *scaling, ebb_error *error)
{
    int channels = recipe->picture.channels;
    scaling->reverses_channels = recipe->is_bgr;
    scaling->run = recipe->is_channels_last ? 1 : array_sample_elements(array) / (uint64_t)channels;
    for (int i = 0; i < channels; i++)
        if (!vector_push(&scaling->features, (struct feature){NULL, white * recipe->mean[i],
                                                              white * recipe->deviation[i]}))
            return fail_memory(error);
    return EBB_OK;
}

static ebb_status find_range(const struct array *array, float *least, float *most, ebb_error *error)
{
    uint64_t end = MIN((uint64_t)shape_elements(&array->shape), SURVEYED_ELEMENTS);
    *least = INFINITY, *most = -INFINITY;
    for (uint64_t first = 0; first < end; first += PIECE_ELEMENTS) {
        float values[PIECE_ELEMENTS];
        size_t count = MIN(PIECE_ELEMENTS, end - first);
        TRY(array->read(array, first, count, DTYPE_F32, values, error));
        for (size_t i = 0; i < count; i++) {
            *least = MIN(*least, values[i]);
            *most = MAX(*most, values[i]);
        }
    }
    array->advise(array, 0, end, file_drop_cache);
    return EBB_OK;
}

static void forget_normalization(struct preprocessing *recipe)
{
    recipe->is_bgr = false;
    for (int i = 0; i < recipe->picture.channels; i++)
        recipe->mean[i] = 0, recipe->deviation[i] = 1;
}

static ebb_status forget_photos(ebb_data *data, ebb_error *error)
{
    if (!is_for_training(data->request->options))
        return EBB_OK;
    source_notify(
        data->request,
        "%s is not scaled as the model's photos were, so the trained model will not say how "
        "to scale photos. Give it --normalize then",
        data->request->path);
    return vector_push(&data->catalog.notes, (struct catalog_note){PREPROCESSING_KEY, NULL})
               ? EBB_OK
               : fail_memory(error);
}

/* Floats reach the model as they are, so their range must tell what it then learns to expect. */
static ebb_status record_floats(ebb_data *data, struct preprocessing *recipe, ebb_error *error)
{
    float least, most;
    TRY(find_range(&data->inputs[data->main_slot].array, &least, &most, error));
    double lowest = INFINITY, highest = -INFINITY;
    bool is_identity = true;
    for (int i = 0; i < recipe->picture.channels; i++) {
        lowest = fmin(lowest, (-PIXEL_SLACK - recipe->mean[i]) / recipe->deviation[i]);
        highest = fmax(highest, (1 + PIXEL_SLACK - recipe->mean[i]) / recipe->deviation[i]);
        is_identity &= recipe->mean[i] == 0 && recipe->deviation[i] == 1;
    }
    if (least >= 0 && most <= 1 && !is_identity) {
        source_notify(data->request,
                      "%s has floats from 0 to 1, so the trained model will take photos with "
                      "--normalize none",
                      data->request->path);
        forget_normalization(recipe);
    } else if (least < lowest || most > highest) {
        return forget_photos(data, error);
    }
    return preprocessing_remember(data->request, recipe, &data->catalog, error);
}

static ebb_status follow_photos(ebb_data *data, ebb_error *error)
{
    const struct source_request *request = data->request;
    const struct column *column = &data->inputs[data->main_slot];
    struct preprocessing recipe;
    TRY(preprocessing_choose(request, false, &recipe, error));
    if ((!recipe.is_inherited && !request->options->normalize) ||
        array_sample_elements(&column->array) != picture_bytes(&recipe.picture))
        return request->options->normalize
                   ? fail(error, EBB_INVALID,
                          "--normalize is for images, and the samples of %s are none",
                          request->path)
                   : forget_photos(data, error);
    bool takes_hints = !request->options->ignores_metadata_hints;
    bool is_16_bit = column->array.dtype == DTYPE_U16 && takes_hints;
    if (column->is_pixels && !takes_hints && !request->options->normalize)
        forget_normalization(&recipe);
    if (column->is_pixels || is_16_bit || request->options->normalize) {
        TRY(scale_channels(&recipe, &column->array, is_16_bit ? UINT16_MAX : 1, &data->scaling,
                           error));
        return preprocessing_remember(request, &recipe, &data->catalog, error);
    }
    return is_for_training(request->options) ? record_floats(data, &recipe, error) : EBB_OK;
}

/* A model that saved nothing gets bytes over 255, unless its graph shows what it expects. */
static ebb_status follow_bytes(ebb_data *data, ebb_error *error)
{
    const struct source_request *request = data->request;
    const struct array *array = &data->inputs[0].array;
    struct preprocessing recipe;
    if (request->model->inputs.items[0]->shape.rank != 4 ||
        preprocessing_choose(request, false, &recipe, NULL) != EBB_OK)
        return EBB_OK;
    if (recipe.habit.evidence && array_sample_elements(array) == picture_bytes(&recipe.picture)) {
        TRY(scale_channels(&recipe, array, 1, &data->scaling, error));
        return preprocessing_remember(request, &recipe, &data->catalog, error);
    }
    forget_normalization(&recipe);
    recipe.habit = (struct pixel_habit){0};
    return is_for_training(request->options)
               ? preprocessing_remember(request, &recipe, &data->catalog, error)
               : EBB_OK;
}

ebb_status data_bind_scaling(ebb_data *data, const struct model *model, ebb_error *error)
{
    const struct source_request *request = data->request;
    bool is_array_of_floats = data->main_member && member_is_users_array(data->main_member) &&
                              !data->vocabulary && data->inputs[data->main_slot].dtype == DTYPE_F32;
    bool knows_table = model_metadata(model, EBB_TABLE_KEY);
    if (request->options->normalize && !data->catalog.is_photos &&
        (!is_array_of_floats || data->main_slot != 0))
        return fail(error, EBB_INVALID,
                    "--normalize is for photos and arrays of images, and %s holds none",
                    request->path);
    if (!is_array_of_floats)
        return EBB_OK;
    if (request->options->normalize ||
        (!knows_table && data->main_slot == 0 && model_metadata(model, PREPROCESSING_KEY)))
        return follow_photos(data, error);
    if (!knows_table)
        return data->inputs[0].is_pixels ? follow_bytes(data, error) : EBB_OK;
    struct table_recipe recipe = {0};
    ebb_status status = follow_table(data, model, &recipe, error);
    table_recipe_free(&recipe);
    return status;
}
