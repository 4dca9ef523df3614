#include "runtime/fit/setup/setup.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "base/system.h"
#include "io/accounts.h"
#include "options/settings.h"
#include "runtime/fit/recipe/recipe.h"
#include "runtime/fit/setup/front.h"
#include "runtime/fit/setup/hub.h"
#include "runtime/text/text.h"
#include "runtime/train/typical.h"

/* ---- Start and end ---- */

void setup_start(struct setup *setup, const struct arguments *arguments, struct listener *listener)
{
    *setup = (struct setup){arguments, listener, ebb_default_options()};
    setup->start = (struct setup_start){clock_seconds(), tally_thread_bytes(), tally_kept_bytes(),
                                        local_date()};
    flags_fill_options(arguments, &setup->options);
    setup->options.scores_classes = true;
    setup->options.notify = tell_notice;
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

/* ---- Opening it again ---- */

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
