#include "runtime/fit/recipe/common.h"

#include "base/sizes.h"
#include "model/edit/depth.h"
#include "model/lower/lower.h"
#include "model/preprocessing.h"
#include "model/targets.h"
#include "options/settings.h"

#include <inttypes.h>
#include <math.h>

/* Classes are unequal once the largest is so many times the smallest. */
#define UNEQUAL_RATIO 1.5

/* Every epoch may save the best checkpoint, and an SD card should bear that within a day. */
#define MOST_CHECKPOINT_BYTES UINT64_C(3000000000)
#define CHECKPOINT_BYTES_A_WEIGHT 12

#define SGD_RATE_FACTOR 10

ebb_status brief_run(struct recipe *recipe, const struct recipe_facts *facts,
                     ebb_status (*make)(struct brief *brief, ebb_error *error), ebb_error *error)
{
    struct brief brief = {recipe, facts};
    ebb_status status = data_survey(recipe->given->data, facts->data_options, &brief.data, error);
    brief.trained_samples = brief.data.samples;
    if (status == EBB_INVALID)
        status = EBB_OK;
    else if (status == EBB_OK && brief.data.samples > 0)
        status = make(&brief, error);
    data_survey_free(&brief.data);
    return status;
}

bool model_is_fresh(const struct model *model)
{
    return model->origin == ORIGIN_BUILT;
}

/* ---- The head ---- */

/* Numbered classes that are fewer than the head's may be some of those that it has learned here. */
static bool fits_head(const struct brief *brief, int64_t width)
{
    const struct model *model = brief->facts->model;
    int64_t classes = (int64_t)brief->data.counts.count;
    if (brief->data.names == NAMES_OF_MODEL || brief->data.names == NAMES_OF_ANOTHER)
        return brief->data.names == NAMES_OF_MODEL;
    if (width == 0 || width == classes || (width == 1 && classes == 2))
        return true;
    bool is_foreign = model_is_fresh(model) || model->origin == ORIGIN_FOLDER ||
                      !model_metadata(model, PREPROCESSING_KEY);
    return brief->data.names == NAMES_ABSENT && width > classes &&
           (brief->facts->kind == EBB_DATA_TABLE || brief->facts->kind == EBB_DATA_ARRAYS ||
            !is_foreign);
}

bool choose_head(struct brief *brief)
{
    const struct arguments *given = brief->recipe->given;
    const struct model *model = brief->facts->model;
    struct head_weights head = model_head_weights(model);
    bool takes_classes = given->loss == EBB_LOSS_AUTO || given->loss == EBB_LOSS_CROSS_ENTROPY;
    bool has_classes = takes_classes && brief->data.counts.count > 1 &&
                       !output_is_loss(model, model_targets(model, EBB_LOSS_AUTO).outputs[0]);
    bool is_new = given->new_head;
    if (has_classes && head.weight && !given->keep_head &&
        (model->lacks_head || !fits_head(brief, head.width))) {
        recipe_switch_on(
            brief->recipe, "--new-head",
            model->lacks_head
                ? "the model has no classifier"
                : "the model's classes are not the data's; --keep-head keeps its last layer");
        is_new = true;
    }
    /* A single score takes bce, and a new head keeps it if the graph is built around it. */
    brief->has_classes =
        has_classes && (head.width > 1 || (head.width == 1 && brief->data.counts.count > 2) ||
                        (!head.width && output_width(model_main_output(model)) > 1 &&
                         brief->data.label_elements == 1));
    return head.weight && has_classes && (is_new || brief->data.names == NAMES_NEW);
}

/* ---- Validation ---- */

/* A series is cut by time, so a class that only comes late would be held back whole. */
static bool keeps_every_class(const struct brief *brief, const struct data_survey *trained)
{
    const class_counts *all = &brief->data.counts;
    for (size_t i = 0; brief->has_classes && brief->data.is_series && i < all->count; i++)
        if ((i < trained->counts.count ? trained->counts.items[i] : 0) < all->items[i] / 3)
            return false;
    return true;
}

/* Leaves `samples` at 0 if the part is of no use. */
static ebb_status count_part(const struct brief *brief, double from, double to, uint64_t *samples,
                             ebb_error *error)
{
    struct ebb_data_options options = *brief->facts->data_options;
    options.part_from = from;
    options.part_to = to;
    options.window = brief->recipe->arguments.window;
    options.stratifies = brief->has_classes && brief->data.label_elements == 1;
    struct data_survey part;
    ebb_status status = data_survey(brief->recipe->given->data, &options, &part, error);
    *samples = status == EBB_OK && (from > 0 || keeps_every_class(brief, &part)) ? part.samples : 0;
    data_survey_free(&part);
    return status == EBB_INVALID ? EBB_OK : status;
}

