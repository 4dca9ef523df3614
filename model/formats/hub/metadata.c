/* Turns what a folder says of its classes and photos into the metadata that a trained model has. */
#include "model/formats/hub/hub.h"

#include "base/sizes.h"
#include "model/preprocessing.h"
#include "options/photos.h"

#include <ebbtrain/model.h>
#include <jansson.h>
#include <stdio.h>

#define DEFAULT_SIDE 224
#define TIMM_CROP_PCT 0.875

/* Releases `value`. One that is past the limits of metadata is left out. */
static ebb_status store(struct model *model, const char *key, json_t *value, ebb_error *error)
{
    char *text = value ? json_dumps(value, JSON_REAL_PRECISION(9)) : NULL;
    json_decref(value);
    bool is_done = text && (!model_metadata_fits(model, key, strlen(text)) ||
                            model_set_metadata(model, key, text));
    free(text);
    return is_done ? EBB_OK : fail_memory(error);
}

/* ---- Classes ---- */

/* `labels` is a list, or an object whose keys are the numbers. */
static json_t *label_at(const json_t *labels, size_t index)
{
    char key[24];
    snprintf(key, sizeof key, "%zu", index);
    return json_is_array(labels) ? json_array_get(labels, index) : json_object_get(labels, key);
}

/* transformers makes up "LABEL_0" and so on for classes that were given no names. */
static bool names_every_class(const json_t *labels, size_t count)
{
    bool has_own = false;
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(label_at(labels, i));
        if (!name)
            return false;
        has_own |= strncmp(name, "LABEL_", strlen("LABEL_")) != 0;
    }
    return has_own;
}

static ebb_status take_classes(const json_t *config, struct model *model, ebb_error *error)
{
    const json_t *labels = json_object_get(config, "id2label");
    labels = labels ? labels : json_object_get(config, "label_names");
    size_t count = json_array_size(labels) + json_object_size(labels);
    const json_t *stated = json_object_get(config, "num_classes");
    if (!names_every_class(labels, count) || (stated && json_number_value(stated) != (double)count))
        return EBB_OK;
    json_t *list = json_array();
    for (size_t i = 0; list && i < count; i++) {
        if (json_array_append(list, label_at(labels, i))) {
            json_decref(list);
            list = NULL;
        }
    }
    return store(model, EBB_CLASSES_KEY, list, error);
}

/* ---- Photos ---- */

struct photos {
    json_int_t channels, height, width;
    bool is_cropped, is_bicubic;
    double crop_pct;
    double mean[3], deviation[3]; /* of values from 0 to 1 */
};

static json_int_t integer_or(const json_t *value, json_int_t absent)
{
    return json_is_integer(value) ? json_integer_value(value) : absent;
}

/* One number serves all channels, and the mean of three serves a grey model. */
static bool read_channels(const json_t *given, json_int_t channels, double numbers[3])
{
    size_t count = json_is_array(given) ? json_array_size(given) : 1;
    if (!given || json_is_null(given))
        return true;
    for (size_t i = 0; i < 3; i++) {
        const json_t *number =
            json_is_array(given) ? json_array_get(given, count > 1 ? i : 0) : given;
        if (!json_is_number(number) || count > 3)
            return false;
        numbers[i] = json_number_value(number);
    }
    if (channels == 1 && count == 3)
        numbers[0] = (numbers[0] + numbers[1] + numbers[2]) / 3;
    return true;
}

static bool read_timm_photos(const json_t *config, struct photos *photos)
{
    const json_t *settings = json_object_get(config, "pretrained_cfg");
    settings = settings ? settings : config; /* as the first folders had it */
    const json_t *size = json_object_get(settings, "input_size");
    const char *mode = json_string_value(json_object_get(settings, "crop_mode"));
    const char *filter = json_string_value(json_object_get(settings, "interpolation"));
    double crop_pct = json_number_value(json_object_get(settings, "crop_pct"));
    *photos = (struct photos){
        integer_or(json_object_get(json_object_get(config, "model_args"), "in_chans"),
                   integer_or(json_array_get(size, 0), 3)),
        integer_or(json_array_get(size, 1), DEFAULT_SIDE),
        integer_or(json_array_get(size, 2), DEFAULT_SIDE),
        .is_cropped = !mode || strcmp(mode, "squash") != 0,
        .is_bicubic = !filter || strcmp(filter, "bicubic") == 0,
        .crop_pct = crop_pct ? crop_pct : TIMM_CROP_PCT,
        .mean = {0.485, 0.456, 0.406},
        .deviation = {0.229, 0.224, 0.225},
    };
    return read_channels(json_object_get(settings, "mean"), photos->channels, photos->mean) &&
           read_channels(json_object_get(settings, "std"), photos->channels, photos->deviation);
}

