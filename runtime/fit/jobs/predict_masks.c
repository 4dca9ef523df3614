/* `ebbtrain predict --out DIR/` for a model with a class at each pixel: a PNG for each photo. */
#include "data/images/write.h"
#include "model/handle.h"
#include "model/preprocessing.h"
#include "model/step/step.h"
#include "runtime/fit/jobs/gallery.h"
#include "runtime/fit/jobs/predict.h"
#include "runtime/fit/setup/room.h"

#include <math.h>
#include <string.h>

/* The output is [samples, classes, pixels] or [samples, pixels, classes], and arrives in pieces. */
struct masker {
    struct setup *setup;
    struct gallery gallery;
    struct class_map map; /* of one sample */
    uint64_t channels, pixels;
    bool is_channels_last;
    float threshold; /* above which a lone channel means class 1 */
    float *best;     /* for each pixel of the batch, the highest score so far, and its class */
    uint16_t *labels;
};

static ebb_status take_scores(void *context, uint64_t first, size_t count, const float *scores,
                              ebb_error *error)
{
    (void)error;
    const struct masker *masker = context;
    uint64_t channels = masker->channels, pixels = masker->pixels;
    for (uint64_t i = first; i < first + count; i++) {
        float score = scores[i - first];
        uint64_t pixel =
            masker->is_channels_last ? i / channels : i / pixels / channels * pixels + i % pixels;
        uint16_t label = (uint16_t)((masker->is_channels_last ? i : i / pixels) % channels);
        if (channels == 1)
            label = score > masker->threshold;
        if (score > masker->best[pixel] ||
            (score == masker->best[pixel] && label < masker->labels[pixel])) {
            masker->best[pixel] = score;
            masker->labels[pixel] = label;
        }
    }
    return EBB_OK;
}

static ebb_status write_mask(const struct masker *masker, uint64_t position, size_t sample,
                             ebb_error *error)
{
    const struct setup *setup = masker->setup;
    const char *photo = ebb_data_sample_name(setup->data, position);
    uint32_t width, height;
    TRY(image_size(photo, &width, &height, error));
    struct class_map map = masker->map;
    map.labels = masker->labels + sample * masker->pixels;
    struct output file;
    ebb_status status = gallery_begin(&masker->gallery, position, &file, error);
    if (status == EBB_OK)
        status = image_write_mask(file.stream, &map, width, height, error);
    if (status == EBB_OK)
        status = output_commit_lazily(&file, error);
    output_close(&file);
    TRY(status);
    struct gallery_path path = gallery_path(&masker->gallery, position);
    const struct json_member members[] = {
        {"event", json_string("prediction")},
        {"sample", json_count(position)},
        {"file", json_text(photo)},
        {"mask", json_text(path.text)},
    };
    return tell_result(setup->listener, json_with(json_object(), members, COUNT_OF(members)), error,
                       "%s: %s", photo, path.text);
}

/*
 * The batch's masks lie outside the arena, so they are made before the trainer is. The command's
 * budget then counts them as held, and a program's is lowered by them.
 */
static ebb_status make_planes(struct masker *masker, ebb_error *error)
{
    struct setup *setup = masker->setup;
    struct step_interface interface;
    TRY(step_describe(&setup->model->model, EBB_LOSS_MSE, &interface, error));
    const struct shape *shape = &interface.output;
    if (shape->rank < 2 || shape->rank > 3 || shape->dims[1] < 2)
        return fail(error, EBB_INVALID,
                    "--out %s is a folder, for masks or for boxes, and the model's output is %s "
                    "for each photo. Give --out FILE.npy",
                    setup->arguments->out, format_shape(shape).text);
    int64_t fewest_channels = shape->rank == 2 ? 1 : MIN(shape->dims[0], shape->dims[2]);
    uint64_t batch = setup->options.batch ? setup->options.batch : setup_default_batch(setup);
    uint64_t pixels = batch * (uint64_t)(shape_elements(shape) / fewest_channels);
    uint64_t bytes = pixels * (sizeof *masker->best + sizeof *masker->labels);
    if (bytes > setup_room_bytes(setup, 0))
        return fail(error, EBB_NO_PLAN, "the masks of a batch take %s: raise --budget",
                    format_bytes(bytes).text);
    masker->best = malloc(bytes);
    if (!masker->best)
        return fail_memory(error);
    masker->labels = (uint16_t *)(masker->best + pixels);
    memset(masker->best, 0xff, bytes);
    if (!setup->options.budget_includes_host && setup->options.budget_bytes)
        setup->options.budget_bytes -= bytes;
    return EBB_OK;
}

