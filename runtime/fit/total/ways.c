/*
 * The ways out of a run that would mostly wait. Each is planned with the search off, which a real
 * run improves on. Planning maps no arena and a larger budget keeps the tiles, so it all stays
 * inside the budget that was given.
 */
#include "base/clock.h"
#include "model/detection/detector.h"
#include "model/handle.h"
#include "runtime/fit/total/total.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* After this long only the plans that matter most are begun, so that a slow board gets those too.
 */
#define TRYING_SECONDS 20
#define BISECTIONS 4
#define LORA_RANK 8

/* What io/wear.c allows an SSD of 256 GB. */
#define SSD_BYTES_PER_DAY UINT64_C(84000000000)

struct ways {
    struct setup *setup;
    const struct prices *prices;
    const struct total *total;
    struct ebb_options options;
    double start_seconds;
    uint64_t ram_bytes; /* of the latest plan */
    ebb_error list;
};

static void offer(struct ways *ways, const ebb_error *way, const struct total *total)
{
    error_append(&ways->list, "%s%s takes about %s", *ways->list.message ? "; " : "", way->message,
                 format_seconds(total->seconds).text);
}

static bool has_time(const struct ways *ways, double seconds)
{
    return clock_seconds() - ways->start_seconds < seconds;
}

/* Whether the run has a plan with these options that does not mostly wait. */
static bool try_options(struct ways *ways, const struct ebb_options *options, struct total *total)
{
    if (ways->setup->listener->stop->is_requested)
        return false;
    struct setup trial = *ways->setup;
    struct prices prices;
    ebb_error ignored;
    trial.options = *options;
    bool is_priced = ebb_trainer_create(trial.model, options, &trial.trainer, &ignored) == EBB_OK &&
                     prices_gather(&prices, &trial, trial.trainer, &ways->prices->outline, false,
                                   &ignored) == EBB_OK;
    ebb_trainer_destroy(trial.trainer);
    if (!is_priced)
        return false;
    trial.forecast = prices.step;
    ways->ram_bytes = prices.step.ram_bytes;
    prices = prices_at_least(&prices);
    *total = total_of(&prices, setup_steps(&trial));
    return !total_mostly_waits(total);
}

/* ---- By planning ---- */

/*
 * The largest comes first: it is the quickest to plan, it settles whether any budget helps, and
 * what it uses bounds the search. A budget that only just escapes the refusal is of little use
 * beside one that hardly waits.
 */
static void try_budgets(struct ways *ways, const char *beside)
{
    struct ebb_options options = ways->options;
    struct ebb_condition board = {sizeof board};
    struct total total, best;
    ebb_board_condition(&board);
    options.tile_bytes = ways->prices->step.tile_bytes;
    options.budget_bytes = board.available_bytes / MIB * MIB;
    uint64_t low_bytes = ways->prices->step.budget_bytes;
    if (options.budget_bytes <= low_bytes || !try_options(ways, &options, &best))
        return;
    uint64_t high_bytes =
        MIN(options.budget_bytes, round_up(ways->ram_bytes + ways->ram_bytes / 8, MIB));
    double most_seconds = 2 * best.seconds;
    for (int i = 0; i < BISECTIONS && high_bytes > low_bytes + low_bytes / 8; i++) {
        if (i > 0 && !has_time(ways, TRYING_SECONDS / 2.0))
            break;
        options.budget_bytes =
            round_up((uint64_t)sqrt((double)low_bytes * (double)high_bytes), MIB);
        if (try_options(ways, &options, &total) && total.seconds < most_seconds) {
            high_bytes = options.budget_bytes;
            best = total;
        } else {
            low_bytes = options.budget_bytes;
        }
    }
    ebb_error way;
    error_set(&way, EBB_OK, "%s%s--budget %" PRIu64 "M", beside, *beside ? " with " : "",
              high_bytes / MIB);
    offer(ways, &way, &best);
}

/* The smallest comes first, since it settles whether any helps. */
static void try_batches(struct ways *ways)
{
    struct ebb_options options = ways->options;
    struct total total, best;
    size_t fitting = 0;
    for (size_t divisor = 8; divisor >= 2; divisor /= 2) {
        options.batch = ways->options.batch / divisor;
        if (options.batch == 0)
            continue;
        if ((fitting && !has_time(ways, TRYING_SECONDS)) || !try_options(ways, &options, &total))
            break;
        fitting = options.batch;
        best = total;
    }
    ebb_error way;
    error_set(&way, EBB_OK, "--batch %zu", fitting);
    if (fitting)
        offer(ways, &way, &best);
}

