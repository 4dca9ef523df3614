#include "runtime/fit/setup/setup.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "base/system.h"
#include "io/accounts.h"
#include "model/detection/detector.h"
#include "model/edit/depth.h"
#include "model/edit/output_scale.h"
#include "model/handle.h"
#include "options/lists.h"
#include "options/settings.h"
#include "runtime/fit/jobs/gallery.h"
#include "runtime/fit/recipe/recipe.h"
#include "runtime/fit/setup/classes.h"
#include "runtime/fit/setup/front.h"
#include "runtime/fit/setup/hub.h"
#include "runtime/fit/setup/refusal.h"
#include "runtime/text/text.h"
#include "runtime/train/typical.h"

#include <string.h>

/* ---- Options ---- */

static void pass_on_notice(void *listener, const char *message)
{
    tell_note(listener, "%s", message);
}

void setup_start(struct setup *setup, const struct arguments *arguments, struct listener *listener)
{
    *setup = (struct setup){arguments, listener, ebb_default_options()};
    setup->start = (struct setup_start){clock_seconds(), tally_thread_bytes(), tally_kept_bytes(),
                                        local_date()};
    flags_fill_options(arguments, &setup->options);
    setup->options.scores_classes = true;
    setup->options.notify = pass_on_notice;
    setup->options.notify_context = listener;
}

void setup_destroy_trainer(struct setup *setup)
{
    if (setup->trainer)
        stop_set_trainer(setup->listener->stop, NULL);
    setup->earlier_front_runs = setup_front_runs(setup);
    ebb_trainer_destroy(setup->trainer);
    setup->trainer = NULL;
}

void setup_close(struct setup *setup)
{
    setup_destroy_trainer(setup);
    free(setup->held_body);
    free(setup->front_path);
    setup->options.front_cache_path = NULL;
    free(setup->class_counts);
    free(setup->class_weights);
    setup->options.class_weight_count = 0;
    ebb_data_close(setup->plain_data);
    ebb_data_close(setup->test);
    ebb_data_close(setup->validation);
    ebb_data_close(setup->data);
    ebb_model_close(setup->model);
    free(setup->model_path);
    if (tally_untaken_bytes() > 0)
        accounts_settle(&setup->options);
    setup->arguments = setup_given(setup);
    recipe_destroy(setup->recipe);
    setup_forget_names(setup);
}

const struct arguments *setup_given(const struct setup *setup)
{
    return setup->recipe ? setup->recipe->given : setup->arguments;
}

uint64_t setup_written_bytes(const struct setup *setup)
{
    return tally_thread_bytes() - setup->start.written_bytes;
}

/* ---- The model ---- */

static bool splits_data(const struct setup *setup)
{
    return setup->arguments->val && parse_share(setup->arguments->val, &(double){0});
}

static struct ebb_data_options data_options(const struct setup *setup)
{
    static const char decimal_marks[] = {[DECIMAL_POINT] = '.', [DECIMAL_COMMA] = ','};
    /* Every board of a cluster has the same data, so only rank 0 gives notes about it. */
    bool follows = setup->options.cluster && ebb_cluster_rank(setup->options.cluster) != 0;
    return (struct ebb_data_options){
        .size = sizeof(struct ebb_data_options),
        .loss = setup->options.loss,
        .no_shuffle = setup->arguments->no_shuffle,
        .seed = setup->arguments->seed,
        .scratch_dir = setup->arguments->page_dir,
        .budget_bytes = setup->options.budget_bytes,
        .budget_includes_host = setup->arguments->budget_includes_host,
        .cache_dir = setup->arguments->cache_dir,
        .notify = follows ? NULL : pass_on_notice,
        .notify_context = setup->listener,
        .image_size = setup->arguments->image_size,
        .normalize = setup->arguments->normalize,
        .targets_input = setup->arguments->target == TARGET_INPUT,
        .label_column = setup->arguments->label,
        .columns = setup->arguments->columns,
        .time_column = setup->arguments->time_column,
        .window = setup->arguments->window,
        .stride = setup->arguments->stride,
        .decimal_mark = decimal_marks[setup->arguments->decimal],
        .fills_missing = setup->arguments->fill_missing,
        .no_standardize = setup->arguments->no_standardize,
        .tokenizer = setup->arguments->tokenizer,
        .text_keys = setup->arguments->text_keys,
        .text = setup->arguments->text,
        .arrays = setup->arguments->arrays.items,
        .array_count = setup->arguments->arrays.count,
        .sequence_length = setup->arguments->sequence_length,
        .splits_by_position = setup->is_of_version_1,
        .ignores_metadata_hints = setup->is_of_version_1,
        .stratifies = setup->arguments->stratify,
        .trains_prompts = setup->arguments->loss_on == LOSS_ON_ALL,
        .date = setup->start.date,
        .splits_whole_chats = setup->start.splits_whole_chats,
        .validation_path = splits_data(setup) ? NULL : setup->arguments->val,
    };
}

