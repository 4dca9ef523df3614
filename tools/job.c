#include "tools/job.h"

#include "base/sizes.h"
#include "tools/cluster.h"
#include "tools/console.h"
#include "tools/flags/settings.h"
#include "tools/process.h"
#include "tools/refusal.h"

#include <string.h>

/* ---- Options ---- */

static void print_notice(void *context, const char *message)
{
    (void)context;
    print_line(stderr, "note: %s", message);
}

static ebb_status choose_optimizer(const struct arguments *arguments, struct ebb_options *options,
                                   ebb_error *error)
{
    options->optimizer = flags_optimizer(arguments);
    if (arguments->momentum > 0 && options->optimizer != EBB_SGD)
        return fail(error, EBB_INVALID, "--momentum is for --optimizer sgd, not %s",
                    optimizer_names[options->optimizer]);
    options->momentum = arguments->momentum > 0 ? arguments->momentum : 0;
    options->learning_rate = arguments->learning_rate >= 0 ? arguments->learning_rate
                                                           : flags_default_learning_rate(arguments);
    return EBB_OK;
}

ebb_status job_start(struct job *job, const struct arguments *arguments, ebb_error *error)
{
    *job = (struct job){.arguments = arguments, .options = ebb_default_options()};
    struct ebb_options *options = &job->options;
    options->budget_bytes = arguments->budget_bytes;
    options->budget_includes_host = true;
    options->threads = (int)arguments->threads;
    options->io_limit_bytes_per_second = (double)arguments->io_limit_bytes;
    options->numa = arguments->numa;
    options->max_writes_bytes = arguments->max_writes_bytes;
    options->objective = (enum ebb_objective)arguments->objective;
    options->step_deadline_seconds = arguments->step_deadline_seconds;
    options->plan_path = arguments->plan;
    options->records_timeline = arguments->trace || arguments->html;
    options->idle_watts = arguments->power.idle;
    options->load_watts = arguments->power.load;
    options->storage_watts = arguments->power.storage;
    options->tile_bytes = arguments->tile_bytes;
    options->no_paging = arguments->no_paging;
    options->no_remat = arguments->no_remat;
    options->no_buckets = arguments->no_buckets;
    options->solver = arguments->solver;
    options->search = (enum ebb_search)arguments->search;
    options->search_seconds = arguments->search_seconds;
    options->plan_effort = (unsigned)arguments->plan_effort;
    options->profile_path = arguments->profile;
    options->page_dir = arguments->page_dir;
    options->io_backend = (enum ebb_io_backend)arguments->io_backend;
    options->prefetch = (enum ebb_prefetch)arguments->prefetch;
    options->max_trips = arguments->max_trips;
    options->batch = arguments->batch;
    options->loss = (enum ebb_loss)arguments->loss;
    options->weight_decay = arguments->weight_decay;
    options->clip_norm = arguments->clip_norm;
    options->accumulate = (unsigned)arguments->accumulate;
    options->seed = arguments->seed;
    options->write_ledger_path = arguments->write_ledger;
    options->io_timeout_seconds = arguments->io_timeout_seconds;
    options->notify = print_notice;
    if (arguments->sensor_root)
        TRY(process_use_sensor_root(arguments->sensor_root, error));
    return choose_optimizer(arguments, options, error);
}

void job_destroy_trainer(struct job *job)
{
    if (job->trainer)
        process_cancel_on_signal(NULL);
    ebb_trainer_destroy(job->trainer);
    job->trainer = NULL;
}

void job_close(struct job *job)
{
    job_destroy_trainer(job);
    ebb_data_close(job->test);
    ebb_data_close(job->validation);
    ebb_data_close(job->data);
    ebb_model_close(job->model);
    free(job->model_path);
}

/* ---- The model ---- */

static struct ebb_data_options data_options(const struct job *job)
{
    static const char decimal_marks[] = {[DECIMAL_POINT] = '.', [DECIMAL_COMMA] = ','};
    /* Every board of a cluster has the same data, so rank 0 alone speaks of it. */
    bool follows = job->options.cluster && ebb_cluster_rank(job->options.cluster) != 0;
    return (struct ebb_data_options){
        .size = sizeof(struct ebb_data_options),
        .loss = job->options.loss,
        .no_shuffle = job->arguments->no_shuffle,
        .seed = job->arguments->seed,
        .scratch_dir = job->arguments->page_dir,
        .budget_bytes = job->options.budget_bytes,
        .budget_includes_host = true,
        .cache_dir = job->arguments->cache_dir,
        .notify = follows ? NULL : print_notice,
        .image_size = job->arguments->image_size,
        .normalize = job->arguments->normalize,
        .targets_input = job->arguments->target == TARGET_INPUT,
        .label_column = job->arguments->label,
        .columns = job->arguments->columns,
        .time_column = job->arguments->time_column,
        .window = job->arguments->window,
        .stride = job->arguments->stride,
        .decimal_mark = decimal_marks[job->arguments->decimal],
        .fills_missing = job->arguments->fill_missing,
        .no_standardize = job->arguments->no_standardize,
        .tokenizer = job->arguments->tokenizer,
        .text_keys = job->arguments->text_keys,
        .sequence_length = job->arguments->sequence_length,
        .splits_by_position = job->is_of_version_1,
        .ignores_metadata_hints = job->is_of_version_1,
    };
}

