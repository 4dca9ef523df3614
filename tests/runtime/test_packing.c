/* A decoder's packed batches, against the same batches at their padded length. */
#include "base/random.h"
#include "base/sizes.h"
#include "base/table.h"
#include "model/handle.h"
#include "ops/training/loss.h"
#include "runtime/train/packed_room.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

#define MOST_ELEMENTS 2048
#define VOCABULARY 12
#define STEPS 4

struct batch {
    int samples, padded;
    int64_t ids[MOST_ELEMENTS], labels[MOST_ELEMENTS];
};

/* A letter is a token, and a capital one has a label. NULL ends the list. */
static struct batch batch_of(int padded, const char *const *texts)
{
    struct batch batch = {0, padded};
    for (; texts[batch.samples]; batch.samples++) {
        const char *text = texts[batch.samples];
        for (int i = 0, place = batch.samples * padded; i < padded; i++, place++) {
            bool is_token = i < (int)strlen(text);
            batch.ids[place] = is_token ? (text[i] | 32) - 'a' : 0;
            batch.labels[place] = is_token && text[i] < 'a' ? batch.ids[place] : IGNORED_LABEL;
        }
    }
    return batch;
}

#define BATCH_OF(padded, ...) batch_of(padded, (const char *const[]){__VA_ARGS__, NULL})

struct outcome {
    struct sequence_cut cut; /* of the training step */
    struct ebb_report first, after;
};

/* The second loss shows the first step's gradients, since the rate is large and all weights train.
 */
static struct outcome train(const char *source, const struct batch *batch, bool is_padded,
                            uint64_t tile_bytes)
{
    struct ebb_options options = ebb_default_options();
    options.batch = (size_t)batch->samples;
    options.threads = 2;
    options.loss = EBB_LOSS_CAUSAL_LM;
    options.optimizer = EBB_SGD;
    options.learning_rate = 0.2;
    options.tile_bytes = tile_bytes;
    options.no_buckets = is_padded;
    options.records_timeline = !tile_bytes;
    ebb_model *model;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_model_open(source, &model, &test_error));
    REQUIRE_OK(
        ebb_model_set_input_shape(model, "input_ids", 1, (int64_t[]){batch->padded}, &test_error));
    if (tile_bytes) /* the least is found for the padded batch, and must hold the packed one */
        REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    struct ebb_batch arrays = {sizeof arrays, options.batch, (const void *[]){batch->ids},
                               batch->labels};
    struct outcome outcome = {.first = {sizeof outcome.first}, .after = {sizeof outcome.after}};
    REQUIRE_OK(ebb_step(trainer, &arrays, &outcome.first, &test_error));
    struct ebb_timeline timeline = {sizeof timeline};
    CU_ASSERT(tile_bytes || (ebb_trainer_timeline(trainer, &timeline) && timeline.measured));
    outcome.cut = trainer->engine.active->request.cut;
    REQUIRE_OK(ebb_evaluate(trainer, &arrays, &outcome.after, &test_error));
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
    return outcome;
}

static struct sequence_cut compare(const char *source, const struct batch *batch,
                                   uint64_t tile_bytes)
{
    struct outcome packed = train(source, batch, false, tile_bytes);
    struct outcome padded = train(source, batch, true, 0);
    CHECK(fabs(packed.first.loss - padded.first.loss) < 2e-5 &&
              fabs(packed.after.loss - padded.after.loss) < 2e-5,
          "%s: packed losses are %.7f and %.7f, and padded ones %.7f and %.7f", source,
          packed.first.loss, packed.after.loss, padded.first.loss, padded.after.loss);
    CU_ASSERT(fabs(padded.first.loss - padded.after.loss) > 1e-3);
    CU_ASSERT(packed.first.labels == padded.first.labels && padded.cut.length == 0);
    CU_ASSERT(packed.first.correct == padded.first.correct);
    return packed.cut;
}

/* Nested prefixes, a copy, a prefix of another, labels on shared tokens, and a sample with none. */
static void packing_changes_no_loss_or_gradient(void)
{
    struct batch batch = BATCH_OF(16, "abcdefGHIj", "abcdkLA", "abcdefGHIj", "abCdef", "Kbc",
                                  "lkJIhgFEDcb", "abcdefgAB");
    static const char *const folders[] = {"folders/llama", "folders/qwen3", "folders/gemma3"};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        struct sequence_cut cut = compare(fixture_path(folders[i]), &batch, i ? 0 : 4096);
        CHECK(cut.rows == 1 && cut.length == 20 && cut.labels == 20,
              "%s takes %d rows of %d tokens, with %d labels", folders[i], (int)cut.rows,
              (int)cut.length, (int)cut.labels);
    }
}

