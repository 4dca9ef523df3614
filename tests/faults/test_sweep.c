/*
 * Fails the calls of a small run in turn, each in a process of its own. By default a sample of them
 * is failed; EBB_FAULT_STRIDE=1 fails every one, and EBB_FAULT_CALL=N that one alone.
 */
#include "base/sizes.h"
#include "tests/faults/faults.h"
#include "tests/faults/run.h"

#include <ebbtrain/checkpoint.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SAMPLED_CALLS 5
#define LEAST_LASTING_STRIDE 7 /* between the calls from which on all fail */
#define HANG_SECONDS 200

struct sweep {
    struct run run;
    enum fault fault;
    bool lasts;
    const char *cause; /* in the message of a run that fails */
    uint64_t digest;   /* of a good run's result */
    double loss;
};

static size_t count_descriptors(void)
{
    glob_t found = {0};
    glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static bool has_last_checkpoint(const struct run *run)
{
    ebb_checkpoint *checkpoint;
    if (ebb_checkpoint_open(run->checkpoint, &checkpoint, NULL) != EBB_OK)
        return run->saved_checkpoints == 0;
    struct ebb_checkpoint_info info = {sizeof info};
    ebb_checkpoint_describe(checkpoint, &info);
    ebb_checkpoint_close(checkpoint);
    return info.batches >= (uint64_t)run->saved_checkpoints;
}

/* NULL, or what is wrong with how the run took the fault. */
static const char *judge(struct sweep *sweep, uint64_t call, ebb_error *error)
{
    struct run *run = &sweep->run;
    run_clear(run);
    size_t descriptors = count_descriptors();
    faults_arm(sweep->fault, call, sweep->lasts);
    ebb_status status = run_whole(run, error);
    faults_disarm();
    if (faults_live_blocks() > 0)
        return "it leaked memory";
    if (count_descriptors() != descriptors)
        return "it leaked a descriptor";
    uint64_t digest = file_digest(run->result);
    if (status == EBB_OK ? digest != sweep->digest || run->loss != sweep->loss
                         : digest && digest != sweep->digest)
        return "the result is wrong";
    if (!has_last_checkpoint(run))
        return "the last checkpoint is lost";
    if (status == EBB_OK)
        return NULL;
    if (!sweep->cause)
        return "it did not go on";
    return error->status == status && strstr(error->message, sweep->cause)
               ? NULL
               : "the cause is not told";
}

static void try_call(struct sweep *sweep, uint64_t call)
{
    pid_t child = fork();
    if (child == 0) {
        alarm(HANG_SECONDS);
        ebb_error error = {0};
        const char *wrong = judge(sweep, call, &error);
        if (wrong)
            printf("\n    call %" PRIu64 ": %s: %s", call, wrong, error.message);
        _exit(wrong != NULL);
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0, "call %" PRIu64 "%s: wait status %d", call,
          sweep->lasts ? " and all after" : "", status);
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

/* The first run fills the profile, and the second counts the calls. */
static void sweep_run(struct run run, enum fault fault, const char *cause)
{
    uint64_t calls = 0;
    for (int i = 0; i < 2; i++) {
        run_clear(&run);
        faults_arm(fault, UINT64_MAX, false);
        REQUIRE_OK(run_whole(&run, &test_error));
        calls = faults_disarm();
    }
    REQUIRE(calls > 0 && faults_live_blocks() == 0);
    REQUIRE(run.lora_rank ||
            (run.frozen ? run.forecast.paged_in_bytes : run.forecast.paged_out_bytes) > 0);
    struct sweep sweep = {run, fault, false, cause, file_digest(run.result), run.loss};
    uint64_t stride = MAX(setting("EBB_FAULT_STRIDE", calls / SAMPLED_CALLS), 1);
    uint64_t only = setting("EBB_FAULT_CALL", 0);
    printf("(%" PRIu64 " calls) ", calls);
    for (int lasts = 0; lasts <= (cause != NULL); lasts++) {
        sweep.lasts = lasts;
        stride = lasts ? MAX(stride, LEAST_LASTING_STRIDE) : stride;
        for (uint64_t call = only ? only : (stride + 1) / 2; call <= (only ? only : calls);
             call += stride)
            try_call(&sweep, call);
    }
}

static void sweep_both_back_ends(enum fault fault, const char *cause)
{
    sweep_run(paged_run(EBB_IO_THREADS), fault, cause);
    if (uring_works())
        sweep_run(paged_run(EBB_IO_AUTO), fault, cause);
    else
        test_skip("io_uring");
}

static void allocations_fail(void)
{
    sweep_run(paged_run(EBB_IO_THREADS), FAULT_MEMORY, "");
}

static void an_exported_model_meets_faults(void)
{
    sweep_run(adapted_run(), FAULT_IO, "Input/output error");
    sweep_run(adapted_run(), FAULT_MEMORY, "");
}

static void reading_the_model_again_meets_faults(void)
{
    struct run run = rereading_run(EBB_IO_AUTO);
    sweep_run(run, FAULT_IO, "Input/output error");
    sweep_run(run, FAULT_MEMORY, "");
    sweep_run(rereading_run(EBB_IO_THREADS), FAULT_PASSING, NULL);
}

static void io_calls_fail(void)
{
    sweep_both_back_ends(FAULT_IO, "Input/output error");
}

static void the_disk_fills(void)
{
    sweep_both_back_ends(FAULT_FULL, "No space left");
}

static void passing_trouble_is_retried(void)
{
    sweep_both_back_ends(FAULT_PASSING, NULL);
}

static void a_tile_reads_back_wrong(void)
{
    sweep_both_back_ends(FAULT_WRONG_TILE, "wrong checksum");
}

TEST_MAIN(TEST(allocations_fail), TEST(an_exported_model_meets_faults),
          TEST(reading_the_model_again_meets_faults), TEST(io_calls_fail), TEST(the_disk_fills),
          TEST(passing_trouble_is_retried), TEST(a_tile_reads_back_wrong))