static ebb_status open_source(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct ebb_data_options options = data_options(setup);
    TRY(ebb_model_open_for_data(arguments->model, arguments->data, &options, &setup->model, error));
    setup->model_path = setup_lasting_path(setup, arguments->model);
    TRY(model_keep_hub_name(&setup->model->model, setup_model_name(setup), error));
    for (size_t i = 0; ebb_model_data_file(setup->model, i); i++)
        TRY(check_model_file(arguments, ebb_model_data_file(setup->model, i), error));
    if (setup->is_of_version_1)
        TRY(ebb_model_apply_earlier_roles(setup->model, error));
    return arguments->adapter ? ebb_model_load_adapter(setup->model, arguments->adapter, error)
                              : EBB_OK;
}

/* A model that takes its sizes from the data is opened again if the recipe has chosen a window. */
static ebb_status follow_recipe(struct setup *setup, ebb_error *error)
{
    struct ebb_data_options options = data_options(setup);
    if (!setup->recipe->is_settled)
        TRY(recipe_make(setup->recipe, setup->model, &options, error));
    flags_fill_options(setup->arguments, &setup->options);
    if (setup->arguments->window == options.window)
        return EBB_OK;
    ebb_model_close(setup->model);
    free(setup->model_path);
    setup->model = NULL;
    setup->model_path = NULL;
    return open_source(setup, error);
}

static ebb_status scale_output(struct setup *setup, ebb_error *error)
{
    double means[MOST_LABEL_SCALES], deviations[MOST_LABEL_SCALES];
    size_t count;
    TRY(parse_label_scale(setup->arguments->label_scale, means, deviations, MOST_LABEL_SCALES,
                          &count, error));
    return count ? ebb_model_scale_output(setup->model, means, deviations, count, error) : EBB_OK;
}

/* A run that is exported has no data, and tells by its loss. */
static bool has_boxes(const struct setup *setup, const struct ebb_data_options *options)
{
    const char *path = setup->arguments->data;
    return setup->options.loss == EBB_LOSS_DETECTION ||
           (path && ebb_data_kind_of(path, options, setup->model) == EBB_DATA_BOXES);
}

/*
 * A model without a classifier gets one to train, and again when that run is exported. So does one
 * that is to find boxes and is no detector yet.
 */
static ebb_status give_head(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct model *model = &setup->model->model;
    struct ebb_data_options options = data_options(setup);
    options.counting_for = setup->model;
    if (!arguments->data && setup->options.loss == EBB_LOSS_AUTO && model_is_detector(model))
        setup->options.loss = EBB_LOSS_DETECTION;
    bool finds_boxes = has_boxes(setup, &options);
    if (finds_boxes)
        TRY(model_refuse_other_detector(model, error));
    bool lacks_head = finds_boxes ? !model_is_detector(model) : model->lacks_head;
    bool will_train = !setup->options.inference_only && !setup_is_synthetic(setup);
    TRY(model_resize_detector(model, arguments->image_size, error));
    if (!arguments->new_head && !(lacks_head && (will_train || setup->head_classes)))
        return EBB_OK;
    if (setup->head_classes == 0)
        TRY(ebb_data_count_classes(arguments->data, &options, &setup->head_classes, error));
    struct detector_request request = {setup->head_classes, arguments->image_size,
                                       arguments->normalize};
    return finds_boxes ? model_add_detector(model, &request, error)
                       : ebb_model_new_head(setup->model, setup->head_classes, error);
}