static ebb_status open_model(struct job *job, ebb_error *error)
{
    const struct arguments *arguments = job->arguments;
    struct ebb_data_options options = data_options(job);
    TRY(ebb_model_open_for_data(arguments->model, arguments->data, &options, &job->model, error));
    job->model_path = realpath(arguments->model, NULL);
    TRY(check_model_files(arguments, job->model, error));
    if (job->is_of_version_1)
        TRY(ebb_model_apply_earlier_roles(job->model, error));
    if (arguments->new_head) {
        options.counting_for = job->model;
        if (job->head_classes == 0)
            TRY(ebb_data_count_classes(arguments->data, &options, &job->head_classes, error));
        TRY(ebb_model_new_head(job->model, job->head_classes, error));
    }
    if (arguments->lora_rank) {
        double alpha = arguments->lora_alpha ? arguments->lora_alpha : (double)arguments->lora_rank;
        TRY(ebb_model_add_lora(job->model, (int)arguments->lora_rank, alpha,
                               arguments->lora_targets, error));
    }
    FOR_EACH (glob, &arguments->train)
        TRY(ebb_model_train(job->model, *glob, error));
    FOR_EACH (glob, &arguments->freeze)
        TRY(ebb_model_freeze(job->model, *glob, error));
    return arguments->freeze_norm ? ebb_model_freeze_norm(job->model, error) : EBB_OK;
}

ebb_status job_open_model(struct job *job, ebb_error *error)
{
    struct ebb_data_options options = data_options(job);
    return refusal_cover_job(job, NULL, &options, open_model(job, error), error);
}

/* ---- The data ---- */

bool job_is_synthetic(const struct job *job)
{
    return !job->arguments->data || strcmp(job->arguments->data, "synthetic") == 0;
}

uint64_t data_samples(const ebb_data *data)
{
    struct ebb_data_info info = {.size = sizeof info};
    ebb_data_describe(data, &info);
    return info.samples;
}

static bool splits_data(const struct job *job)
{
    return job->arguments->val && parse_share(job->arguments->val, &(double){0});
}

ebb_status job_check_held_out(const struct job *job, ebb_error *error)
{
    if (job_is_synthetic(job))
        return EBB_OK;
    struct ebb_data_options options = data_options(job);
    options.counting_for = job->model;
    return ebb_data_check_held_out(job->arguments->data,
                                   splits_data(job) ? NULL : job->arguments->val, &options, error);
}

/* `share` is the part of --data that is kept for validation, or 0. */
static ebb_status open_held_out(struct job *job, double share, ebb_error *error)
{
    const struct arguments *arguments = job->arguments;
    struct ebb_data_options options = data_options(job);
    options.no_shuffle = true;
    options.held_out = true;
    if (job->data_info.has_held_out)
        TRY(ebb_data_open(job->model, arguments->data, &options, &job->test, error));
    options.validation = true;
    if (!arguments->val)
        return job->data_info.has_validation
                   ? ebb_data_open(job->model, arguments->data, &options, &job->validation, error)
                   : EBB_OK;
    if (share > 0) {
        options.held_out = false;
        options.part_from = 1 - share;
        options.part_to = 1;
    }
    const char *path = share > 0 ? arguments->data : arguments->val;
    ebb_status status = ebb_data_open(job->model, path, &options, &job->validation, error);
    if (status != EBB_OK)
        error_prefix(error, "--val");
    return status;
}

