/*
 * Runs that version 1 began, in fixtures/stored_v1_defaults, whose data or steps a new run treats
 * otherwise. Each goes on as it was, or is refused and still gives its weights.
 */
#include "tests/tools/runs.h"

#include <ebbtrain/data.h>
#include <math.h>
#include <string.h>

#define FLAGS " --batch 2 --epochs 2 --optimizer sgd --lr 0.001 --threads 1 --search off --tile 1M"

static void check_losses(const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "%s.jsonl", name);
    json_t *wanted = read_metrics(path);
    snprintf(path, sizeof path, "%s/metrics.jsonl", name);
    json_t *got = read_metrics(path);
    CHECK(json_array_size(got) == json_array_size(wanted), "%s has %zu steps", name,
          json_array_size(got));
    for (size_t i = 0; i < MIN(json_array_size(got), json_array_size(wanted)); i++) {
        double loss = number_of(json_array_get(got, i), "loss");
        double unbroken = number_of(json_array_get(wanted, i), "loss");
        CHECK(fabs(loss - unbroken) < 1e-5 * unbroken, "%s, step %zu: %g, not %g", name, i + 1,
              loss, unbroken);
    }
    json_decref(got);
    json_decref(wanted);
}

/* In two sittings, since the second starts from a checkpoint of this version. */
static void check_goes_on(const char *name, const char *arguments)
{
    copy_fixture("stored_v1_defaults/. .");
    const struct outcome *run =
        ebbtrain_ok("train %s" FLAGS " --json --max-time 1ms --run-dir %s", arguments, name);
    CU_ASSERT(number_of(run->last, "resumed_steps") == 2);
    CU_ASSERT(strstr(run->err, "an earlier ebbtrain began this run") != NULL);
    run = ebbtrain_ok("train %s" FLAGS " --json --run-dir %s", arguments, name);
    CU_ASSERT(number_of(run->last, "resumed_steps") == 3);
    check_losses(name);
}

static double loss_of(const char *model, const char *data_and_flags)
{
    return number_of(
        ebbtrain_ok("eval %s --data %s --threads 1 --json", model, data_and_flags)->last, "loss");
}

static void check_metadata(const char *path, const char *key, const char *words)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_open(path, &model, &test_error));
    const char *value = ebb_model_metadata(model, key);
    CHECK(value && strstr(value, words), "%s: %s is %s", path, key, value ? value : "absent");
    ebb_model_close(model);
}

static void steps_still_span_epochs(void)
{
    check_goes_on("accumulated", "rows.onnx --data rows.npz --accumulate 2");
}

static void classes_keep_their_order_and_the_metadata_follows(void)
{
    check_goes_on("named", "named.onnx --data photos");
    check_metadata("named/model.onnx", "names", "{0: 'a', 1: 'b'}");
}

static void arrays_stay_unscaled_and_the_saved_model_says_so(void)
{
    check_goes_on("pixels", "of_photos.onnx --data pixels.npz");
    CU_ASSERT(loss_of("pixels/model.onnx", "pixels.npz") ==
              loss_of("pixels/model.onnx", "pixels.npz --normalize none"));
    check_goes_on("rows", "of_table.onnx --data rows.npz");
    CU_ASSERT(loss_of("rows/model.onnx", "rows.npz") ==
              loss_of("rows/model.onnx", "rows.npz --no-standardize"));
    check_goes_on("byte_rows", "of_table.onnx --data byte_rows.npz");
    check_metadata("byte_rows/model.onnx", EBB_TABLE_KEY, "255.0");
    check_goes_on("wide_pixels", "of_photos.onnx --data wide_pixels.npz");
}

static void adapters_stay_on_their_layers(void)
{
    check_goes_on("adapted", "odd.onnx --data rows.npz --lora 1");
    ebbtrain_ok("export adapted --model odd.onnx --out adapted.onnx --threads 1");
    CU_ASSERT(same_contents("adapted.onnx", "adapted/model.onnx"));
}

static void a_run_that_went_wrong_is_refused_and_exports(void)
{
    copy_fixture("stored_v1_defaults/. .");
    CHECK_REFUSED(ebbtrain("train tokens.onnx --data tokens.npz --run-dir echo" FLAGS), 2,
                  "teaching the model to repeat them");
    ebbtrain_ok("export echo --model tokens.onnx --out echo.onnx --threads 1");
    ebbtrain_ok("train tokens.onnx --data tokens.npz --loss cross-entropy --run-dir echo" FLAGS);
    check_losses("echo");

    const struct outcome *run =
        ebbtrain("train rows.onnx --data hashes.csv --label label --run-dir hashes" FLAGS);
    CHECK(run->status == 2 && strstr(run->err, "dropped rows of it: it had 6"), "%s", run->err);
    ebbtrain_ok("export hashes --model rows.onnx --out hashes.onnx --threads 1");

    CHECK_REFUSED(ebbtrain("train unknown.onnx --data rows.npz --run-dir unknown" FLAGS), 2,
                  "no attribute 'slope'");
    ebbtrain_ok("export unknown --model unknown.onnx --out known.onnx --threads 1");
}

static void a_new_run_does_not_resume_with_other_scaling(void)
{
    copy_fixture("stored_v1_defaults/. .");
#define NEW_RUN "train of_photos.onnx --data pixels.npz --run-dir new" FLAGS
    ebbtrain_ok(NEW_RUN " --max-time 1ms");
    CHECK_REFUSED(ebbtrain(NEW_RUN " --normalize half"), 2, "to --normalize=half");
    const struct outcome *run = ebbtrain_ok(NEW_RUN " --normalize imagenet --json");
    CU_ASSERT(number_of(run->last, "resumed_steps") == 1 && !strstr(run->err, "earlier"));
}

TEST_MAIN(TEST(steps_still_span_epochs), TEST(classes_keep_their_order_and_the_metadata_follows),
          TEST(arrays_stay_unscaled_and_the_saved_model_says_so),
          TEST(adapters_stay_on_their_layers), TEST(a_run_that_went_wrong_is_refused_and_exports),
          TEST(a_new_run_does_not_resume_with_other_scaling))
