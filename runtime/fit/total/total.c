#include "runtime/fit/total/total.h"

#include "io/wear.h"
#include "model/edit/depth.h"
#include "model/handle.h"
#include "runtime/fit/folder/answers.h"
#include "runtime/fit/folder/confusion.h"
#include "runtime/fit/setup/front.h"
#include "runtime/train/checkpoint/held.h"
#include "runtime/train/writes.h"

#include <math.h>

#define SECONDS_PER_DAY 86400.0
#define LONG_WAIT_SECONDS 3600
#define MOST_WAITING_SHARE 0.75

/* Unless the plan tells: a forward pass, against a step with two more products for each. */
#define EVALUATING_SHARE (1.0 / 3)

/* Around a step: reading its batch, its line of metrics, and a look at the accounts. */
#define LOOP_SECONDS 30e-6

/* A file is synced with its folder, and a checkpoint with the metrics too. */
#define FILE_SYNCS 2
#define CHECKPOINT_SYNCS 3
#define RUN_FOLDER_SYNCS 10
#define DISK_SYNC_SECONDS 0.002
#define CARD_SYNC_SECONDS 0.02

/* The lines of metrics.jsonl, whose last block Linux writes again as often as it is due. */
#define METRICS_LINE_BYTES 93
#define METRICS_SCORE_BYTES 62
#define WRITEBACK_SECONDS 30

/* The page, the labels and the receipt of a run folder; and ext4's records of any run's files. */
#define REPORT_BYTES (5.0 * TALLY_BLOCK_BYTES)
#define FOLDER_BYTES (10.0 * TALLY_BLOCK_BYTES)

/* The wait decides how many checkpoints fall due, and those the wait. */
#define SETTLING_ROUNDS 4

/* ---- Prices ---- */

static double file_cost_bytes(uint64_t bytes)
{
    return (double)round_up(bytes, TALLY_BLOCK_BYTES);
}

static uint64_t short_batch_samples(const struct prices *prices)
{
    return prices->setup->data_info.samples % prices->step.batch;
}

/* `data` may be NULL. */
static uint64_t scored_samples(const struct prices *prices, const ebb_data *data)
{
    uint64_t samples = data ? data_samples(data) : 0;
    return setup_is_synthetic(prices->setup) ? MIN(samples, SYNTHETIC_STEPS * prices->step.batch)
                                             : samples;
}

/* A small set is all one short batch, which may page nothing where a full one does. */
static double scoring_bytes(const struct prices *prices, ebb_trainer *trainer, const ebb_data *data)
{
    uint64_t batch = prices->step.batch, samples = scored_samples(prices, data);
    uint64_t full_batches = samples / batch, rest = samples % batch;
    struct batch_writes writes;
    double bytes = 0;
    if (full_batches && trainer_batch_writes(trainer, STEP_EVALUATE, batch, &writes))
        bytes = (double)full_batches * (double)writes.paged_bytes;
    /* What a full batch does without writes, a shorter one does too. */
    if (rest && (!full_batches || bytes > 0) &&
        trainer_batch_writes(trainer, STEP_EVALUATE, rest, &writes))
        bytes += (double)writes.paged_bytes;
    return bytes;
}

static void price_programs(struct prices *prices, ebb_trainer *trainer, bool is_thorough)
{
    const struct setup *setup = prices->setup;
    uint64_t batch = prices->step.batch, samples = short_batch_samples(prices);
    struct batch_writes writes;
    prices->short_batch_bytes = (double)prices->step.paged_out_bytes / setup->options.accumulate;
    if (prices->loaded_bytes == 0 && prices->step.paged_out_bytes == 0)
        return;
    if (trainer_batch_writes(trainer, STEP_TRAIN, batch, &writes))
        prices->leaving_bytes = prices->short_leaving_bytes = (double)writes.leaving_bytes;
    if (!is_thorough)
        return;
    if (samples && trainer_batch_writes(trainer, STEP_TRAIN, samples, &writes)) {
        prices->short_batch_bytes = (double)writes.paged_bytes;
        prices->short_leaving_bytes = (double)writes.leaving_bytes;
    }
    prices->validating_bytes = scoring_bytes(prices, trainer, setup->validation);
    prices->testing_bytes = scoring_bytes(prices, trainer, setup->test);
}

