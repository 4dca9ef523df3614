#include "model/formats/write/folder_config.h"

#include "model/formats/write/writer.h"
#include "model/layers.h"
#include "model/preprocessing.h"

#include <ebbtrain/model.h>
#include <stdio.h>

/* Like json_object_set_new(), these return false if memory ran out, and release the value. */
static bool set(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0;
}

static bool replace(json_t *object, const char *key, json_t *value)
{
    if (json_object_get(object, key))
        return set(object, key, value);
    json_decref(value);
    return true;
}

/* The model's metadata of that key. `*value` is NULL if there is none. */
static ebb_status load_metadata(const struct model *model, const char *key, json_t **value,
                                ebb_error *error)
{
    const char *text = model_metadata(model, key);
    json_error_t problem;
    *value = text ? json_loads(text, 0, &problem) : NULL;
    if (*value || !text)
        return EBB_OK;
    return json_error_code(&problem) == json_error_out_of_memory || !*problem.text
               ? fail_memory(error)
               : fail(error, EBB_INVALID, "%s: its metadata %s is damaged", model->source, key);
}

static bool is_timm(const json_t *config)
{
    return json_object_get(config, "architecture") != NULL;
}

/* ---- The head ---- */

/* The labels of a data set may name fewer classes than the head has. */
static json_t *class_name(const json_t *names, int64_t index)
{
    json_t *name = json_array_get(names, (size_t)index);
    return json_is_string(name) ? json_incref(name) : json_sprintf("LABEL_%lld", (long long)index);
}

static bool set_timm_classes(json_t *config, const json_t *names, int64_t count)
{
    json_t *settings = json_object_get(config, "pretrained_cfg");
    json_t *const holders[] = {config, settings};
    for (size_t i = 0; i < COUNT_OF(holders) && holders[i]; i++) {
        json_object_del(holders[i], "label_names");
        json_object_del(holders[i], "label_descriptions");
    }
    bool is_set =
        set(config, "num_classes", json_integer(count)) &&
        replace(settings, "num_classes", json_integer(count)) &&
        replace(json_object_get(config, "model_args"), "num_classes", json_integer(count)) &&
        (!names || set(config, "label_names", json_array()));
    for (int64_t i = 0; is_set && names && i < count; i++)
        is_set =
            !json_array_append_new(json_object_get(config, "label_names"), class_name(names, i));
    return is_set;
}

static bool set_transformers_classes(json_t *config, const json_t *names, int64_t count)
{
    json_object_del(config, "num_labels");
    json_object_del(config, "_num_labels");
    bool is_set = set(config, "id2label", json_object()) && set(config, "label2id", json_object());
    for (int64_t i = 0; is_set && i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%lld", (long long)i);
        json_t *name = class_name(names, i);
        is_set = set(json_object_get(config, "id2label"), number, name) &&
                 set(json_object_get(config, "label2id"), json_string_value(name), json_integer(i));
    }
    return is_set;
}

/* A model that came without a classifier, or with another task's head, becomes one. */
static bool set_classifier_class(json_t *config)
{
    static const char *const classes[][2] = {
        {"bert", "BertForSequenceClassification"},
        {"distilbert", "DistilBertForSequenceClassification"},
        {"roberta", "RobertaForSequenceClassification"},
        {"xlm-roberta", "XLMRobertaForSequenceClassification"},
        {"vit", "ViTForImageClassification"},
    };
    const char *type = json_string_value(json_object_get(config, "model_type"));
    const char *old =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    json_object_del(config, "problem_type"); /* transformers tells that from the labels */
    if (old && model_name_ends_with(old, "ForTokenClassification"))
        return true;
    for (size_t i = 0; type && i < COUNT_OF(classes); i++)
        if (strcmp(type, classes[i][0]) == 0)
            return set(config, "architectures", json_pack("[s]", classes[i][1]));
    return true;
}

static ebb_status set_head(const struct model *model, json_t *config, ebb_error *error)
{
    struct head head;
    if (!find_head(model, &head))
        return EBB_OK;
    const struct model_tensor *weight = head.layer.weight;
    int64_t count = weight->shape.dims[head.layer.out_axis];
    const char *name = model_torch_name(weight);
    if (!is_timm(config) && !strstr(name, "classifier") && strcmp(name, "score.weight") != 0)
        return weight->is_new_head ? fail(error, EBB_INVALID,
                                          "transformers has no class for the language model %s "
                                          "with a new head: save it as .onnx",
                                          model->source)
                                   : EBB_OK;
    json_t *names;
    TRY(load_metadata(model, EBB_CLASSES_KEY, &names, error));
    bool is_set = true;
    if (names || weight->is_new_head)
        is_set = is_timm(config) ? set_timm_classes(config, names, count)
                                 : set_transformers_classes(config, names, count) &&
                                       (!weight->is_new_head || set_classifier_class(config));
    json_decref(names);
    return is_set ? EBB_OK : fail_memory(error);
}

/* ---- Photos ---- */

struct photos {
    json_t *recipe; /* NULL if the model has none; it owns the lists */
    int width, height, channels;
    bool is_cropped, is_bicubic;
    double crop_pct;
    json_t *mean, *deviation;
};

