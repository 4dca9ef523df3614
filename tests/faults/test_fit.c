/*
 * Fails the allocations of a whole job in turn. By default a sample of them is failed;
 * EBB_FAULT_STRIDE=1 fails every one.
 */
#include "base/sizes.h"
#include "tests/faults/faults.h"
#include "tests/faults/run.h"

#include <ebbtrain/fit.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define SAMPLED_CALLS 20

static const char *model, *data;

static bool go_on(void *context, const struct ebb_event *event)
{
    (void)context, (void)event;
    return true;
}

static ebb_status fit_in(const char *run_dir, ebb_error *error)
{
    const char *const recipe[][2] = {{"data", data},    {"run-dir", run_dir}, {"val", "0.25"},
                                     {"steps", "2"},    {"threads", "1"},     {"tile", "1M"},
                                     {"search", "off"}, {"budget", "256M"}};
    ebb_settings *settings;
    ebb_status status = ebb_settings_create(&settings, error);
    for (size_t i = 0; status == EBB_OK && i < COUNT_OF(recipe); i++)
        status = ebb_settings_set(settings, recipe[i][0], recipe[i][1], error);
    if (status == EBB_OK)
        status = ebb_fit(model, settings, go_on, NULL, error);
    ebb_settings_destroy(settings);
    return status;
}

struct attempt {
    ebb_status status;
    ebb_error error;
    uint64_t calls, digest;
    size_t leaked_blocks;
};

/* Runs in a new folder, and fails allocation number `call`. */
static struct attempt attempt_job(uint64_t call)
{
    char name[64];
    snprintf(name, sizeof name, "run-%" PRIu64, call);
    const char *run_dir = test_path(name);
    struct attempt attempt = {0};
    faults_arm(FAULT_MEMORY, call, false);
    attempt.status = fit_in(run_dir, &attempt.error);
    attempt.calls = faults_disarm();
    attempt.leaked_blocks = faults_live_blocks();
    snprintf(name, sizeof name, "run-%" PRIu64 "/model.onnx", call);
    attempt.digest = file_digest(test_path(name));
    return attempt;
}

static void allocations_fail(void)
{
    model = fixture_path("regressor/model.onnx");
    data = fixture_path("regressor/data.npz");
    attempt_job(UINT64_MAX - 1); /* fills the profile */
    const struct attempt good = attempt_job(UINT64_MAX);
    REQUIRE(good.status == EBB_OK && good.digest && good.leaked_blocks == 0);
    const char *asked = getenv("EBB_FAULT_STRIDE");
    uint64_t stride = MAX(asked ? strtoull(asked, NULL, 10) : good.calls / SAMPLED_CALLS, 1);
    for (uint64_t call = 1; call <= good.calls; call += stride) {
        const struct attempt got = attempt_job(call);
        bool is_right = got.status == EBB_OK
                            ? got.digest == good.digest
                            : got.error.message[0] && (!got.digest || got.digest == good.digest);
        CHECK(is_right && got.leaked_blocks == 0, "call %" PRIu64 ": %zu blocks leaked: %s", call,
              got.leaked_blocks, got.error.message);
    }
}

TEST_MAIN(TEST(allocations_fail))