static ebb_status find_room(struct prices *prices, struct engine *engine, const char *run_path,
                            ebb_error *error)
{
    struct headroom page, run;
    TRY(ledger_headroom(&engine->ledger, engine->board.options->page_dir, &page, error));
    TRY(ledger_headroom(&engine->ledger, run_path, &run, error));
    prices->page_disk = (struct disk_room){page.bytes_per_day, page.left_bytes};
    prices->run_disk = (struct disk_room){run.bytes_per_day, run.left_bytes};
    prices->shares_disk = page.disk == run.disk;
    return EBB_OK;
}

ebb_status prices_gather(struct prices *prices, const struct setup *setup, ebb_trainer *trainer,
                         const struct outline *outline, bool is_thorough, ebb_error *error)
{
    const char *run_path = outline->folder->path ? outline->folder->path : ".";
    struct file_sizes sizes = trainer_file_sizes(trainer);
    *prices = (struct prices){
        .setup = setup,
        .outline = *outline,
        .step = {sizeof prices->step},
        .front = {sizeof prices->front},
        .checkpoint = {sizeof prices->checkpoint},
        .idle_watts = trainer->engine.power.idle_watts,
        .evaluating_seconds = typical_evaluating_seconds(trainer),
        .sync_seconds = wear_of_folder(run_path).is_card ? CARD_SYNC_SECONDS : DISK_SYNC_SECONDS,
        .least_paged_out_bytes = trainer->engine.least_paged_out_bytes,
        .loaded_bytes = (double)trainer->engine.allowance.loaded_bytes,
        .checkpoint_bytes = file_cost_bytes(sizes.checkpoint_bytes),
        .holds_best = outline->folder->path && setup->validation && held_make_room(trainer),
    };
    ebb_trainer_forecast(trainer, &prices->step);
    if (prices->evaluating_seconds == 0)
        prices->evaluating_seconds =
            EVALUATING_SHARE * prices->step.compute_seconds / setup->options.accumulate;
    TRY(find_room(prices, &trainer->engine, run_path, error));
    ebb_checkpoint_forecast(trainer, run_path, &prices->checkpoint);
    prices->results = results_cost(outline->results, trainer, &prices->checkpoint);
    price_programs(prices, trainer, is_thorough);
    return ebb_trainer_front(trainer, &prices->front, error);
}

ebb_status prices_add_head(struct prices *prices, struct prices *head, struct setup *setup,
                           ebb_error *error)
{
    static const struct results no_results;
    struct outline outline = prices->outline;
    outline.results = &no_results;
    struct ebb_options options = setup->options;
    options.search = EBB_SEARCH_OFF;
    options.solver = options.plan_path = NULL;
    options.notify = NULL;
    options.batch = prices->step.batch;
    options.budget_bytes = prices->step.budget_bytes;
    struct held_body *held = NULL;
    ebb_trainer *trainer = NULL;
    ebb_status status = model_hold_body(&setup->model->model, &held, error);
    setup_offer_front(setup, true, &options);
    if (status == EBB_OK)
        status = ebb_trainer_create(setup->model, &options, &trainer, error);
    if (status == EBB_OK)
        status = prices_gather(head, setup, trainer, &outline, false, error);
    ebb_trainer_destroy(trainer);
    model_release_body(&setup->model->model, &held);
    prices->head = status == EBB_OK ? head : NULL;
    return status;
}

/* ---- Counts ---- */

static double batches_of(const struct prices *prices, uint64_t samples)
{
    return ceil((double)samples / (double)prices->step.batch);
}

uint64_t prices_epoch_steps(const struct prices *prices)
{
    double batches = batches_of(prices, prices->setup->data_info.samples);
    return (uint64_t)fmax(1, ceil(batches / prices->setup->options.accumulate));
}

