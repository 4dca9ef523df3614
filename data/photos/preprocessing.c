#include "data/photos/preprocessing.h"

#include "base/sizes.h"
#include "model/detection/detector.h"
#include "options/photos.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#define DEFAULT_SIDE 224
#define DETECTOR_SIDE 640

/* Where a YOLO export has its height and width. */
#define SIZE_KEY "imgsz"

static const char *const fit_names[] = {
    [FIT_CROP] = "crop", [FIT_STRETCH] = "stretch", [FIT_LETTERBOX] = "letterbox"};

/* ---- What the model says ---- */

static bool read_numbers(const json_t *list, int channels, double *numbers)
{
    bool is_good = json_array_size(list) == (size_t)channels;
    for (int i = 0; i < channels && is_good; i++) {
        is_good = json_is_number(json_array_get(list, (size_t)i));
        numbers[i] = json_number_value(json_array_get(list, (size_t)i));
    }
    return is_good;
}

static ebb_status read_metadata(const struct model *model, struct preprocessing *recipe,
                                ebb_error *error)
{
    const char *text = model_metadata(model, PREPROCESSING_KEY), *fit = "", *interpolation = "";
    if (!text)
        return EBB_OK;
    struct picture *picture = &recipe->picture;
    json_t *object = json_loads(text, 0, NULL), *mean, *deviation;
    int has_binary_masks = 0, has_class_255 = 0;
    double crop_pct = 1;
    recipe->is_inherited =
        !json_unpack(object, "{s:i,s:i,s:i,s:s,s:o,s:o,s?b,s?b,s?F,s?s}", "width", &picture->width,
                     "height", &picture->height, "channels", &picture->channels, "fit", &fit,
                     "mean", &mean, "std", &deviation, "binary_masks", &has_binary_masks,
                     "class_255", &has_class_255, "crop_pct", &crop_pct, "interpolation",
                     &interpolation) &&
        crop_pct >= LEAST_CROP_PCT && crop_pct <= 1 &&
        (picture->channels == 1 || picture->channels == 3) &&
        read_numbers(mean, picture->channels, recipe->mean) &&
        read_numbers(deviation, picture->channels, recipe->deviation) &&
        normalization_is_in_range(picture->channels, recipe->mean, recipe->deviation);
    for (size_t i = 0; recipe->is_inherited && i < COUNT_OF(fit_names); i++)
        if (!strcmp(fit, fit_names[i]))
            picture->fit = (enum picture_fit)i;
    picture->crop_pct = crop_pct < 1 ? crop_pct : 0;
    picture->is_bicubic = strcmp(interpolation, "bicubic") == 0;
    const char *order = json_string_value(json_object_get(object, CHANNEL_ORDER_KEY));
    recipe->is_bgr = picture->channels == 3 && order && !strcmp(order, CHANNEL_ORDER_BGR);
    recipe->has_binary_masks = has_binary_masks;
    recipe->has_class_255 = has_class_255;
    json_decref(object);
    return recipe->is_inherited ? EBB_OK
                                : fail(error, EBB_INVALID, "%s: its metadata %s is damaged",
                                       model->source, PREPROCESSING_KEY);
}

static bool counts_channels(int64_t size)
{
    return size == 1 || size == 3;
}

/* A side that the model fixes wins over the metadata, which wins over the model's default. */
static int choose_side(const struct model_tensor *input, int axis, int saved)
{
    int64_t side =
        saved && input->shape.dims[axis] == OPEN_DIM ? saved : model_dim_or_default(input, axis);
    return side == OPEN_DIM ? DEFAULT_SIDE : (int)MIN(side, MAX_SIDE + 1);
}

/* Of a flat input only the size can be known, and of that only a square. */
static void follow_flat_input(int64_t elements, struct picture *picture)
{
    int64_t side = llround(sqrt((double)MAX(elements, 0)));
    picture->channels = side * side == elements ? 1 : 3;
    picture->width = picture->height =
        (int)llround(sqrt((double)MAX(elements, 0) / picture->channels));
}

static bool takes_pixels(const struct model_tensor *input)
{
    return dtype_is_float(input->dtype) || (input->dtype == DTYPE_U8 && input->shape.rank > 2);
}