/* Only frozen weights are rounded, and a job that trains nothing has no others but adapters. */
static void freeze_for_integers(struct model *model)
{
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->role == ROLE_PARAMETER && !(*tensor)->is_adapter)
            (*tensor)->frozen = true;
}

static ebb_status open_model(struct setup *setup, ebb_error *error)
{
    TRY(open_source(setup, error));
    if (setup->recipe)
        TRY(follow_recipe(setup, error));
    const struct arguments *arguments = setup->arguments;
    TRY(give_head(setup, error));
    if (arguments->lora_rank) {
        double alpha = arguments->lora_alpha ? arguments->lora_alpha : (double)arguments->lora_rank;
        TRY(ebb_model_add_lora(setup->model, (int)arguments->lora_rank, alpha,
                               arguments->lora_targets, error));
    }
    FOR_EACH (glob, &arguments->train)
        TRY(ebb_model_train(setup->model, *glob, error));
    FOR_EACH (glob, &arguments->freeze)
        TRY(ebb_model_freeze(setup->model, *glob, error));
    if (arguments->freeze_norm)
        TRY(ebb_model_freeze_norm(setup->model, error));
    if (arguments->train_last)
        TRY(model_train_last(&setup->model->model, arguments->train_last, error));
    if (setup->options.inference_only && setup->options.precision == EBB_PRECISION_INT8)
        freeze_for_integers(&setup->model->model);
    return arguments->label_scale ? scale_output(setup, error) : EBB_OK;
}

ebb_status setup_open_model(struct setup *setup, ebb_error *error)
{
    TRY(setup_resolve_names(setup, error));
    if (setup->takes_recipe && !setup->recipe && !(setup->recipe = recipe_create(setup->arguments)))
        return fail_memory(error);
    if (setup->recipe) {
        setup->arguments = &setup->recipe->arguments;
        flags_fill_options(setup->arguments, &setup->options);
    }
    struct ebb_data_options options = data_options(setup);
    return refusal_cover_job(setup, NULL, &options, open_model(setup, error), error);
}

/* ---- The data ---- */

const char *setup_data_path(const struct setup *setup)
{
    const struct arguments *arguments = setup->arguments;
    return arguments->data ? arguments->data : arguments->text ? "the text" : "synthetic";
}

bool setup_is_synthetic(const struct setup *setup)
{
    return strcmp(setup_data_path(setup), "synthetic") == 0;
}

uint64_t data_samples(const ebb_data *data)
{
    struct ebb_data_info info = {.size = sizeof info};
    ebb_data_describe(data, &info);
    return info.samples;
}

ebb_status setup_check_held_out(const struct setup *setup, ebb_error *error)
{
    if (setup_is_synthetic(setup))
        return EBB_OK;
    struct ebb_data_options options = data_options(setup);
    options.counting_for = setup->model;
    return ebb_data_check_held_out(
        setup->arguments->data, splits_data(setup) ? NULL : setup->arguments->val, &options, error);
}