/* How often each kind of work comes, from the outline's first step to a last one. */
struct counts {
    uint64_t last_step;
    double steps, full_batches, short_batches, validations;
    double bests; /* among the validations */
};

static struct counts count_work(const struct prices *prices, uint64_t last_step)
{
    const struct setup *setup = prices->setup;
    uint64_t first_step = prices->outline.first_step, epoch_steps = prices_epoch_steps(prices);
    uint64_t epochs = last_step / epoch_steps - first_step / epoch_steps;
    struct counts counts = {last_step, (double)(last_step - first_step)};
    double missing_batches = (double)epoch_steps * setup->options.accumulate -
                             batches_of(prices, setup->data_info.samples);
    counts.short_batches = short_batch_samples(prices) ? (double)epochs : 0;
    counts.full_batches = counts.steps * setup->options.accumulate -
                          (double)epochs * missing_batches - counts.short_batches;
    if (setup->validation && counts.steps > 0)
        counts.validations = (double)epochs + (last_step % epoch_steps != 0);
    return counts;
}

/* ---- The parts ---- */

static bool keeps_page(const struct prices *prices)
{
    return prices->outline.folder->path && !prices->outline.folder->is_temporary;
}

static void add_steps(struct total *total, const struct prices *prices, const struct counts *counts)
{
    const struct ebb_forecast *step = &prices->step;
    double accumulate = prices->setup->options.accumulate;
    double short_share = (double)short_batch_samples(prices) / (double)step->batch;
    double full_steps = (counts->full_batches + counts->short_batches * short_share) / accumulate;
    total->part_seconds[TOTAL_STEPS] =
        full_steps * (step->step_seconds - step->paced_seconds) + counts->steps * LOOP_SECONDS;
    total->joules = full_steps * (step->joules - step->paced_seconds * prices->idle_watts);

    /* A change of program sends the resident state home. Accumulating changes it in every step. */
    double changes =
        accumulate > 1 ? counts->steps : fmax(counts->short_batches, counts->validations);
    total->part_bytes[TOTAL_STEPS] =
        counts->full_batches / accumulate * (double)step->paged_out_bytes +
        counts->short_batches * (prices->short_batch_bytes + prices->short_leaving_bytes) +
        (prices->setup->data_info.samples < step->batch ? 0 : changes * prices->leaving_bytes);
}

/* The test set is scored at the end, and a kept page's mistakes may take one more pass. */
static void add_validation(struct total *total, const struct prices *prices,
                           const struct counts *counts)
{
    const struct setup *setup = prices->setup;
    bool passes_again = keeps_page(prices) && mistakes_take_a_pass(setup, setup->test != NULL);
    double validations = counts->validations + (passes_again && !setup->test);
    double tests = 1 + passes_again;
    double batches = (validations * (double)scored_samples(prices, setup->validation) +
                      tests * (double)scored_samples(prices, setup->test)) /
                     (double)prices->step.batch;
    total->part_seconds[TOTAL_VALIDATION] = batches * prices->evaluating_seconds;
    total->part_bytes[TOTAL_VALIDATION] =
        validations * prices->validating_bytes + tests * prices->testing_bytes;
}

static void add_front(struct total *total, const struct prices *prices, const struct counts *counts)
{
    const struct ebb_front *front = &prices->front;
    const struct setup *setup = prices->setup;
    if (!front->output_bytes || counts->steps == 0)
        return;
    double trained = counts->full_batches * (double)prices->step.batch +
                     counts->short_batches * (double)short_batch_samples(prices);
    double validated = (double)scored_samples(prices, setup->validation);
    double tested = (double)scored_samples(prices, setup->test);
    double runs = trained + counts->validations * validated + tested;
    double different = fmin(trained, (double)setup->data_info.samples) + validated + tested;
    double cached_share = fmin(1, (double)front->cached_samples /
                                      ((double)setup->data_info.samples + validated + tested));
    runs = round((front->is_kept ? different : runs) * (1 - cached_share));
    total->front_samples = (uint64_t)runs;
    total->part_seconds[TOTAL_FRONT] = runs * front->sample_seconds;
    total->part_bytes[TOTAL_FRONT] =
        runs * (double)(front->stored_bytes + front->sample_paged_out_bytes);
}

