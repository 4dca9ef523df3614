/* The forecast of a whole run: its start, steps, validation, saves and waits for the allowance. */
#ifndef RUNTIME_FIT_TOTAL_TOTAL_H
#define RUNTIME_FIT_TOTAL_TOTAL_H

#include "runtime/fit/folder/results.h"

#include <stdio.h>

enum total_part {
    TOTAL_START,
    TOTAL_FRONT, /* frozen first layers that run apart from the steps */
    TOTAL_STEPS,
    TOTAL_VALIDATION,
    TOTAL_CHECKPOINTS,
    TOTAL_RESULTS, /* with the metrics and the page */
    TOTAL_WAITING,
    TOTAL_PART_COUNT
};

/* What a run is to do, beside what its setup says. */
struct outline {
    const struct run_folder *folder;
    const struct results *results;
    uint64_t first_step;
    double start_seconds; /* these two are what it costs to get as far as a plan */
    uint64_t start_bytes;
};

/* How a disk's allowance stands. All zeros is no limit. */
struct disk_room {
    uint64_t bytes_per_day;
    double left_bytes; /* before a step waits; negative if one would now */
};

/* All that a total is worked out from. It outlives the trainer. */
struct prices {
    const struct setup *setup;
    struct outline outline;
    struct ebb_forecast step;
    struct ebb_checkpoint_cost checkpoint;
    struct results_cost results;
    struct ebb_front front;
    double idle_watts, evaluating_seconds, sync_seconds;
    uint64_t least_paged_out_bytes; /* of a step that is forecast for its worst case */
    double loaded_bytes, checkpoint_bytes;
    double leaving_bytes, short_batch_bytes, short_leaving_bytes;
    double validating_bytes, testing_bytes; /* paged by one pass over that set */
    struct disk_room page_disk, run_disk;
    bool shares_disk;
    bool holds_best;           /* in RAM */
    const struct prices *head; /* of the steps in which the head trains alone, if any remain */
};

/* Where the run cannot know, it takes the most: every validation is the best, and none stops it. */
struct total {
    uint64_t steps; /* that this process takes */
    uint64_t checkpoints, best_checkpoints;
    uint64_t front_samples;
    bool is_cut_by_time;
    bool may_stop_in_time; /* it mostly waits only if it saves more bests than --patience needs */
    double part_seconds[TOTAL_PART_COUNT], part_bytes[TOTAL_PART_COUNT];
    double seconds, bytes, joules;
};

/* ---- total.c ---- */

/*
 * `trainer` has not loaded. If `is_thorough`, a step that pages has its other programs planned.
 * Room for the best checkpoint is set aside here, since the prices depend on whether there is any.
 */
ebb_status prices_gather(struct prices *prices, const struct setup *setup, ebb_trainer *trainer,
                         const struct outline *outline, bool is_thorough, ebb_error *error);

/* Plans the head's phase beside the setup's trainer, and gives `prices` its prices in `head`. */
ebb_status prices_add_head(struct prices *prices, struct prices *head, struct setup *setup,
                           ebb_error *error);

/* Of a run that ends after step `last_step`, or by --max-time. */
struct total total_of(const struct prices *prices, uint64_t last_step);

/* A dynamic model is refused by a low estimate of its paging, and not by its worst case. */
struct prices prices_at_least(const struct prices *prices);

/* Whether it is sure to wait for over an hour, and for over three quarters of its time. */
bool total_mostly_waits(const struct total *total);

uint64_t prices_epoch_steps(const struct prices *prices);

/* ---- tell.c ---- */

void total_tell(struct listener *listener, const struct prices *prices, const struct total *total);

/* Adds its figures to an event, as json_with() does. `total` is NULL for an endless run. */
json_t *json_with_total(json_t *event, const struct total *total);

/* Opens a report's page. */
void total_print_html(FILE *stream, const struct total *total);

/* "3 s to start, 2 min 10 s in steps" and "4 MiB to start, 2 GiB by paging". */
ebb_error total_describe_time(const struct total *total);
ebb_error total_describe_writes(const struct total *total);

/* ---- ways.c ---- */

/*
 * Returns EBB_NO_PLAN, with the cost of the run and of the nearest settings that do not mostly
 * wait. It plans those, which destroys the setup's trainer and changes what its model trains.
 */
ebb_status total_refuse(struct setup *setup, const struct prices *prices, const struct total *total,
                        ebb_error *error);

#endif
