/*
 * `ebbtrain predict`: the model's first output for each sample, streamed into an .npy file; or,
 * without --out, the likeliest class or the value of each. Boxes and masks have files of their own.
 */
#include "runtime/fit/jobs/predict.h"

#include "base/system.h"
#include "data/binding/data.h"
#include "data/sentences/texts.h"
#include "model/detection/detector.h"
#include "model/handle.h"
#include "runtime/fit/jobs/gallery.h"
#include "runtime/fit/jobs/jobs.h"
#include "runtime/fit/jobs/npy_writer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define MOST_SHOWN_TEXT_BYTES 200

/* The best of one sample's scores so far. The scores arrive in any order. */
struct verdict {
    uint64_t seen, label;
    double best, sum;
    double exponentials; /* the sum of exp(score - best) */
};

struct destination {
    const struct setup *setup;
    uint64_t position; /* of the batch */
    struct npy_writer writer;
    struct verdict *verdicts; /* of the batch, if there is no file */
    uint64_t text_offset;     /* of the next sentence to be told */
};

static ebb_status check_path(const struct arguments *arguments, ebb_error *error)
{
    const char *path = arguments->out;
    if (gallery_is_wanted(arguments))
        return EBB_OK;
    if (path && !has_suffix(path, ".npy"))
        return fail(
            error, EBB_INVALID,
            "--out %s: predictions go to a file named *.npy, and masks or drawn boxes to a folder",
            path);
    return check_own_file(arguments, "--out", path, error);
}

/* ---- Classes ---- */

static ebb_status fail_needs_file(ebb_error *error)
{
    return fail(
        error, EBB_INVALID,
        "predict needs --out FILE.npy. Without it, it prints the class of each photo, or of "
        "any sample if the model names its classes or learned them from a table");
}

/* A table has one label a sample, so several outputs are the scores of its classes. */
static bool has_label_column(const ebb_model *model)
{
    json_t *recipe = json_loads(ebb_model_metadata(model, EBB_TABLE_KEY), 0, NULL);
    bool has_label = json_is_string(json_object_get(recipe, "label")) &&
                     !json_is_true(json_object_get(recipe, "targets_input"));
    json_decref(recipe);
    return has_label;
}

static bool gives_one_score_a_class(const struct ebb_forecast *forecast)
{
    int long_axes = 0;
    for (int axis = 0; axis < forecast->output_rank; axis++)
        long_axes += forecast->output_dims[axis] > 1;
    return long_axes <= 1;
}

static void judge_piece(const struct destination *destination, uint64_t first, size_t count,
                        const float *elements)
{
    uint64_t classes = destination->setup->forecast.output_elements;
    for (size_t i = 0; i < count; i++) {
        struct verdict *verdict = &destination->verdicts[(first + i) / classes];
        uint64_t label = (first + i) % classes;
        double score = elements[i];
        if (!verdict->seen++)
            *verdict = (struct verdict){1, label, score};
        if (score > verdict->best || (score == verdict->best && label < verdict->label)) {
            verdict->exponentials *= exp(verdict->best - score);
            verdict->best = score;
            verdict->label = label;
        }
        verdict->exponentials += exp(score - verdict->best);
        verdict->sum += score;
    }
}

/* The probability of the best score's class. */
static double best_probability(const struct verdict *verdict, enum ebb_output_kind kind)
{
    switch (kind) {
    case EBB_OUTPUT_DISTRIBUTION:
        return verdict->best / verdict->sum;
    case EBB_OUTPUT_PROBABILITIES:
        return verdict->best;
    case EBB_OUTPUT_LOG_PROBABILITIES:
        return exp(verdict->best);
    default:
        return 1 / (verdict->seen == 1 ? 1 + exp(-verdict->best) : verdict->exponentials);
    }
}

/*
 * Returns the probability of the predicted class. If there is only one score, it is that of class 1
 * against class 0.
 */
static double settle(struct verdict *verdict, enum ebb_output_kind kind)
{
    double probability = best_probability(verdict, kind);
    if (verdict->seen > 1)
        return probability;
    verdict->label = probability > 0.5;
    return verdict->label ? probability : 1 - probability;
}

static struct kept_text as_one_line(const char *text)
{
    struct kept_text line =
        text_shortened((struct text){text, strlen(text)}, MOST_SHOWN_TEXT_BYTES);
    for (char *c = line.bytes; (c = strpbrk(c, "\t\r\n"));)
        *c = ' ';
    return line;
}