static uint64_t count_timely_checkpoints(const struct prices *prices, const struct counts *counts,
                                         double seconds, bool waits)
{
    const struct interval *every = &prices->setup->arguments->checkpoint_every;
    if (every->steps)
        return counts->last_step / every->steps - prices->outline.first_step / every->steps;
    double interval = every->seconds ? every->seconds : prices->checkpoint.interval_seconds;
    /* Once the account is full, the default interval leaves half of the allowance to the rest. */
    if (!every->seconds && waits && prices->run_disk.bytes_per_day)
        interval = fmax(interval, 2 * prices->checkpoint_bytes * SECONDS_PER_DAY /
                                      (double)prices->run_disk.bytes_per_day);
    /* One falls due during a step, and is saved after it. */
    return (uint64_t)floor(counts->steps / fmax(1, ceil(interval * counts->steps / seconds)));
}

/*
 * A best checkpoint in RAM is written with the next last one. The default interval then counts for
 * each file, so that it leaves fewer of the `timely` last ones.
 */
static uint64_t count_held_bests(const struct prices *prices, const struct counts *counts,
                                 uint64_t *timely, bool saves_at_end)
{
    const struct interval *every = &prices->setup->arguments->checkpoint_every;
    uint64_t bests = (uint64_t)counts->bests;
    if (every->steps || every->seconds)
        return MIN(bests, *timely + saves_at_end);
    uint64_t paired = MIN(bests - MIN(bests, 1), (*timely + 1) / 2);
    *timely -= MIN(paired, *timely / 2);
    return MIN(bests, paired + saves_at_end);
}

/* `seconds` lie between the first step and the last. */
static void add_saves(struct total *total, const struct prices *prices, const struct counts *counts,
                      double seconds)
{
    const struct run_folder *folder = prices->outline.folder;
    uint64_t every = prices->setup->arguments->checkpoint_every.steps, timely = 0;
    total->checkpoints = total->best_checkpoints = 0;
    if (folder->path && counts->steps > 0) {
        timely = count_timely_checkpoints(prices, counts, seconds,
                                          total->part_seconds[TOTAL_WAITING] > 0);
        /* A temporary folder that has no checkpoint by the last step never gets one. */
        bool saves_at_end = !folder->is_temporary || total->is_cut_by_time || timely > 0 ||
                            (counts->validations > 1 && !prices->holds_best) ||
                            prices->outline.first_step > 0;
        bool is_saved = every && counts->last_step % every == 0;
        if (prices->holds_best)
            total->best_checkpoints =
                count_held_bests(prices, counts, &timely, saves_at_end && !is_saved);
        else if (saves_at_end)
            total->best_checkpoints = (uint64_t)counts->bests;
        total->checkpoints = timely + total->best_checkpoints + (saves_at_end && !is_saved);
    }
    double saves = (double)total->checkpoints;
    total->part_seconds[TOTAL_CHECKPOINTS] =
        saves * (prices->checkpoint.seconds + CHECKPOINT_SYNCS * prices->sync_seconds);
    total->part_bytes[TOTAL_CHECKPOINTS] = saves * prices->checkpoint_bytes;

    double results = (double)prices->outline.results->count;
    total->part_seconds[TOTAL_RESULTS] =
        prices->results.seconds + results * FILE_SYNCS * prices->sync_seconds +
        (folder->path ? RUN_FOLDER_SYNCS * prices->sync_seconds : 0);
    if (keeps_page(prices) && !total->is_cut_by_time &&
        answers_are_possible(prices->setup, prices->outline.results))
        total->part_seconds[TOTAL_RESULTS] +=
            answers_seconds(prices->setup, &prices->step, total->part_seconds[TOTAL_STEPS]);
    double bytes = prices->results.bytes + (keeps_page(prices) ? REPORT_BYTES : 0);
    if (folder->path)
        bytes += FOLDER_BYTES + counts->steps * METRICS_LINE_BYTES +
                 counts->validations * METRICS_SCORE_BYTES +
                 TALLY_BLOCK_BYTES * fmin(counts->steps, saves + seconds / WRITEBACK_SECONDS);
    total->part_bytes[TOTAL_RESULTS] = bytes;
}