ebb_status choose_validation(struct brief *brief, double share, uint64_t least_samples,
                             ebb_error *error)
{
    struct recipe *recipe = brief->recipe;
    const char *given = recipe->given->val;
    brief->validates = given || brief->data.has_validation;
    bool is_open =
        !brief->validates && recipe_chooses_length(recipe) && brief->data.samples >= least_samples;
    if (!is_open && !(given && parse_share(given, &share)))
        return EBB_OK;
    uint64_t trained, held_back;
    TRY(count_part(brief, 0, 1 - share, &trained, error));
    TRY(count_part(brief, 1 - share, 1, &held_back, error));
    if (is_open && (!trained || !held_back))
        return EBB_OK;
    brief->validates = true;
    brief->trained_samples = trained ? trained : brief->data.samples;
    recipe_choose(recipe, "--val", "held back, to tell when to stop and which weights to keep",
                  "%g", share);
    if (brief->has_classes && brief->data.label_elements == 1 && !brief->data.is_series)
        recipe_switch_on(recipe, "--stratify", "every class is among those held back");
    return EBB_OK;
}

/* ---- Unequal classes ---- */

/* Weighing a mask's rare pixels up would swell their regions, so those only choose the best. */
void choose_class_weights(struct brief *brief)
{
    double least = INFINITY, most = 0;
    FOR_EACH (count, &brief->data.counts) {
        least = *count > 0 ? fmin(least, *count) : least;
        most = fmax(most, *count);
    }
    if (!brief->has_classes)
        return;
    if (most >= UNEQUAL_RATIO * least && brief->data.label_elements == 1)
        recipe_choose(brief->recipe, "--class-weights", "the classes are unequal", "balanced");
    if (brief->validates)
        recipe_choose(brief->recipe, "--best-by", "every class counts alike in choosing the best",
                      "balanced-error");
}

/* ---- Steps ---- */

/* A last batch of one or two would upset BatchNorm's statistics just before each validation. */
static uint64_t batch_without_scraps(uint64_t samples, uint64_t wanted)
{
    for (uint64_t batch = wanted; batch > wanted / 2 && samples > wanted; batch--)
        if (samples % batch == 0 || samples % batch >= batch / 2)
            return batch;
    return wanted;
}

static bool lowers_at(const struct model *model, uint64_t batch)
{
    struct graph graph = {0};
    struct lowered output;
    const struct lower_request request = {model, (int64_t)batch, .training = true};
    ebb_status status = lower_model(&request, &graph, &output, 1, &(ebb_error){0});
    bool lowers = status == EBB_OK && lowered_shape(&output).dims[0] == (int64_t)batch;
    graph_free(&graph);
    return lowers;
}

/*
 * A model that was exported for one sample at a time says nothing of how to train it. Steps of one
 * would see few samples, and class weights would cancel out of their loss.
 */
static int64_t batch_to_keep(struct brief *brief, uint64_t wanted)
{
    const struct arguments *given = brief->recipe->given;
    int64_t exported = model_exported_batch(brief->facts->model);
    if (brief->facts->kind == EBB_DATA_BOXES) /* a detector takes any */
        return OPEN_DIM;
    if (exported != 1 || given->batch)
        return exported;
    if (lowers_at(brief->facts->model, wanted))
        return OPEN_DIM;
    recipe_choose(brief->recipe, "--accumulate", "the model takes one sample at a time", "%" PRIu64,
                  wanted);
    return exported;
}

uint64_t choose_batch(struct brief *brief, uint64_t wanted)
{
    const struct arguments *given = brief->recipe->given;
    int64_t exported = batch_to_keep(brief, wanted);
    uint64_t batch = given->batch ? given->batch : exported > 0 ? (uint64_t)exported : 0;
    if (!batch) {
        batch = batch_without_scraps(brief->trained_samples, wanted);
        /* A saved plan brings its own, which is this one if the same flags made it. */
        if (!given->plan)
            recipe_choose(brief->recipe, "--batch", "it leaves no tiny batch at an epoch's end",
                          "%" PRIu64, batch);
    }
    return (brief->trained_samples - 1) / (batch * brief->recipe->arguments.accumulate) + 1;
}

void choose_rate(struct brief *brief, const char *flag, double adam_rate, const char *why)
{
    enum ebb_optimizer optimizer = flags_optimizer(brief->recipe->given);
    /* Adafactor's own default is relative to each weight, and so suits every layer. */
    if (optimizer != EBB_ADAFACTOR)
        recipe_choose(brief->recipe, flag, why, "%.2g",
                      optimizer == EBB_SGD ? SGD_RATE_FACTOR * adam_rate : adam_rate);
}

uint64_t epochs_for(uint64_t steps, uint64_t epoch_steps, uint64_t least, uint64_t most)
{
    return MAX(least, MIN(most, (steps + epoch_steps / 2) / epoch_steps));
}

uint64_t affordable_epochs(uint64_t weights, uint64_t most)
{
    return MIN(most, MOST_CHECKPOINT_BYTES / MAX(CHECKPOINT_BYTES_A_WEIGHT * weights, 1));
}

void choose_length(struct brief *brief, uint64_t epochs, uint64_t patience)
{
    struct recipe *recipe = brief->recipe;
    recipe_choose(recipe, "--lr-schedule", "the weights settle as the rate falls", "cosine");
    recipe_choose(recipe, "--warmup", "the rate rises over that share of the steps", "0.1");
    if (!recipe_chooses_length(recipe))
        return;
    recipe_choose(recipe, "--epochs", "by the number of samples", "%" PRIu64, epochs);
    if (brief->validates)
        recipe_choose(recipe, "--patience",
                      "epochs without a better score, before it keeps the best", "%" PRIu64,
                      patience);
}