static ebb_status follow_input(const struct source_request *request, struct preprocessing *recipe,
                               ebb_error *error)
{
    const struct model_tensor *input = request->model->inputs.items[0];
    const int64_t *dims = input->shape.dims;
    struct picture *picture = &recipe->picture;
    int rank = input->shape.rank;
    if (rank == 2 && !recipe->is_inherited)
        follow_flat_input(dims[1], picture);
    recipe->is_channels_last = rank == 4 && !counts_channels(dims[1]) && counts_channels(dims[3]);
    if (rank == 3 || rank == 4) {
        int64_t channels = rank == 3 ? 1 : dims[recipe->is_channels_last ? 3 : 1];
        if (channels != OPEN_DIM)
            picture->channels = (int)MIN(channels, MAX_SIDE);
        int axis = rank == 3 || recipe->is_channels_last ? 1 : 2;
        picture->height = choose_side(input, axis, recipe->is_inherited ? picture->height : 0);
        picture->width = choose_side(input, axis + 1, recipe->is_inherited ? picture->width : 0);
    }
    if (rank < 2 || rank > 4 || !takes_pixels(input) || !counts_channels(picture->channels) ||
        MIN(picture->width, picture->height) < 1 || MAX(picture->width, picture->height) > MAX_SIDE)
        return fail(error, EBB_INVALID,
                    "%s holds photos, and the model's input '%s' is %s %s. Photos feed floats or "
                    "uint8 of 1 "
                    "or 3 channels, and up to %d pixels a side",
                    request->path, input->name, dtype_name(input->dtype),
                    format_shape(&input->shape).text, MAX_SIDE);
    return EBB_OK;
}

static ebb_status check_size(const struct source_request *request,
                             const struct preprocessing *recipe, ebb_error *error)
{
    const struct model_tensor *input = request->model->inputs.items[0];
    int axis = input->shape.rank == 3 || recipe->is_channels_last ? 1 : 2;
    int64_t height = input->shape.dims[axis], width = input->shape.dims[axis + 1];
    if (input->shape.rank == 2 || ((height == OPEN_DIM || height == recipe->picture.height) &&
                                   (width == OPEN_DIM || width == recipe->picture.width)))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "--image-size %s: the model's input '%s' is fixed at %s. Leave the flag out, or "
                "export the model with that size, or with its height and width open",
                request->options->image_size, input->name, format_shape(&input->shape).text);
}

static ebb_status choose_normalization(const struct source_request *request,
                                       struct preprocessing *recipe, ebb_error *error)
{
    const struct model *model = request->model;
    const char *text = request->options->normalize;
    int channels = recipe->picture.channels;
    if (!text) {
        recipe->habit = model && !request->options->ignores_metadata_hints
                            ? model_pixel_habit(model, channels, recipe->is_channels_last)
                            : (struct pixel_habit){channels == 3 ? "imagenet" : "none"};
        text = recipe->habit.normalize;
    }
    TRY(parse_normalization(text, channels, recipe->mean, recipe->deviation, &recipe->is_bgr,
                            error));
    for (int i = 0; model && model->inputs.items[0]->dtype == DTYPE_U8 && i < channels; i++)
        if (recipe->mean[i] != 0 || fabs(recipe->deviation[i] * UINT8_MAX - 1) > 1e-3)
            return fail(error, EBB_INVALID,
                        "--normalize %s: %s takes uint8, so its pixels are bytes or bgr:bytes",
                        text, model->source);
    return EBB_OK;
}

/* A detector takes values from 0 to 1, or bytes: what its backbone expects is done inside it. */
static void start_for_detector(const struct model *model, struct preprocessing *recipe)
{
    struct picture *picture = &recipe->picture;
    if (recipe->is_inherited && picture->fit == FIT_LETTERBOX)
        return;
    bool takes_bytes = strcmp(model_pixel_habit(model, 3, false).normalize, "bytes") == 0;
    double unit = takes_bytes ? 1.0 / UINT8_MAX : 1;
    *recipe = (struct preprocessing){{DETECTOR_SIDE, DETECTOR_SIDE, 3, FIT_LETTERBOX},
                                     .deviation = {unit, unit, unit},
                                     .is_inherited = true};
    const char *text = model_metadata(model, SIZE_KEY);
    json_t *size = text ? json_loads(text, 0, NULL) : NULL;
    json_unpack(size, "[ii]", &picture->height, &picture->width);
    json_decref(size);
}