/* Samples are told in their order. */
static ebb_status tell_verdict(struct destination *destination, uint64_t sample,
                               struct verdict *verdict, ebb_error *error)
{
    const struct setup *setup = destination->setup;
    const struct array *texts = &setup->data->catalog.sample_texts;
    struct kept_text text = {""};
    if (texts->read)
        TRY(texts_read(texts, &destination->text_offset, &text, error));
    double probability = settle(verdict, setup->forecast.output_kind);
    const char *file = ebb_data_sample_name(setup->data, sample);
    const char *name = ebb_data_class_name(setup->data, verdict->label);
    const struct json_member members[] = {
        {"event", json_string("prediction")},
        {"sample", json_count(sample)},
        {"file", file ? json_text(file) : json_null()},
        {"text", texts->read ? json_text(text.bytes) : json_null()},
        {"label", json_count(verdict->label)},
        {"class", name ? json_text(name) : json_null()},
        {"probability", json_number(probability)},
    };
    char sample_text[32], class_text[32];
    snprintf(sample_text, sizeof sample_text, "sample %" PRIu64, sample);
    snprintf(class_text, sizeof class_text, "class %" PRIu64, verdict->label);
    struct kept_text line = as_one_line(text.bytes);
    const char *subject = file ? file : *line.bytes ? line.bytes : sample_text;
    return tell_result(setup->listener, json_with(json_object(), members, COUNT_OF(members)), error,
                       "%s: %s (%.1f%%)", subject, name ? name : class_text, 100 * probability);
}

static bool has_classes(const struct setup *setup)
{
    return ebb_data_class_name(setup->data, 0) || ebb_data_sample_name(setup->data, 0) ||
           has_label_column(setup->model) || setup->data_info.kind == EBB_DATA_SENTENCES;
}

static bool can_judge(const struct setup *setup)
{
    const struct ebb_forecast *forecast = &setup->forecast;
    return has_classes(setup) && gives_one_score_a_class(forecast) &&
           (forecast->output_kind != EBB_OUTPUT_DISTRIBUTION || forecast->class_axis >= 0) &&
           (forecast->output_elements > 1 || ebb_data_class_name(setup->data, 1));
}

/* ---- A regression's values ---- */

/* A program gets them as the output, which needs no line for each. */
static bool tells_values(const struct setup *setup)
{
    return !setup->arguments->is_of_library && setup->forecast.output_elements == 1 &&
           !can_judge(setup) && has_label_column(setup->model);
}

static ebb_status tell_value(const struct setup *setup, uint64_t sample, double value,
                             ebb_error *error)
{
    const struct json_member members[] = {
        {"event", json_string("prediction")},
        {"sample", json_count(sample)},
        {"value", json_number(value)},
    };
    return tell_result(setup->listener, json_with(json_object(), members, COUNT_OF(members)), error,
                       "sample %" PRIu64 ": %.7g", sample, value);
}

/* ---- Either ---- */

static ebb_status take_piece(void *context, uint64_t first, size_t count, const float *elements,
                             ebb_error *error)
{
    struct destination *destination = context;
    const struct setup *setup = destination->setup;
    if (destination->verdicts)
        judge_piece(destination, first, count, elements);
    first += destination->position * setup->forecast.output_elements;
    if (setup->arguments->out)
        return npy_writer_put(&destination->writer, first, count, elements, error);
    struct ebb_event event = event_of(EBB_EVENT_OUTPUT);
    event.first = first;
    event.done = first + count;
    event.total = setup_inference_samples(setup) * setup->forecast.output_elements;
    event.values = elements;
    struct ebb_tensor_info output = {.size = sizeof output};
    ebb_trainer_output(setup->trainer, &output);
    event.output = &output;
    tell(setup->listener, &event);
    return EBB_OK;
}

static ebb_status open_destination(struct destination *destination, uint64_t samples,
                                   ebb_error *error)
{
    const struct setup *setup = destination->setup;
    const struct ebb_forecast *forecast = &setup->forecast;
    if (setup->arguments->out)
        return npy_writer_open(&destination->writer, setup->arguments->out, samples,
                               forecast->output_rank, forecast->output_dims, error);
    if (!can_judge(setup) && !tells_values(setup))
        return setup->arguments->is_of_library
                   ? EBB_OK
                   : fail(error, EBB_INVALID,
                          "predict needs --out FILE.npy, since the model's output is not one score "
                          "for each class. For masks, give --out DIR/");
    destination->verdicts = calloc(forecast->batch, sizeof *destination->verdicts);
    return destination->verdicts ? EBB_OK : fail_memory(error);
}

