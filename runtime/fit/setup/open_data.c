/* Opens a job's data, with its validation and test sets. */
#include "runtime/fit/setup/setup.h"

#include "io/accounts.h"
#include "runtime/fit/jobs/gallery.h"
#include "runtime/fit/setup/classes.h"
#include "runtime/fit/setup/refusal.h"

#include <string.h>

static bool splits_data(const struct setup *setup)
{
    return setup->arguments->val && parse_share(setup->arguments->val, &(double){0});
}

struct ebb_data_options setup_data_options(const struct setup *setup)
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
        .notify = follows ? NULL : tell_notice,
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
    struct ebb_data_options options = setup_data_options(setup);
    options.counting_for = setup->model;
    return ebb_data_check_held_out(
        setup->arguments->data, splits_data(setup) ? NULL : setup->arguments->val, &options, error);
}

/* `share` is the part of --data that is kept for validation, or 0. */
static ebb_status open_held_out(struct setup *setup, double share, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct ebb_data_options options = setup_data_options(setup);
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
    struct ebb_data_options options = setup_data_options(setup);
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
    struct ebb_data_options options = setup_data_options(setup);
    options.augment = setup->arguments->augment;
    options.unlabelled = purpose == DATA_TO_PREDICT;
    tally_watch(book_writes, setup);
    ebb_status status = open_data(setup, purpose, error);
    tally_watch(NULL, NULL);
    return refusal_cover_job(setup, setup->model, &options, status, error);
}