static void try_optimizers(struct ways *ways)
{
    static const char *const leaner[] = {"adamw8bit", "adafactor"};
    struct ebb_options options = ways->options;
    struct total total;
    bool has_momentum = options.momentum > 0;
    if (options.optimizer == EBB_SGD && !has_momentum)
        return;
    options.momentum = 0;
    for (size_t i = 0; i < COUNT_OF(leaner) && has_time(ways, TRYING_SECONDS); i++) {
        for (int known = 0; optimizer_names[known]; known++) {
            options.optimizer = (enum ebb_optimizer)known;
            if (strcmp(optimizer_names[known], leaner[i]) != 0 ||
                options.optimizer == ways->options.optimizer ||
                !try_options(ways, &options, &total))
                continue;
            ebb_error way;
            error_set(&way, EBB_OK, "--optimizer %s%s", leaner[i],
                      has_momentum ? " with no momentum" : "");
            offer(ways, &way, &total);
            return;
        }
    }
}

/* The glob of the last layer that trains, if weights are named by their layers. */
static bool name_last_layer(const ebb_model *model, char *glob, size_t capacity)
{
    const char *last = NULL;
    struct ebb_tensor_info weight = {.size = sizeof weight};
    for (size_t i = 0; ebb_model_weight(model, i, &weight); i++)
        if (weight.role == EBB_ROLE_TRAINED && strrchr(weight.name, '.'))
            last = weight.name;
    return last && !strpbrk(last, "'*?[\\") &&
           (size_t)snprintf(glob, capacity, "%.*s*", (int)(strrchr(last, '.') + 1 - last), last) <
               capacity;
}

/* If nothing has helped so far, a larger budget may help beside the change. */
static void try_changed_model(struct ways *ways, const ebb_error *way)
{
    struct total total;
    if (try_options(ways, &ways->options, &total))
        offer(ways, way, &total);
    else if (!*ways->list.message)
        try_budgets(ways, way->message);
}

/* These change the model for good, so they come last. Fresh weights gain nothing from either. */
static void try_fewer_weights(struct ways *ways)
{
    const struct arguments *arguments = ways->setup->arguments;
    ebb_model *model = ways->setup->model;
    ebb_error way;
    char glob[200];
    if (!ways->setup->model_path || arguments->lora_rank || arguments->train.count)
        return;
    /*
     * A language model's last layer is a norm or its vocabulary, and a detector's scores one size
     * of object. Alone they learn little; but what is new in a detector trains with any choice.
     */
    struct detector detector;
    bool is_detector = model_find_detector(&model->model, &detector);
    bool learns_enough = is_detector ? detector.logits[0]->inputs[1]->is_new_head
                                     : ways->options.loss != EBB_LOSS_CAUSAL_LM;
    if (learns_enough && name_last_layer(model, glob, sizeof glob) &&
        ebb_model_train(model, glob, &way) == EBB_OK) {
        error_set(&way, EBB_OK, "--train '%s', %s alone,", glob,
                  is_detector ? "the new layers" : "the last layer");
        try_changed_model(ways, &way);
    }
    if (ebb_model_add_lora(model, LORA_RANK, LORA_RANK, NULL, &way) == EBB_OK) {
        error_set(&way, EBB_OK, "--lora %d", LORA_RANK);
        try_changed_model(ways, &way);
    }
}

static void try_plans(struct ways *ways)
{
    const struct total *total = ways->total;
    bool pages = total->part_bytes[TOTAL_STEPS] > total->part_bytes[TOTAL_CHECKPOINTS] / 8;
    if (pages)
        try_budgets(ways, "");
    if (ways->prices->outline.first_step > 0) /* the others would begin another run */
        return;
    if (pages)
        try_batches(ways);
    try_optimizers(ways);
    try_fewer_weights(ways);
}

/* ---- By arithmetic ---- */