static void a_long_batch_takes_several_rows(void)
{
    struct batch batch = {.samples = 32, .padded = 64};
    for (int i = 0; i < batch.samples * batch.padded; i++) {
        int sample = i / batch.padded, position = i % batch.padded, length = 20 + sample * 7 % 40;
        batch.ids[i] =
            (position * 5 + (position < 9 ? 0 : sample + position / 10 * (sample / 12))) %
            VOCABULARY;
        batch.labels[i] =
            position < length && position >= length - 6 ? batch.ids[i] : IGNORED_LABEL;
    }
    struct sequence_cut cut = compare(fixture_path("folders/llama"), &batch, 16384);
    CHECK(cut.rows > 1 && cut.rows * cut.length <= 1408 && cut.labels <= 352,
          "%d rows of %d tokens, with %d labels", (int)cut.rows, (int)cut.length, (int)cut.labels);
}

static void samples_with_dropout_share_nothing(void)
{
    struct batch batch = BATCH_OF(12, "abcdefghIJ", "abcdefghKL", "abcdefghAB");
#define GPT2 "zoo:gpt2,layers=2,width=8,heads=2,vocabulary=12,length=12"
    CU_ASSERT(train(GPT2, &batch, false, 0).cut.rows == 3);
    CU_ASSERT(compare(GPT2 ",dropout=0", &batch, 0).length == 12);
    /* The positions are rows of a table, which this packed row is longer than. */
    batch = BATCH_OF(12, "abcdefghIJ", "bcdefghKL", "cdeAB");
    CU_ASSERT(compare(GPT2 ",dropout=0", &batch, 0).length == 24);
}

static void a_full_batch_stays_as_it_is(void)
{
    struct batch full = BATCH_OF(12, "ABCDEFGHIJKL", "LKJIHGFEDCBA"), none = BATCH_OF(12, "Abc");
    CU_ASSERT(train(fixture_path("folders/llama"), &full, false, 0).cut.length == 0);
    struct outcome outcome = train(fixture_path("folders/llama"), &none, false, 0);
    CU_ASSERT(outcome.first.labels == 0 && outcome.after.loss == 0);
}

/* Up to `longest` tokens after a common prefix, with labels on the last few or on all. */
static struct batch random_batch(int samples, int padded, uint64_t key)
{
    struct batch batch = {samples, padded};
    int prefix = (int)(random_bits(key, 0) % 3) * padded / 4;
    int slack = 1 + (int)(random_bits(key, 1) % (uint64_t)(padded - prefix - 1));
    for (int i = 0; i < samples * padded; i++) {
        int position = i % padded;
        int length = padded - (int)(random_bits(key, 2 + (uint64_t)(i / padded)) % (uint64_t)slack);
        batch.ids[i] =
            (int64_t)(random_bits(~key, (uint64_t)(position < prefix ? position : i)) % VOCABULARY);
        bool has_label = position < length && (key % 2 || position >= length - 4);
        batch.labels[i] = has_label ? batch.ids[i] : IGNORED_LABEL;
    }
    return batch;
}

/* A digest of every step's layout and loss. */
static uint64_t train_on_many(const char *source, struct ebb_options options, int padded,
                              bool is_tight, int *packed_steps)
{
    ebb_model *model;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_model_open(source, &model, &test_error));
    REQUIRE_OK(ebb_model_set_input_shape(model, "input_ids", 1, (int64_t[]){padded}, &test_error));
    if (is_tight)
        REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    uint64_t digest = 0;
    *packed_steps = 0;
    for (uint64_t step = 0; step < STEPS; step++) {
        struct batch batch = random_batch((int)options.batch, padded, step);
        struct ebb_batch arrays = {sizeof arrays, options.batch, (const void *[]){batch.ids},
                                   batch.labels};
        struct ebb_report report = {sizeof report};
        REQUIRE_OK(ebb_step(trainer, &arrays, &report, &test_error));
        const struct sequence_cut *cut = &trainer->engine.active->request.cut;
        *packed_steps += cut->rows > 0;
        digest =
            fingerprint(&report.loss, sizeof report.loss, fingerprint(cut, sizeof *cut, digest));
    }
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
    return digest;
}

/* With sliding windows and accumulating; and with dropout, in tiles where the tasks' heap decides.
 */
static void the_least_budget_packs_as_any_other(void)
{
    for (int has_dropout = 0; has_dropout < 2; has_dropout++) {
        struct ebb_options options = ebb_default_options();
        options.batch = 4;
        options.threads = 1;
        options.loss = EBB_LOSS_CAUSAL_LM;
        options.search = EBB_SEARCH_OFF;
        options.tile_bytes = has_dropout ? 8 * KIB : 1 * MIB;
        options.accumulate = has_dropout ? 1 : 2;
        const char *source = has_dropout
                                 ? "zoo:gpt2,layers=2,width=32,heads=4,vocabulary=12,length=48"
                                 : fixture_path("folders/gemma3");
        int packed_steps;
        CU_ASSERT(train_on_many(source, options, 48, true, &packed_steps) ==
                  train_on_many(source, options, 48, false, &packed_steps));
        CHECK(packed_steps > 0, "%s packs none of its steps", source);
    }
}