/* A processor's size is a number, a "shortest_edge", or a "height" and a "width". */
static void read_processor_crop(const json_t *processor, struct photos *photos)
{
    const json_t *size = json_object_get(processor, "size");
    const json_t *edge = json_object_get(size, "shortest_edge");
    const json_t *height = json_object_get(size, "height");
    bool crops = json_is_true(json_object_get(processor, "do_center_crop"));
    json_int_t scaled = integer_or(edge ? edge : height ? height : size, photos->height);
    photos->is_cropped = edge || (crops && !height);
    photos->crop_pct = crops && scaled > 0 ? (double)photos->height / (double)scaled : 1;
}

/* The size is the model's own, since its table of positions allows no other. */
static bool read_processor(const json_t *config, const json_t *processor, struct photos *photos)
{
    const json_t *size = json_object_get(config, "image_size");
    json_int_t side = integer_or(size, DEFAULT_SIDE);
    *photos = (struct photos){
        integer_or(json_object_get(config, "num_channels"), 3),
        integer_or(json_array_get(size, 0), side),
        integer_or(json_array_get(size, 1), side),
        .is_bicubic = integer_or(json_object_get(processor, "resample"), 0) == PILLOW_BICUBIC,
        .mean = {0.5, 0.5, 0.5},
        .deviation = {0.5, 0.5, 0.5},
    };
    read_processor_crop(processor, photos);
    bool normalizes = !json_is_false(json_object_get(processor, "do_normalize"));
    if (normalizes &&
        !(read_channels(json_object_get(processor, "image_mean"), photos->channels, photos->mean) &&
          read_channels(json_object_get(processor, "image_std"), photos->channels,
                        photos->deviation)))
        return false;
    const json_t *factor = json_object_get(processor, "rescale_factor");
    double white = json_is_false(json_object_get(processor, "do_rescale")) ? 255
                   : json_is_number(factor) ? 255 * json_number_value(factor)
                                            : 1;
    for (int i = 0; i < 3 && white > 0; i++) {
        photos->mean[i] = normalizes ? photos->mean[i] / white : 0;
        photos->deviation[i] = (normalizes ? photos->deviation[i] : 1) / white;
    }
    return white > 0;
}

static json_t *list_channels(const double numbers[3], json_int_t channels)
{
    return json_pack(channels == 1 ? "[f]" : "[fff]", numbers[0], numbers[1], numbers[2]);
}

static ebb_status take_photos(const json_t *config, const json_t *processor, struct model *model,
                              ebb_error *error)
{
    bool is_timm = json_object_get(config, "architecture") != NULL;
    if (!is_timm && !processor)
        return EBB_OK;
    struct photos photos;
    bool is_read =
        is_timm ? read_timm_photos(config, &photos) : read_processor(config, processor, &photos);
    if (photos.channels != 1 && photos.channels != 3) /* such a model takes arrays, not photos */
        return EBB_OK;
    if (!is_read || !normalization_is_in_range((int)photos.channels, photos.mean, photos.deviation))
        return fail(error, EBB_INVALID,
                    "%s: its mean and std must be a number for each channel, the std above 0",
                    is_timm ? "config.json" : "preprocessor_config.json");
    json_t *recipe = json_pack(
        "{s:I,s:I,s:I,s:s,s:o,s:o,s:o*,s:s*}", "width", photos.width, "height", photos.height,
        "channels", photos.channels, "fit", photos.is_cropped ? "crop" : "stretch", "mean",
        list_channels(photos.mean, photos.channels), "std",
        list_channels(photos.deviation, photos.channels), "crop_pct",
        photos.crop_pct < 1 ? json_real(MAX(photos.crop_pct, LEAST_CROP_PCT)) : NULL,
        "interpolation", photos.is_bicubic ? "bicubic" : NULL);
    return store(model, PREPROCESSING_KEY, recipe, error);
}

ebb_status hub_take_metadata(const json_t *config, const json_t *processor, struct model *model,
                             ebb_error *error)
{
    TRY(take_classes(config, model, error));
    return take_photos(config, processor, model, error);
}
