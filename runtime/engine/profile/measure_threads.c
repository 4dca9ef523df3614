/*
 * Fewer threads than cores win where some cores are slow, or share a cache or a bus that they
 * overwhelm. The trial is a tall, thin product, like a 1x1 convolution's, which needs both.
 */
#include "runtime/engine/profile/measure_threads.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "runtime/engine/profile/sgemm_load.h"

#include <math.h>
#include <time.h>

#define ROWS_FOR_A_CORE 1024
#define WIDTH 128
#define PASSES 3
#define RUNS 4
#define ENOUGH_SECONDS 0.5 /* the trials are dropped if they take longer */
#define LEAST_GAIN 1.1     /* the speed-up that a smaller count must show */
#define LEAST_BUSY_FRACTION 0.8

int threads_choose(const struct thread_trial *trials, size_t count)
{
    const struct thread_trial *best = trials;
    /* Trials on a busy board are ignored, or the count would stay low after that work ends. */
    for (size_t i = 1; i < count && trials[0].busy_fraction >= LEAST_BUSY_FRACTION; i++)
        if (trials[i].seconds * LEAST_GAIN < trials[0].seconds && trials[i].seconds < best->seconds)
            best = &trials[i];
    return best->threads;
}

static double process_cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static void run_trial(const struct sgemm_load *load, struct thread_trial *trial, double end_seconds)
{
    double start = clock_seconds(), start_cpu = process_cpu_seconds();
    for (int run = 0; run < RUNS && clock_seconds() < end_seconds; run++) {
        double before = clock_seconds();
        sgemm_load_run(load, 0);
        trial->seconds = fmin(trial->seconds, clock_seconds() - before);
    }
    trial->busy_fraction +=
        (process_cpu_seconds() - start_cpu) / (clock_seconds() - start) / trial->threads / PASSES;
}

/* Leaves the board with any of the counts tried. */
static ebb_status measure_threads(struct board *board, int *threads, ebb_error *error)
{
    int cores = *threads = board->threads;
    const int counts[] = {cores, cores - 1, cores * 3 / 4, cores / 2};
    struct thread_trial trials[COUNT_OF(counts)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i] > 0 && (count == 0 || counts[i] < trials[count - 1].threads))
            trials[count++] = (struct thread_trial){counts[i], INFINITY};

    struct sgemm_load load;
    TRY(sgemm_load_open_tall(&load, board, (int64_t)cores * ROWS_FOR_A_CORE, WIDTH,
                             board_room_bytes(board), error));
    ebb_status status = EBB_OK;
    double end_seconds = clock_seconds() + ENOUGH_SECONDS;
    for (size_t i = 0; i < PASSES * count && status == EBB_OK; i++) {
        status = board_set_threads(board, trials[i % count].threads, error);
        if (status == EBB_OK)
            run_trial(&load, &trials[i % count], end_seconds);
    }
    sgemm_load_close(&load);
    if (clock_seconds() < end_seconds)
        *threads = threads_choose(trials, count);
    return status;
}

/* The cache has a file for each count, and the next run looks in that of one thread a core. */
static ebb_status keep_in_cache(struct board *board, int best_threads, ebb_error *error)
{
    struct profile profile;
    ebb_status status = profile_load(&profile, board, error);
    profile.best_threads = best_threads;
    profile.has_changed = true;
    if (status == EBB_OK)
        status = profile_save(&profile, board, error);
    profile_free(&profile);
    return status;
}

ebb_status profile_open(struct profile *profile, struct board *board, bool afresh, ebb_error *error)
{
    int cores = board->threads;
    if (!board->threads_are_open || cores == 1 || board_room_bytes(board) < PROFILE_WORKING_BYTES)
        return profile_load(profile, board, error);
    int threads = afresh ? 0 : profile_kept_threads(board);
    bool measures = threads == 0;
    if (measures)
        TRY(measure_threads(board, &threads, error));
    if (measures && threads < cores && !board->options->profile_path) {
        TRY(board_set_threads(board, cores, error));
        TRY(keep_in_cache(board, threads, error));
    }
    TRY(board_set_threads(board, MIN(threads, cores), error));
    TRY(profile_load(profile, board, error));
    if (measures && !profile->is_foreign) {
        profile->best_threads = threads;
        profile->has_changed = true;
    }
    return EBB_OK;
}