/* `share` is the part of --data that is kept for validation, or 0. */
static ebb_status open_held_out(struct setup *setup, double share, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct ebb_data_options options = data_options(setup);
    options.no_shuffle = true;
    options.held_out = true;
    if (setup->data_info.has_held_out)
        TRY(ebb_data_open(setup->model, arguments->data, &options, &setup->test, error));
    options.validation = true;
    if (!arguments->val)
        return setup->data_info.has_validation ? ebb_data_open(setup->model, arguments->data,
                                                               &options, &setup->validation, error)
                                               : EBB_OK;
    if (share > 0) {
        options.held_out = false;
        options.part_from = 1 - share;
        options.part_to = 1;
    }
    const char *path = share > 0 ? arguments->data : arguments->val;
    ebb_status status = ebb_data_open(setup->model, path, &options, &setup->validation, error);
    if (status != EBB_OK)
        error_prefix(error, "--val");
    return status;
}

static ebb_status open_data(struct setup *setup, enum data_purpose purpose, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct ebb_data_options options = data_options(setup);
    options.augment = arguments->augment;
    options.no_flip = arguments->no_flip;
    options.mosaic = arguments->mosaic;
    if (purpose == DATA_TO_EVALUATE || purpose == DATA_TO_PREDICT) {
        options.held_out = options.no_shuffle = setup->options.inference_only = true;
        options.unlabelled = purpose == DATA_TO_PREDICT;
        options.stretches = options.unlabelled && gallery_is_wanted(arguments);
    }

    double number, share = 0;
    if (arguments->val && parse_share(arguments->val, &number)) {
        share = number;
        options.part_to = 1 - share;
    }

    TRY(ebb_data_open(setup->model, setup_data_path(setup), &options, &setup->data, error));
    setup->data_info.size = sizeof setup->data_info;
    ebb_data_describe(setup->data, &setup->data_info);
    setup->options.loss = setup->data_info.loss;
    setup->options.epoch_samples = setup->data_info.samples;
    if (purpose == DATA_TO_TRAIN || purpose == DATA_TO_PLAN)
        TRY(classes_weigh(setup, error));
    if (purpose != DATA_TO_TRAIN)
        return EBB_OK;
    if (arguments->head_epochs && options.augment) {
        options.augment = false;
        options.notify = NULL;
        TRY(ebb_data_open(setup->model, setup_data_path(setup), &options, &setup->plain_data,
                          error));
    }
    return open_held_out(setup, share, error);
}

static void book_writes(void *setup)
{
    accounts_settle(&((struct setup *)setup)->options);
}

/* Preparing data may write for hours, and a signal then ends the process at once. */
ebb_status setup_open_data(struct setup *setup, enum data_purpose purpose, ebb_error *error)
{
    struct ebb_data_options options = data_options(setup);
    options.augment = setup->arguments->augment;
    options.unlabelled = purpose == DATA_TO_PREDICT;
    tally_watch(book_writes, setup);
    ebb_status status = open_data(setup, purpose, error);
    tally_watch(NULL, NULL);
    return refusal_cover_job(setup, setup->model, &options, status, error);
}

ebb_status setup_reopen_model(struct setup *setup, ebb_error *error)
{
    struct hub_names *hub = setup->hub;
    struct recipe *recipe = setup->recipe;
    setup->hub = NULL;
    setup->recipe = NULL;
    setup_close(setup);
    *setup = (struct setup){setup->arguments,
                            setup->listener,
                            setup->options,
                            hub,
                            .start = setup->start,
                            .head_classes = setup->head_classes,
                            .is_of_version_1 = setup->is_of_version_1,
                            .takes_recipe = setup->takes_recipe,
                            .recipe = recipe};
    return setup_open_model(setup, error);
}

ebb_status setup_set_version(struct setup *setup, bool is_of_version_1, ebb_error *error)
{
    if (is_of_version_1 == setup->is_of_version_1)
        return EBB_OK;
    setup->is_of_version_1 = is_of_version_1;
    return setup_reopen_model(setup, error);
}

ebb_status setup_set_recipe(struct setup *setup, const char *stored, bool *has_reopened,
                            ebb_error *error)
{
    struct recipe *recipe = setup->recipe;
    *has_reopened = stored ? !recipe_is(recipe, stored) : recipe->is_recalled;
    if (!*has_reopened)
        return EBB_OK;
    TRY(stored ? recipe_recall(recipe, stored, error) : recipe_forget(recipe, error));
    setup->head_classes = 0;
    return setup_reopen_model(setup, error);
}

