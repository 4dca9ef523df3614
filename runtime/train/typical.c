#include "runtime/train/typical.h"

#include "base/sizes.h"
#include "ops/training/frozen_head.h"
#include "runtime/engine/profile/measure.h"
#include "runtime/static/static.h"
#include "runtime/train/trainer.h"

#include <math.h>
#include <stdlib.h>

#define MOST_SAMPLED_BATCHES 256

/* A batch with over this many times the median's tokens may page where the others do not. */
#define LONG_BATCH_FACTOR 4

struct sampled_batch {
    struct sequence_cut cut;
    double tokens, labels;
};

/* Of a group of batches, the one nearest to their mean. */
struct mean_batch {
    struct sequence_cut cut;
    double tokens_share; /* the mean, against this batch's tokens */
    double labels;       /* the mean */
    double weight;       /* the group's share of all batches */
};

/* Summed over the groups, by their weights. */
struct costs {
    bool is_known;
    double seconds, compute, reads, writes;
    uint64_t page_file_bytes; /* the most */
};

static double tokens_of(const ebb_trainer *trainer, struct sequence_cut cut)
{
    int64_t rows = cut.rows ? cut.rows : trainer->engine.main_request.batch;
    return (double)(rows * (cut.length ? cut.length : trainer->buckets.padded));
}

static int by_tokens(const void *left, const void *right)
{
    const struct sampled_batch *a = left, *b = right;
    return (a->tokens > b->tokens) - (a->tokens < b->tokens);
}

static struct mean_batch mean_of(const struct sampled_batch *group, size_t count, size_t all)
{
    if (count == 0)
        return (struct mean_batch){0};
    double tokens = 0, labels = 0;
    for (size_t i = 0; i < count; i++) {
        tokens += group[i].tokens / (double)count;
        labels += group[i].labels / (double)count;
    }
    const struct sampled_batch *nearest = group;
    for (size_t i = 1; i < count; i++)
        if (fabs(group[i].tokens - tokens) < fabs(nearest->tokens - tokens))
            nearest = &group[i];
    return (struct mean_batch){nearest->cut, tokens / nearest->tokens, labels,
                               (double)count / (double)all};
}

static ebb_status sample_batches(ebb_trainer *trainer, ebb_data *data, uint64_t samples,
                                 struct mean_batch *usual, struct mean_batch *longer,
                                 ebb_error *error)
{
    uint64_t full = (uint64_t)trainer->engine.main_request.batch, batches = MAX(samples / full, 1);
    size_t count = MIN(batches, MOST_SAMPLED_BATCHES), usual_count = 0;
    struct sampled_batch sampled[MOST_SAMPLED_BATCHES];
    for (size_t i = 0; i < count; i++) {
        struct ebb_batch batch = {.size = sizeof batch};
        TRY(ebb_data_batch(data, 0, i * batches / count * full, full, &batch, error));
        struct sequence_cut cut;
        TRY(trainer_choose_cut(trainer, &batch, &cut, error));
        sampled[i] = (struct sampled_batch){cut, tokens_of(trainer, cut)};
        FOR_EACH (sample, &trainer->packing.samples)
            sampled[i].labels += (double)sample->labels;
    }
    qsort(sampled, count, sizeof *sampled, by_tokens);
    while (usual_count < count &&
           sampled[usual_count].tokens <= LONG_BATCH_FACTOR * sampled[(count - 1) / 2].tokens)
        usual_count++;
    *usual = mean_of(sampled, usual_count, count);
    *longer = mean_of(sampled + usual_count, count - usual_count, count);
    return EBB_OK;
}

/* A frozen head is measured with a label in every row, and skips the rows that have none. */
static void add_costs(const struct program *program, const double *seconds,
                      const struct mean_batch *mean, double times, struct costs *sum)
{
    const struct ebb_plan_summary *plan = &program->summary;
    double labelled = mean->cut.labels
                          ? fmin(mean->labels / mean->tokens_share / (double)mean->cut.labels, 1)
                          : 1;
    double measured = 0, skipped = 0;
    for (size_t i = 0; i < program->tasks.list.count; i++) {
        measured += seconds[i];
        if (is_frozen_head(task_node(&program->tasks, &program->tasks.list.items[i])))
            skipped += seconds[i] * (1 - labelled);
    }
    /* A plan that fits as it is was made without prices. */
    bool is_plain = !plan->recomputed_tasks && !plan->paged_in_bytes && !plan->paged_out_bytes;
    double compute = (measured - skipped) * mean->tokens_share;
    sum->compute += times * compute;
    sum->seconds += times * (compute + (is_plain ? 0 : fmax(plan->seconds - measured, 0)));
    sum->reads += times * (double)plan->paged_in_bytes;
    sum->writes += times * (double)plan->paged_out_bytes;
    sum->page_file_bytes = MAX(sum->page_file_bytes, program->page_file_bytes);
}