/* The allowance is earned while the run works, too. */
static double wait_on(const struct disk_room *disk, double bytes, double working_seconds)
{
    if (disk->bytes_per_day == 0)
        return 0;
    double seconds_per_byte = SECONDS_PER_DAY / (double)disk->bytes_per_day;
    return fmax(0, fmax(-disk->left_bytes * seconds_per_byte,
                        (bytes - disk->left_bytes) * seconds_per_byte - working_seconds));
}

/* Nothing waits for the last step's paging, or for what is saved after it. */
static double waiting_seconds(const struct total *total, const struct prices *prices,
                              const struct counts *counts, double working_seconds)
{
    if (counts->steps == 0)
        return 0;
    double earlier_share = 1 - 1 / counts->steps;
    double paged_bytes =
        prices->loaded_bytes +
        earlier_share * (total->part_bytes[TOTAL_FRONT] + total->part_bytes[TOTAL_STEPS] +
                         total->part_bytes[TOTAL_VALIDATION]);
    uint64_t closing_saves = MIN(total->checkpoints, 1U + (total->best_checkpoints > 0));
    double saved_bytes = (double)(total->checkpoints - closing_saves) * prices->checkpoint_bytes;
    if (prices->outline.folder->path)
        saved_bytes += (counts->steps - 1) * METRICS_LINE_BYTES;
    working_seconds *= earlier_share;
    double seconds = prices->shares_disk
                         ? wait_on(&prices->page_disk, paged_bytes + saved_bytes, working_seconds)
                         : fmax(wait_on(&prices->page_disk, paged_bytes, working_seconds),
                                wait_on(&prices->run_disk, saved_bytes, working_seconds));
    /* The plan also knows of other boards' waits, and of another board's allowance. */
    bool is_planned_for_others = prices->setup->options.cluster != NULL ||
                                 prices->step.max_writes_bytes != prices->page_disk.bytes_per_day;
    return is_planned_for_others ? fmax(seconds, (counts->steps - 1) * prices->step.paced_seconds)
                                 : seconds;
}

static struct total add_up_phase(const struct prices *prices, uint64_t last_step,
                                 bool is_cut_by_time, double most_bests)
{
    struct counts counts = count_work(prices, last_step);
    counts.bests = fmin(counts.validations, most_bests);
    struct total total = {.steps = (uint64_t)counts.steps, .is_cut_by_time = is_cut_by_time};
    double *seconds = total.part_seconds;
    seconds[TOTAL_START] = prices->outline.start_seconds + prices->results.reading_seconds;
    total.part_bytes[TOTAL_START] = (double)prices->outline.start_bytes + prices->loaded_bytes;
    add_steps(&total, prices, &counts);
    add_validation(&total, prices, &counts);
    add_front(&total, prices, &counts);
    for (int round = 0; round < SETTLING_ROUNDS; round++) {
        double working = seconds[TOTAL_FRONT] + seconds[TOTAL_STEPS] + seconds[TOTAL_VALIDATION];
        add_saves(&total, prices, &counts, working + seconds[TOTAL_WAITING]);
        seconds[TOTAL_WAITING] =
            waiting_seconds(&total, prices, &counts, working + seconds[TOTAL_CHECKPOINTS]);
    }
    /* A save, too, sends the resident state home, unless a change of program just has. */
    if (total.steps > 0 && (prices->outline.results->count || total.checkpoints))
        total.part_bytes[TOTAL_STEPS] +=
            prices->leaving_bytes * fmax((double)(total.checkpoints - total.best_checkpoints), 1) -
            (counts.validations > 0 || counts.short_batches > 0 ? prices->leaving_bytes : 0);
    for (int part = 0; part < TOTAL_PART_COUNT; part++) {
        total.seconds += seconds[part];
        total.bytes += total.part_bytes[part];
    }
    double busy_watts = seconds[TOTAL_STEPS] > 0 ? total.joules / seconds[TOTAL_STEPS] : 0;
    total.joules = busy_watts * (total.seconds - seconds[TOTAL_WAITING]) +
                   prices->idle_watts * seconds[TOTAL_WAITING];
    return total;
}