static ebb_status load_photos(const struct model *model, struct photos *photos, ebb_error *error)
{
    const char *fit, *interpolation = "";
    photos->crop_pct = 1;
    TRY(load_metadata(model, PREPROCESSING_KEY, &photos->recipe, error));
    if (!photos->recipe)
        return EBB_OK;
    if (json_unpack(photos->recipe, "{s:i,s:i,s:i,s:s,s:o,s:o,s?F,s?s}", "width", &photos->width,
                    "height", &photos->height, "channels", &photos->channels, "fit", &fit, "mean",
                    &photos->mean, "std", &photos->deviation, "crop_pct", &photos->crop_pct,
                    "interpolation", &interpolation) ||
        photos->crop_pct < LEAST_CROP_PCT) {
        json_decref(photos->recipe);
        return fail(error, EBB_INVALID, "%s: its metadata %s is damaged", model->source,
                    PREPROCESSING_KEY);
    }
    if (json_object_get(photos->recipe, CHANNEL_ORDER_KEY)) {
        json_decref(photos->recipe);
        return fail(error, EBB_INVALID,
                    "%s takes its photos as BGR, which a folder cannot say. Save it as ONNX",
                    model->source);
    }
    photos->is_cropped = strcmp(fit, "stretch") != 0;
    photos->is_bicubic = strcmp(interpolation, "bicubic") == 0;
    return EBB_OK;
}

static ebb_status set_timm_photos(const struct model *model, json_t *config, ebb_error *error)
{
    struct photos photos;
    TRY(load_photos(model, &photos, error));
    if (!photos.recipe)
        return EBB_OK;
    json_t *settings = json_object_get(config, "pretrained_cfg");
    settings = settings ? settings : config;
    json_object_del(settings, "test_input_size");
    json_object_del(settings, "test_crop_pct");
    json_t *ours =
        json_pack("{s:[iii], s:O, s:O, s:s, s:f, s:s}", "input_size", photos.channels,
                  photos.height, photos.width, "mean", photos.mean, "std", photos.deviation,
                  "interpolation", photos.is_bicubic ? "bicubic" : "bilinear", "crop_pct",
                  photos.crop_pct, "crop_mode", photos.is_cropped ? "center" : "squash");
    bool is_set = json_object_update(settings, ours) == 0;
    json_decref(ours);
    json_decref(photos.recipe);
    return is_set ? EBB_OK : fail_memory(error);
}

/* ViT's own processor cannot crop, and BiT's is the plain one that can. */
static json_t *describe_processor(const struct photos *photos)
{
    bool crops = photos->is_cropped || photos->crop_pct < 1;
    int height = side_before_crop(photos->height, photos->crop_pct);
    int width = side_before_crop(photos->width, photos->crop_pct);
    json_t *whole = json_pack("{s:i, s:i}", "height", photos->height, "width", photos->width);
    json_t *size = photos->is_cropped ? json_pack("{s:i}", "shortest_edge", MAX(height, width))
                                      : json_pack("{s:i, s:i}", "height", height, "width", width);
    json_t *processor =
        json_pack("{s:s, s:b, s:o, s:i, s:b, s:f, s:b, s:O, s:O}", "image_processor_type",
                  crops ? "BitImageProcessor" : "ViTImageProcessor", "do_resize", true, "size",
                  size, "resample", photos->is_bicubic ? PILLOW_BICUBIC : PILLOW_BILINEAR,
                  "do_rescale", true, "rescale_factor", 1.0 / 255, "do_normalize", true,
                  "image_mean", photos->mean, "image_std", photos->deviation);
    if (processor && crops &&
        !(set(processor, "do_center_crop", json_true()) &&
          set(processor, "crop_size", json_incref(whole)) &&
          set(processor, "do_convert_rgb", json_boolean(photos->channels == 3)))) {
        json_decref(processor);
        processor = NULL;
    }
    json_decref(whole);
    return processor;
}

ebb_status folder_preprocessor(const struct model *model, json_t **preprocessor, ebb_error *error)
{
    *preprocessor = NULL;
    json_t *config = json_loads(model->config_text, 0, NULL);
    if (!config)
        return fail_memory(error);
    bool has_its_own = is_timm(config);
    json_decref(config);
    struct photos photos = {0};
    if (!has_its_own)
        TRY(load_photos(model, &photos, error));
    if (!photos.recipe)
        return EBB_OK;
    *preprocessor = describe_processor(&photos);
    json_decref(photos.recipe);
    return *preprocessor ? EBB_OK : fail_memory(error);
}

/* ---- The whole ---- */

/*
 * transformers casts every weight to the type that is named here, or else to that of the first, and
 * so would round the new ones.
 */
static bool set_precision(const struct model *model, json_t *config)
{
    bool has_changed = false;
    FOR_EACH (tensor, &model->stored)
        has_changed |= is_changed_by_training(*tensor);
    return !has_changed || is_timm(config) ||
           (set(config, "dtype", json_string("float32")) &&
            replace(config, "torch_dtype", json_string("float32")));
}

/* Told that they are tied, transformers 4 puts the embedding in the place of the saved head. */
static bool set_tie(const struct model *model, json_t *config)
{
    return !model_find(model, "lm_head.weight") || set(config, "tie_word_embeddings", json_false());
}

ebb_status folder_config(const struct model *model, json_t **config, ebb_error *error)
{
    if (!(*config = json_loads(model->config_text, 0, NULL)))
        return fail_memory(error);
    ebb_status status = set_head(model, *config, error);
    if (status == EBB_OK && is_timm(*config))
        status = set_timm_photos(model, *config, error);
    if (status == EBB_OK && !(set_precision(model, *config) && set_tie(model, *config)))
        status = fail_memory(error);
    if (status != EBB_OK)
        json_decref(*config);
    return status;
}