static void try_fewer_saves(struct ways *ways)
{
    const struct total *whole = ways->total;
    uint64_t epoch_steps = prices_epoch_steps(ways->prices);
    uint64_t first = ways->prices->outline.first_step / epoch_steps, fitting = first;
    if (whole->part_bytes[TOTAL_CHECKPOINTS] + whole->part_bytes[TOTAL_RESULTS] <
        whole->part_bytes[TOTAL_STEPS])
        return;
    for (uint64_t too_many = setup_steps(ways->setup) / epoch_steps + 1; too_many - fitting > 1;) {
        uint64_t middle = fitting + (too_many - fitting) / 2;
        /* An epoch is kept in hand, since each block past the allowance is a wait. */
        struct total total = total_of(ways->prices, (middle + 1) * epoch_steps);
        bool waits = total.part_seconds[TOTAL_WAITING] > total.seconds / 2;
        *(waits ? &too_many : &fitting) = middle;
    }
    ebb_error way;
    struct total total = total_of(ways->prices, fitting * epoch_steps);
    error_set(&way, EBB_OK, "--epochs %" PRIu64, fitting);
    if (fitting > first)
        offer(ways, &way, &total);

    struct arguments arguments = *ways->setup->arguments;
    struct setup setup = *ways->setup;
    struct prices prices = *ways->prices;
    arguments.checkpoint_every = (struct interval){0};
    setup.arguments = &arguments;
    prices.setup = &setup;
    total = total_of(&prices, setup_steps(&setup));
    error_set(&way, EBB_OK, "leaving out --checkpoint-every");
    if (!total_mostly_waits(&total))
        offer(ways, &way, &total);
}

static uint64_t least_allowance(const struct prices *prices)
{
    uint64_t page_bytes = prices->page_disk.bytes_per_day,
             run_bytes = prices->run_disk.bytes_per_day;
    uint64_t bytes =
        page_bytes && run_bytes ? MIN(page_bytes, run_bytes) : MAX(page_bytes, run_bytes);
    return bytes ? bytes : prices->step.max_writes_bytes;
}

/* It is offered even if it still waits, since it is the one way that needs no other setting. */
static void try_another_disk(struct ways *ways)
{
    struct prices prices = *ways->prices;
    if (least_allowance(&prices) >= SSD_BYTES_PER_DAY)
        return;
    prices.page_disk = (struct disk_room){SSD_BYTES_PER_DAY, (double)SSD_BYTES_PER_DAY};
    prices.shares_disk = true;
    prices.step.max_writes_bytes = SSD_BYTES_PER_DAY;
    struct total total = total_of(&prices, setup_steps(ways->setup));
    if (total.part_seconds[TOTAL_WAITING] > 0 && prices.step.paged_out_bytes) {
        prices.page_disk.left_bytes = prices.loaded_bytes; /* a long run is paced from its start */
        total = total_of(&prices, setup_steps(ways->setup));
    }
    ebb_error way;
    error_set(&way, EBB_OK, "an SSD of 256 GB for --page-dir and --run-dir%s",
              ways->setup->arguments->max_writes_bytes ? ", at its own allowance," : "");
    offer(ways, &way, &total);
}

/* ---- The message ---- */

static double overspent_seconds(const struct disk_room *disk)
{
    return disk->bytes_per_day ? -disk->left_bytes / (double)disk->bytes_per_day * 86400 : 0;
}

static void describe_run(const struct prices *prices, const struct total *total, ebb_error *error)
{
    error_set(error, EBB_NO_PLAN,
              "this run would take %s, and wait %s of that for its write allowance of %s a day. It "
              "writes %s",
              format_seconds(total->seconds).text,
              format_seconds(total->part_seconds[TOTAL_WAITING]).text,
              format_bytes(least_allowance(prices)).text, total_describe_writes(total).message);
    double seconds =
        fmax(overspent_seconds(&prices->page_disk), overspent_seconds(&prices->run_disk));
    if (seconds >= 60)
        error_append(error, ". Earlier runs have spent the allowance for the next %s",
                     format_seconds(seconds).text);
}

ebb_status total_refuse(struct setup *setup, const struct prices *prices, const struct total *total,
                        ebb_error *error)
{
    struct ways ways = {setup, prices, total, setup->options, clock_seconds()};
    ways.options.notify = NULL;
    ways.options.search = EBB_SEARCH_OFF;
    ways.options.solver = ways.options.plan_path = NULL;
    ways.options.plan_effort = 0;
    ways.options.waiting_plans = EBB_WAITING_REFUSED;
    ways.options.records_timeline = false;
    ways.options.batch = prices->step.batch;
    ways.options.budget_bytes = prices->step.budget_bytes;

    /* No plan helps a run that would wait for long before its first step. */
    struct total first = total_of(prices, prices->outline.first_step + 1);
    if (!setup->options.cluster && !total_mostly_waits(&first)) {
        tell_note(setup->listener, "this run would mostly wait for its write allowance. Planning "
                                   "some that would not");
        setup_destroy_trainer(setup);
        try_plans(&ways);
    }
    try_fewer_saves(&ways);
    try_another_disk(&ways);

    describe_run(prices, total, error);
    if (*ways.list.message)
        error_append(error, ". The nearest ways out: %s", ways.list.message);
    error_append(error,
                 ". --wait-for-writes starts it as it is, and --max-writes allows more wear");
    return EBB_NO_PLAN;
}