/* The later phase is priced as a run that resumes where the head's ends. */
static struct total add_up_phases(const struct prices *prices, uint64_t last_step,
                                  bool is_cut_by_time, double most_bests)
{
    if (!prices->head)
        return add_up_phase(prices, last_step, is_cut_by_time, most_bests);
    struct prices head = *prices->head, later = *prices;
    head.outline.start_seconds = prices->outline.start_seconds;
    later.outline.first_step =
        MAX(MIN(setup_head_steps(prices->setup), last_step), prices->outline.first_step);
    later.outline.start_bytes = 0;
    struct total first = add_up_phase(&head, later.outline.first_step, true, most_bests);
    later.run_disk.left_bytes -= first.bytes;
    later.page_disk.left_bytes -= later.shares_disk ? first.bytes : 0;
    struct total total = add_up_phase(&later, last_step, is_cut_by_time, most_bests);
    total.steps += first.steps;
    total.front_samples += first.front_samples;
    total.checkpoints += first.checkpoints;
    total.best_checkpoints += first.best_checkpoints;
    for (int part = 0; part < TOTAL_PART_COUNT; part++) {
        total.part_seconds[part] += first.part_seconds[part];
        total.part_bytes[part] += first.part_bytes[part];
    }
    total.seconds += first.seconds;
    total.bytes += first.bytes;
    total.joules += first.joules;
    return total;
}

/* A run with --patience is meant to stop improving, so it is not refused for all its bests. */
static struct total add_up(const struct prices *prices, uint64_t last_step, bool is_cut_by_time)
{
    struct total total = add_up_phases(prices, last_step, is_cut_by_time, INFINITY);
    double patience = (double)prices->setup->arguments->patience;
    if (patience > 0 && total_mostly_waits(&total)) {
        struct total stopped = add_up_phases(prices, last_step, is_cut_by_time, patience + 1);
        total.may_stop_in_time = !total_mostly_waits(&stopped);
    }
    return total;
}

struct total total_of(const struct prices *prices, uint64_t last_step)
{
    uint64_t fitting = prices->outline.first_step;
    double most_seconds = prices->setup->arguments->max_seconds;
    struct total total = add_up(prices, MAX(last_step, fitting), false);
    if (most_seconds == 0 || total.seconds <= most_seconds || total.steps == 0)
        return total;
    /* A run takes one step whatever the time, unless it would have to wait for that one. */
    if (add_up(prices, fitting + 1, true).part_seconds[TOTAL_WAITING] < most_seconds)
        fitting++;
    for (uint64_t too_many = last_step; too_many - fitting > 1;) {
        uint64_t middle = fitting + (too_many - fitting) / 2;
        *(add_up(prices, middle, true).seconds <= most_seconds ? &fitting : &too_many) = middle;
    }
    return add_up(prices, fitting, fitting < last_step);
}

struct prices prices_at_least(const struct prices *prices)
{
    struct prices least = *prices;
    if (least.step.is_worst_case) {
        least.step.paged_out_bytes = least.least_paged_out_bytes;
        least.step.step_seconds -= least.step.paced_seconds;
        least.short_batch_bytes = least.step.paced_seconds = 0;
    }
    return least;
}

bool total_mostly_waits(const struct total *total)
{
    double seconds = total->part_seconds[TOTAL_WAITING];
    return !total->may_stop_in_time && seconds > LONG_WAIT_SECONDS &&
           seconds > MOST_WAITING_SHARE * total->seconds;
}