/* These rows would take far more tasks than the batch that the budget was checked for. */
static void a_layout_that_needs_more_than_padding_is_declined_in_any_budget(void)
{
    struct ebb_options options = ebb_default_options();
    options.batch = 4;
    options.threads = 1;
    options.loss = EBB_LOSS_CAUSAL_LM;
    options.tile_bytes = 16 * KIB;
    ebb_model *model;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_model_open(fixture_path("folders/llama"), &model, &test_error));
    REQUIRE_OK(ebb_model_set_input_shape(model, "input_ids", 1, (int64_t[]){64}, &test_error));
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    bool suffices;
    REQUIRE_OK(packed_room_suffices(trainer, (struct sequence_cut){64, 64, 2, 64}, &suffices,
                                    &test_error));
    CU_ASSERT(suffices);
    REQUIRE_OK(packed_room_suffices(trainer, (struct sequence_cut){64, 224, 1, 224}, &suffices,
                                    &test_error));
    CU_ASSERT(!suffices);
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

struct forecasts {
    struct ebb_forecast padded, packed;
    double evaluating_share;
};

/* In the least budget. All samples have `length` labels, but for those of the first batch. */
static void forecast_for(int first_length, int length, struct forecasts *result)
{
    enum { BATCH = 8, SAMPLES = 3 * BATCH, PADDED = 128 };
    static int64_t ids[SAMPLES][PADDED], labels[SAMPLES][PADDED];
    for (int i = 0; i < SAMPLES * PADDED; i++) {
        int sample = i / PADDED, position = i % PADDED;
        ids[sample][position] = (sample + position) % VOCABULARY;
        labels[sample][position] = position < (sample < BATCH ? first_length : length)
                                       ? ids[sample][position]
                                       : IGNORED_LABEL;
    }
    const struct ebb_array arrays[] = {{"input_ids", "int64", 2, {SAMPLES, PADDED}, ids},
                                       {"labels", "int64", 2, {SAMPLES, PADDED}, labels}};
    const struct ebb_data_options data_options = {.size = sizeof data_options,
                                                  .loss = EBB_LOSS_CAUSAL_LM,
                                                  .no_shuffle = true,
                                                  .arrays = arrays,
                                                  .array_count = COUNT_OF(arrays)};
    struct ebb_options options = ebb_default_options();
    options.batch = BATCH;
    options.threads = 1;
    options.loss = EBB_LOSS_CAUSAL_LM;
    options.search = EBB_SEARCH_OFF;
    options.tile_bytes = 128 * KIB;
    options.no_remat = true;
    ebb_model *model;
    ebb_data *data;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_model_open("zoo:gpt2,layers=2,width=32,heads=2,vocabulary=12,length=128", &model,
                              &test_error));
    REQUIRE_OK(ebb_data_open(model, EBB_ARRAYS_PATH, &data_options, &data, &test_error));
    REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    *result = (struct forecasts){{sizeof result->padded}, {sizeof result->packed}};
    ebb_trainer_forecast(trainer, &result->padded);
    REQUIRE_OK(typical_find(trainer, data, SAMPLES, &test_error));
    ebb_trainer_forecast(trainer, &result->packed);
    result->evaluating_share =
        typical_evaluating_seconds(trainer) / trainer->engine.evaluating_seconds;
    ebb_trainer_destroy(trainer);
    ebb_data_close(data);
    ebb_model_close(model);
}

/* In bytes, since times are noise: short samples page few of the activations that padded ones do.
 */
static void the_forecast_is_of_the_packed_batches(void)
{
    struct forecasts even = {0};
    forecast_for(41, 41, &even);
    const struct ebb_forecast padded = even.padded, packed = even.packed;
    CHECK(packed.paged_out_bytes < padded.paged_out_bytes / 2 && packed.compute_seconds > 0 &&
              packed.step_seconds >= packed.compute_seconds && packed.ram_bytes == padded.ram_bytes,
          "a packed step is to write %.0f bytes, and a padded one %.0f",
          (double)packed.paged_out_bytes, (double)padded.paged_out_bytes);
    CU_ASSERT(packed.page_file_bytes < padded.page_file_bytes);
    double step_share =
        (packed.step_seconds - packed.paced_seconds) / (padded.step_seconds - padded.paced_seconds);
    CU_ASSERT(fabs(even.evaluating_share / step_share - 1) < 1e-3);
}

/* The short batches page no activations, so a batch near the mean would tell of none. */
static void the_forecast_counts_a_rare_long_batch(void)
{
    struct forecasts uneven = {0};
    forecast_for(128, 3, &uneven);
    const struct ebb_forecast padded = uneven.padded, packed = uneven.packed;
    CHECK(packed.paged_out_bytes >= padded.paged_out_bytes / 4 &&
              packed.page_file_bytes == padded.page_file_bytes,
          "a mean step is to write %.0f bytes, and the long one %.0f",
          (double)packed.paged_out_bytes, (double)padded.paged_out_bytes);
}

TEST_MAIN(TEST(the_least_budget_packs_as_any_other),
          TEST(a_layout_that_needs_more_than_padding_is_declined_in_any_budget),
          TEST(the_forecast_is_of_the_packed_batches), TEST(the_forecast_counts_a_rare_long_batch),
          TEST(packing_changes_no_loss_or_gradient), TEST(a_long_batch_takes_several_rows),
          TEST(samples_with_dropout_share_nothing), TEST(a_full_batch_stays_as_it_is))