/* ---- Several boards ---- */

ebb_status setup_share_version(struct setup *setup, ebb_error *error)
{
    uint64_t is_of_version_1 = setup->is_of_version_1;
    uint64_t date = setup->start.date, splits_whole_chats = setup->start.splits_whole_chats;
    if (setup->options.cluster) {
        TRY(ebb_cluster_broadcast(setup->options.cluster, &is_of_version_1, error));
        TRY(ebb_cluster_broadcast(setup->options.cluster, &date, error));
        TRY(ebb_cluster_broadcast(setup->options.cluster, &splits_whole_chats, error));
    }
    setup->start.date = (uint32_t)date;
    setup->start.splits_whole_chats = splits_whole_chats;
    return setup_set_version(setup, is_of_version_1, error);
}

ebb_status setup_share_data(const struct setup *setup, ebb_error *error)
{
    ebb_data *const sets[] = {setup->data, setup->validation, setup->test};
    for (size_t i = 0; i < COUNT_OF(sets) && setup->options.cluster; i++)
        if (sets[i])
            TRY(ebb_cluster_add_data(setup->options.cluster, sets[i], error));
    return EBB_OK;
}

/* ---- The trainer ---- */

static uint64_t saturating_product(uint64_t a, uint64_t b)
{
    uint64_t product;
    return checked_multiply(a, b, &product) ? product : UINT64_MAX;
}

/* The two limits on a run's length. Each is 0 where it does not apply, and both for an endless run.
 */
static uint64_t most_steps(const struct setup *setup)
{
    const struct arguments *arguments = setup->arguments;
    bool by_default = arguments->data && setup_is_synthetic(setup) && !arguments->epochs;
    return !arguments->steps && by_default ? SYNTHETIC_STEPS : arguments->steps;
}

static uint64_t most_epochs(const struct setup *setup)
{
    bool by_default = setup->arguments->data && !most_steps(setup);
    return MAX(setup->arguments->epochs, by_default);
}

/*
 * An epoch's last step may have fewer batches than the others. Version 1 filled that step up from
 * the next epoch.
 */
uint64_t setup_steps(const struct setup *setup)
{
    uint64_t limit = most_steps(setup), epochs = most_epochs(setup);
    if (!epochs)
        return limit;
    uint64_t batches = setup_batches(setup, setup->data_info.samples);
    uint64_t accumulate = setup->arguments->accumulate;
    uint64_t steps = setup->is_of_version_1
                         ? (saturating_product(batches, epochs) - 1) / accumulate + 1
                         : saturating_product((batches - 1) / accumulate + 1, epochs);
    return limit ? MIN(limit, steps) : steps;
}

uint64_t setup_head_steps(const struct setup *setup)
{
    uint64_t batches = setup_batches(setup, setup->data_info.samples);
    uint64_t epoch_steps = (batches - 1) / setup->arguments->accumulate + 1;
    return MIN(saturating_product(epoch_steps, setup->arguments->head_epochs), setup_steps(setup));
}

void setup_set_length(struct setup *setup)
{
    setup->options.planned_batches =
        saturating_product(most_steps(setup), setup->arguments->accumulate);
    setup->options.planned_samples =
        saturating_product(most_epochs(setup), setup->data_info.samples);
    /* Each validation may be the best so far, and the run ends with one more. */
    uint64_t batch = setup->arguments->batch ? setup->arguments->batch : setup_default_batch(setup);
    uint64_t samples = MAX(setup->data_info.samples, 1), epochs = most_epochs(setup);
    if (most_steps(setup)) {
        uint64_t by_steps =
            saturating_product(setup->options.planned_batches, MAX(batch, 1)) / samples + 1;
        epochs = epochs ? MIN(epochs, by_steps) : by_steps;
    }
    uint64_t every = setup->arguments->checkpoint_every.steps;
    uint64_t steps = most_steps(setup) ? most_steps(setup)
                                       : setup->options.planned_samples / MAX(batch, 1) /
                                             setup->arguments->accumulate;
    setup->options.planned_checkpoints =
        !setup_is_synthetic(setup) + (setup->validation ? epochs : 0) + (every ? steps / every : 0);
}