static ebb_status predict_all(struct destination *destination, uint64_t samples, ebb_error *error)
{
    const struct setup *setup = destination->setup;
    const struct ebb_forecast *forecast = &setup->forecast;
    TRY(open_destination(destination, samples, error));
    struct verdict *verdicts = destination->verdicts;
    bool has_values = tells_values(setup);
    struct ebb_event progress =
        setup_start_progress(setup, "predicting", 0, setup_batches(setup, samples));
    for (uint64_t position = 0; position < samples; position += forecast->batch) {
        struct ebb_batch batch = {.size = sizeof batch};
        TRY(ebb_data_batch(setup->data, 0, position, forecast->batch, &batch, error));
        destination->position = position;
        TRY(ebb_predict_pieces(setup->trainer, &batch, take_piece, destination, error));
        for (size_t i = 0; verdicts && i < batch.samples; i++) {
            TRY(has_values ? tell_value(setup, position + i, verdicts[i].best, error)
                           : tell_verdict(destination, position + i, &verdicts[i], error));
            verdicts[i].seen = 0;
        }
        if (!verdicts)
            setup_advance(setup, &progress, NULL);
    }
    return setup->arguments->out ? output_commit(&destination->writer.output, error) : EBB_OK;
}

/* Planning and measuring a whole batch would take far longer than one photo or sentence does. */
static void limit_batch(struct setup *setup, uint64_t samples)
{
    struct ebb_tensor_info input = {.size = sizeof input};
    bool is_open = ebb_model_input(setup->model, 0, &input) && input.rank > 0 && input.dims[0] < 0;
    if (is_open && !setup->options.batch && !setup_is_synthetic(setup) &&
        samples < setup_default_batch(setup))
        setup->options.batch = samples;
}

static ebb_status predict_outputs(struct setup *setup, ebb_error *error)
{
    if (!setup->arguments->out && !has_classes(setup) && !setup->arguments->is_of_library)
        return fail_needs_file(error);
    TRY(setup_create_trainer(setup, error));
    struct destination destination = {setup};
    ebb_status status = predict_all(&destination, setup_inference_samples(setup), error);
    output_close(&destination.writer.output);
    free(destination.verdicts);
    return status;
}

static ebb_status predict_by_kind(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    bool has_gallery = gallery_is_wanted(arguments);
    bool finds_boxes = model_is_detector(&setup->model->model) &&
                       (has_gallery || !arguments->out) && ebb_data_sample_name(setup->data, 0);
    if (!finds_boxes && (arguments->min_score >= 0 || arguments->max_overlap >= 0))
        return fail(error, EBB_INVALID,
                    "--min-score and --max-overlap are for the boxes that a detector finds in "
                    "photos, and not for an output as it is");
    /* One photo is work enough for every core, and its result comes at once. */
    limit_batch(setup, finds_boxes || has_gallery ? 1 : setup->data_info.samples);
    return (finds_boxes   ? predict_boxes
            : has_gallery ? predict_masks
                          : predict_outputs)(setup, error);
}

ebb_status predict_run(struct setup *setup, ebb_error *error)
{
    const char *out = setup->arguments->out;
    TRY(check_path(setup->arguments, error));
    setup->options.inference_only = true;
    TRY(setup_open_model(setup, error));
    TRY(setup_open_data(setup, DATA_TO_PREDICT, error));
    TRY(predict_by_kind(setup, error));

    uint64_t samples = setup_inference_samples(setup);
    if (out)
        tell_line(setup->listener, EBB_EVENT_INFO, "Wrote %" PRIu64 " prediction%s to %s", samples,
                  plural(samples), out);
    const struct json_member members[] = {
        {"event", json_string("done")},
        {"samples", json_count(samples)},
        {"out", json_text(out)},
        {"peak_rss_bytes", json_count(process_peak_rss_bytes())},
    };
    return tell_done(setup->listener, json_with(json_object(), members, COUNT_OF(members)), error);
}