static ebb_status open_data(struct job *job, enum data_purpose purpose, ebb_error *error)
{
    const struct arguments *arguments = job->arguments;
    struct ebb_data_options options = data_options(job);
    options.augment = arguments->augment;
    options.no_flip = arguments->no_flip;
    if (purpose == DATA_TO_EVALUATE || purpose == DATA_TO_PREDICT) {
        options.held_out = options.no_shuffle = job->options.inference_only = true;
        options.unlabelled = purpose == DATA_TO_PREDICT;
    }

    double number, share = 0;
    if (arguments->val && parse_share(arguments->val, &number)) {
        if (number <= 0 || number >= 1)
            return fail(
                error, EBB_INVALID,
                "--val %s: expected a path, or a fraction between 0 and 1, such as 0.2 or 20%%",
                arguments->val);
        share = number;
        options.part_to = 1 - share;
    }

    const char *path = arguments->data ? arguments->data : "synthetic";
    TRY(ebb_data_open(job->model, path, &options, &job->data, error));
    job->data_info.size = sizeof job->data_info;
    ebb_data_describe(job->data, &job->data_info);
    job->options.loss = job->data_info.loss;
    job->options.epoch_samples = job->data_info.samples;
    return purpose == DATA_TO_TRAIN ? open_held_out(job, share, error) : EBB_OK;
}

ebb_status job_open_data(struct job *job, enum data_purpose purpose, ebb_error *error)
{
    struct ebb_data_options options = data_options(job);
    options.augment = job->arguments->augment;
    options.unlabelled = purpose == DATA_TO_PREDICT;
    return refusal_cover_job(job, job->model, &options, open_data(job, purpose, error), error);
}

ebb_status job_set_version(struct job *job, bool is_of_version_1, ebb_error *error)
{
    if (is_of_version_1 == job->is_of_version_1)
        return EBB_OK;
    job_close(job);
    *job = (struct job){job->arguments, job->options, .head_classes = job->head_classes,
                        .is_of_version_1 = is_of_version_1};
    return job_open_model(job, error);
}

/* ---- The trainer ---- */

static uint64_t saturating_product(uint64_t a, uint64_t b)
{
    uint64_t product;
    return checked_multiply(a, b, &product) ? product : UINT64_MAX;
}

/* The two limits on a run's length. Each is 0 where it does not apply, and both for an endless run.
 */
static uint64_t most_steps(const struct job *job)
{
    const struct arguments *arguments = job->arguments;
    bool by_default = arguments->data && job_is_synthetic(job) && !arguments->epochs;
    return !arguments->steps && by_default ? SYNTHETIC_STEPS : arguments->steps;
}

static uint64_t most_epochs(const struct job *job)
{
    bool by_default = job->arguments->data && !most_steps(job);
    return MAX(job->arguments->epochs, by_default);
}

/* An epoch's last step may have fewer batches than the others. Version 1 filled it from the next.
 */
uint64_t job_steps(const struct job *job)
{
    uint64_t limit = most_steps(job), epochs = most_epochs(job);
    if (!epochs)
        return limit;
    uint64_t batches = job_batches(job, job->data_info.samples);
    uint64_t accumulate = job->arguments->accumulate;
    uint64_t steps = job->is_of_version_1
                         ? (saturating_product(batches, epochs) - 1) / accumulate + 1
                         : saturating_product((batches - 1) / accumulate + 1, epochs);
    return limit ? MIN(limit, steps) : steps;
}

void job_set_length(struct job *job)
{
    job->options.planned_batches = saturating_product(most_steps(job), job->arguments->accumulate);
    job->options.planned_samples = saturating_product(most_epochs(job), job->data_info.samples);
}

ebb_status job_create_trainer(struct job *job, ebb_error *error)
{
    job_set_length(job);
    TRY(cluster_add_data(job, error));
    TRY(ebb_trainer_create(job->model, &job->options, &job->trainer, error));
    process_cancel_on_signal(job->trainer);
    job->forecast.size = sizeof job->forecast;
    ebb_trainer_forecast(job->trainer, &job->forecast);
    return EBB_OK;
}

ebb_status job_prepare(struct job *job, enum data_purpose purpose, ebb_error *error)
{
    TRY(job_open_model(job, error));
    TRY(job_open_data(job, purpose, error));
    return job_create_trainer(job, error);
}

uint64_t job_default_batch(const struct job *job)
{
    struct ebb_tensor_info input = {.size = sizeof input};
    if (job->arguments->plan)
        return 0;
    ebb_model_input(job->model, 0, &input);
    return input.rank > 0 && input.dims[0] > 0 ? (uint64_t)input.dims[0] : EBB_DEFAULT_BATCH;
}

uint64_t job_batches(const struct job *job, uint64_t samples)
{
    return samples / job->forecast.batch + (samples % job->forecast.batch > 0);
}

uint64_t job_inference_samples(const struct job *job)
{
    uint64_t batches = job->arguments->steps, samples;
    if (!batches && job_is_synthetic(job))
        batches = SYNTHETIC_STEPS;
    if (!batches || !checked_multiply(batches, job->forecast.batch, &samples))
        return job->data_info.samples;
    return MIN(samples, job->data_info.samples);
}