/* Clears `is_known` if the budget holds the program, but not the measuring of its tasks. */
static ebb_status price(struct engine *engine, const struct mean_batch *mean, bool only_accumulates,
                        double times, struct costs *sum, ebb_error *error)
{
    struct step_request request = engine->main_request;
    if (mean->cut.rows)
        request.batch = 1;
    request.cut = mean->cut;
    request.only_accumulates = only_accumulates;
    TRY(engine_compile(engine, &request, error));
    const struct program *program = engine->programs[0];
    uint64_t kept_bytes = program_kept_bytes(program);
    uint64_t measuring_bytes = MAX(kept_bytes + measure_tasks_least_room(&program->tasks),
                                   program_planning_bytes(program)) -
                               kept_bytes;
    sum->is_known &= kept_bytes + measuring_bytes <= engine_room_bytes(engine);
    if (!sum->is_known)
        return EBB_OK;
    engine_make_room(engine, measuring_bytes);
    struct planning planning =
        planning_start(&engine->board, &engine->profile, &engine->state,
                       engine_room_bytes(engine) - (engine_cached_bytes(engine) - kept_bytes));
    ebb_status status = planning_price_tasks(&planning, program, error);
    if (status == EBB_OK)
        add_costs(program, planning.seconds, mean, times, sum);
    planning_end(&planning);
    return status;
}

static ebb_status price_group(struct engine *engine, const struct mean_batch *mean,
                              struct costs *sum, ebb_error *error)
{
    *sum = (struct costs){.is_known = mean->cut.length > 0};
    unsigned accumulate = engine->board.options->accumulate;
    if (sum->is_known && accumulate > 1)
        TRY(price(engine, mean, true, mean->weight * (accumulate - 1), sum, error));
    return sum->is_known ? price(engine, mean, false, mean->weight, sum, error) : EBB_OK;
}

/* For batches that stay padded, or whose own step could not be priced. */
static struct costs costs_of_padded(const struct ebb_forecast *main, double weight)
{
    return (struct costs){true,
                          weight * (main->step_seconds - main->paced_seconds),
                          weight * main->compute_seconds,
                          weight * (double)main->paged_in_bytes,
                          weight * (double)main->paged_out_bytes,
                          weight > 0 ? main->page_file_bytes : 0};
}

static double share_of(double part, double whole)
{
    return whole > 0 ? part / whole : 1;
}

ebb_status typical_find(ebb_trainer *trainer, ebb_data *data, uint64_t samples, ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    bool may_be_padded = engine->model->decoder || model_padding_mask(engine->model) >= 0;
    /* Another board's profile prices only the tasks that were measured there. */
    if (!may_be_padded || engine->stepper != &static_stepper || samples == 0 ||
        engine->main_request.kind != STEP_TRAIN || engine->profile.is_foreign)
        return EBB_OK;
    struct mean_batch usual, longer;
    struct costs most, rest = {0};
    TRY(sample_batches(trainer, data, samples, &usual, &longer, error));
    TRY(price_group(engine, &usual, &most, error));
    if (most.is_known)
        TRY(price_group(engine, &longer, &rest, error));
    TRY(engine_compile(engine, &engine->main_request, error)); /* the reports read the first */
    const struct costs padded = costs_of_padded(&engine->forecast, 1);
    if (!rest.is_known)
        rest = costs_of_padded(&engine->forecast, longer.weight);

    /* Those who read the forecast take a short batch for a share of a full one. */
    double fill =
        usual.cut.rows ? fmax((double)engine->main_request.batch / (double)samples, 1) : 1;
    trainer->typical = (struct typical_step){
        most.is_known, share_of(fill * (most.seconds + rest.seconds), padded.seconds),
        share_of(fill * (most.compute + rest.compute), padded.compute),
        share_of(most.reads + rest.reads, padded.reads),
        share_of(most.writes + rest.writes, padded.writes)};
    uint64_t page_file_bytes = MAX(most.page_file_bytes, rest.page_file_bytes);
    engine->spared_page_bytes =
        most.is_known ? padded.page_file_bytes - MIN(page_file_bytes, padded.page_file_bytes) : 0;
    return EBB_OK;
}

double typical_evaluating_seconds(const ebb_trainer *trainer)
{
    return trainer->engine.evaluating_seconds *
           (trainer->typical.is_known ? trainer->typical.seconds : 1);
}

void typical_adjust(const ebb_trainer *trainer, struct ebb_forecast *forecast)
{
    const struct engine *engine = &trainer->engine;
    const struct typical_step *share = &trainer->typical;
    if (!share->is_known)
        return;
    double busy_seconds = (forecast->step_seconds - forecast->paced_seconds) * share->seconds;
    double busy_joules =
        (forecast->joules - forecast->paced_seconds * engine->power.idle_watts) * share->seconds;
    forecast->page_file_bytes = engine_page_file_bytes(engine);
    forecast->paged_in_bytes = (uint64_t)((double)forecast->paged_in_bytes * share->reads);
    forecast->paged_out_bytes = (uint64_t)((double)forecast->paged_out_bytes * share->writes);
    unsigned batches = engine->board.options->accumulate;
    const struct ebb_plan_summary batch = {.seconds = busy_seconds / batches,
                                           .paged_out_bytes = forecast->paged_out_bytes / batches};
    forecast->paced_seconds =
        batches * (allowance_step_seconds(&engine->allowance, &batch) - batch.seconds);
    forecast->step_seconds = busy_seconds + forecast->paced_seconds;
    forecast->joules = busy_joules + forecast->paced_seconds * engine->power.idle_watts;
    forecast->compute_seconds = fmin(forecast->compute_seconds * share->compute, busy_seconds);
    forecast->stall_seconds =
        fmin(forecast->stall_seconds, busy_seconds - forecast->compute_seconds);
    forecast->lower_bound_seconds *= fmin(share->seconds, share->compute);
}