ebb_status setup_create_trainer(struct setup *setup, ebb_error *error)
{
    setup_set_length(setup);
    if (!setup->arguments->wait_for_writes)
        setup->options.waiting_plans = EBB_WAITING_UNSEARCHED;
    setup_offer_front(setup, false, &setup->options);
    TRY(setup_share_data(setup, error));
    TRY(ebb_trainer_create(setup->model, &setup->options, &setup->trainer, error));
    stop_set_trainer(setup->listener->stop, setup->trainer);
    if (setup->data && !setup_is_synthetic(setup))
        TRY(typical_find(setup->trainer, setup->data, setup->data_info.samples, error));
    setup->forecast.size = sizeof setup->forecast;
    ebb_trainer_forecast(setup->trainer, &setup->forecast);
    struct ebb_event planned = event_of(EBB_EVENT_PLANNED);
    planned.budget_bytes = setup->forecast.budget_bytes;
    tell(setup->listener, &planned);
    return EBB_OK;
}

ebb_status setup_replace_trainer(struct setup *setup, ebb_error *error)
{
    struct ebb_options options = setup->options;
    options.batch = setup->forecast.batch;
    if (setup->held_body)
        options.plan_path = NULL;
    setup_offer_front(setup, setup->held_body != NULL, &options);
    TRY(ebb_trainer_create(setup->model, &options, &setup->trainer, error));
    stop_set_trainer(setup->listener->stop, setup->trainer);
    ebb_trainer_forecast(setup->trainer, &setup->forecast);
    return EBB_OK;
}

ebb_status setup_prepare(struct setup *setup, enum data_purpose purpose, ebb_error *error)
{
    setup->options.inference_only |= purpose == DATA_TO_EVALUATE || purpose == DATA_TO_PREDICT;
    TRY(setup_open_model(setup, error));
    TRY(setup_open_data(setup, purpose, error));
    return setup_create_trainer(setup, error);
}

uint64_t setup_default_batch(const struct setup *setup)
{
    struct ebb_tensor_info input = {.size = sizeof input};
    if (setup->arguments->plan)
        return 0;
    ebb_model_input(setup->model, 0, &input);
    return input.rank > 0 && input.dims[0] > 0 ? (uint64_t)input.dims[0] : EBB_DEFAULT_BATCH;
}

uint64_t setup_batches(const struct setup *setup, uint64_t samples)
{
    return samples / setup->forecast.batch + (samples % setup->forecast.batch > 0);
}

uint64_t setup_inference_samples(const struct setup *setup)
{
    uint64_t batches = setup->arguments->steps, samples;
    if (!batches && setup_is_synthetic(setup))
        batches = SYNTHETIC_STEPS;
    if (!batches || !checked_multiply(batches, setup->forecast.batch, &samples))
        return setup->data_info.samples;
    return MIN(samples, setup->data_info.samples);
}

/* ---- Progress ---- */

struct ebb_event setup_start_progress(const struct setup *setup, const char *work, uint64_t first,
                                      uint64_t total)
{
    struct ebb_event progress = event_of(EBB_EVENT_PROGRESS);
    progress.text = work;
    progress.first = progress.done = first;
    progress.total = total;
    progress.budget_bytes = setup->forecast.budget_bytes;
    tell(setup->listener, &progress);
    return progress;
}

void setup_advance(const struct setup *setup, struct ebb_event *progress,
                   const struct ebb_report *report)
{
    progress->done++;
    progress->budget_bytes = setup->forecast.budget_bytes;
    progress->report = report;
    tell(setup->listener, progress);
    progress->report = NULL;
}