static ebb_status choose_for_detector(const struct source_request *request,
                                      struct preprocessing *recipe, ebb_error *error)
{
    struct picture *picture = &recipe->picture;
    const char *image_size = request->options->image_size;
    start_for_detector(request->model, recipe);
    TRY(follow_input(request, recipe, error));
    if (request->model->inputs.items[0]->shape.rank != 4 || recipe->is_channels_last)
        return fail(error, EBB_INVALID, "%s: a detector takes its photos with their channels first",
                    request->model->source);
    if (!image_size)
        return EBB_OK;
    TRY(parse_image_size(image_size, &picture->width, &picture->height, error));
    if (picture->width % DETECTOR_GRAIN || picture->height % DETECTOR_GRAIN)
        return fail(error, EBB_INVALID, "--image-size %s: a detector's sides are multiples of %d",
                    image_size, DETECTOR_GRAIN);
    return check_size(request, recipe, error);
}

ebb_status preprocessing_choose(const struct source_request *request, bool has_masks,
                                struct preprocessing *recipe, ebb_error *error)
{
    const struct ebb_data_options *options = request->options;
    *recipe = (struct preprocessing){.picture = {DEFAULT_SIDE, DEFAULT_SIDE, 3, FIT_CROP}};
    if (request->model) {
        TRY(read_metadata(request->model, recipe, error));
        if (model_is_detector(request->model))
            return choose_for_detector(request, recipe, error);
        int saved_channels = recipe->picture.channels;
        TRY(follow_input(request, recipe, error));
        recipe->is_inherited &= saved_channels == recipe->picture.channels;
    }
    if (has_masks || options->stretches) {
        recipe->picture.fit = FIT_STRETCH;
        recipe->picture.crop_pct = 0;
    }
    if (options->image_size)
        TRY(parse_image_size(options->image_size, &recipe->picture.width, &recipe->picture.height,
                             error));
    if (options->image_size && request->model)
        TRY(check_size(request, recipe, error));
    return recipe->is_inherited && !options->normalize
               ? EBB_OK
               : choose_normalization(request, recipe, error);
}

static json_t *list_numbers(const double *numbers, int channels)
{
    return json_pack(channels == 1 ? "[f]" : "[fff]", numbers[0], numbers[1], numbers[2]);
}

ebb_status preprocessing_remember(const struct source_request *request,
                                  const struct preprocessing *recipe, struct catalog *catalog,
                                  ebb_error *error)
{
    const struct picture *picture = &recipe->picture;
    enum dtype type = request->model->inputs.items[0]->dtype;
    const struct pixel_habit *habit = &recipe->habit;
    if (habit->normalize)
        source_notify(request,
                      "photos become %d x %d, with --normalize %s%s%s. If the model was trained "
                      "otherwise, give that flag",
                      picture->width, picture->height, habit->normalize,
                      habit->evidence ? ", since " : "", habit->evidence ? habit->evidence : "");
    if (picture->fit == FIT_LETTERBOX && model_metadata(request->model, SIZE_KEY)) {
        char size[32];
        snprintf(size, sizeof size, "[%d, %d]", picture->height, picture->width);
        TRY(catalog_remember(catalog, SIZE_KEY, size, error));
    }
    json_t *object =
        json_pack("{s:i,s:i,s:i,s:s,s:o,s:o,s:b,s:o*,s:o*,s:s*,s:s*,s:s*,s:s*}", "width",
                  picture->width, "height", picture->height, "channels", picture->channels, "fit",
                  fit_names[picture->fit], "mean", list_numbers(recipe->mean, picture->channels),
                  "std", list_numbers(recipe->deviation, picture->channels), "binary_masks",
                  recipe->has_binary_masks, "class_255", recipe->has_class_255 ? json_true() : NULL,
                  "crop_pct", picture->crop_pct ? json_real(picture->crop_pct) : NULL,
                  "interpolation", picture->is_bicubic ? "bicubic" : NULL, CHANNEL_ORDER_KEY,
                  recipe->is_bgr ? CHANNEL_ORDER_BGR : NULL, "layout",
                  recipe->is_channels_last ? "NHWC" : NULL, "dtype",
                  type == DTYPE_F32 ? NULL : dtype_name(type));
    char *text = json_dumps(object, JSON_REAL_PRECISION(9));
    json_decref(object);
    ebb_status status =
        text ? catalog_remember(catalog, PREPROCESSING_KEY, text, error) : fail_memory(error);
    free(text);
    return status;
}