/* A folder whose masks are 0 and 255 takes 255 for class 1, and other masks would undo that. */
static bool learned_from_black_and_white(const ebb_model *model)
{
    const char *text = ebb_model_metadata(model, PREPROCESSING_KEY);
    json_t *recipe = text ? json_loads(text, 0, NULL) : NULL;
    bool has_learned = json_is_true(json_object_get(recipe, "binary_masks"));
    json_decref(recipe);
    return has_learned;
}

/* Whether those two sides have the proportions of the model's input. */
static bool is_shaped_like_input(const struct model *model, const int64_t *sides)
{
    const struct model_tensor *input = model->inputs.items[0];
    int64_t second = model_dim_or_default(input, 1);
    int height_axis = input->shape.rank == 4 && (second == 1 || second == 3) ? 2 : 1;
    return sides[0] * model_dim_or_default(input, height_axis + 1) ==
           sides[1] * model_dim_or_default(input, height_axis);
}

/* Without a softmax, the graph does not tell which axis has the classes. The shape mostly does. */
static bool has_channels_last(const struct setup *setup)
{
    const int64_t *dims = setup->forecast.output_dims;
    if (setup->forecast.output_rank == 2 || dims[2] == 1)
        return true;
    bool may_be_last = is_shaped_like_input(&setup->model->model, dims);
    return may_be_last != is_shaped_like_input(&setup->model->model, dims + 1)
               ? may_be_last
               : setup->forecast.class_axis == 2;
}

static ebb_status read_layout(struct masker *masker, ebb_error *error)
{
    const struct ebb_forecast *forecast = &masker->setup->forecast;
    const int64_t *dims = forecast->output_dims;
    masker->is_channels_last = has_channels_last(masker->setup);
    const int64_t *sides = dims + !masker->is_channels_last;
    masker->pixels = (uint64_t)(sides[0] * sides[1]);
    masker->channels = forecast->output_elements / masker->pixels;
    if (masker->channels >= UINT16_MAX)
        return fail(error, EBB_INVALID, "a mask holds fewer than 65,535 classes");
    masker->map =
        (struct class_map){(int)sides[1], (int)sides[0], NULL, (uint32_t)MAX(masker->channels, 2)};
    masker->map.is_black_and_white =
        masker->map.classes == 2 && learned_from_black_and_white(masker->setup->model);
    masker->threshold = forecast->output_kind == EBB_OUTPUT_LOGITS              ? 0
                        : forecast->output_kind == EBB_OUTPUT_LOG_PROBABILITIES ? logf(0.5f)
                                                                                : 0.5f;
    return EBB_OK;
}

static ebb_status mask_all(struct masker *masker, ebb_error *error)
{
    struct setup *setup = masker->setup;
    TRY(gallery_open(&masker->gallery, setup, ".png", error));
    TRY(make_planes(masker, error));
    TRY(setup_create_trainer(setup, error));
    TRY(read_layout(masker, error));
    uint64_t samples = setup_inference_samples(setup);
    for (uint64_t position = 0; position < samples; position += setup->forecast.batch) {
        struct ebb_batch batch = {.size = sizeof batch};
        TRY(ebb_data_batch(setup->data, 0, position, setup->forecast.batch, &batch, error));
        for (uint64_t pixel = 0; pixel < batch.samples * masker->pixels; pixel++) {
            masker->best[pixel] = -INFINITY;
            masker->labels[pixel] = 0;
        }
        TRY(ebb_predict_pieces(setup->trainer, &batch, take_scores, masker, error));
        for (size_t i = 0; i < batch.samples; i++)
            TRY(write_mask(masker, position + i, i, error));
    }
    return EBB_OK;
}

ebb_status predict_masks(struct setup *setup, ebb_error *error)
{
    struct masker masker = {setup};
    ebb_status status = mask_all(&masker, error);
    gallery_close(&masker.gallery);
    free(masker.best);
    return status;
}
