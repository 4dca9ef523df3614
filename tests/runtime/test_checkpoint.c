/* Saving and restoring through the C API. */
#include "base/output.h"
#include "base/sizes.h"
#include "runtime/train/checkpoint/archive.h"
#include "runtime/train/checkpoint/layout.h"
#include "runtime/train/trainer.h"
#include "tests/runtime/pair.h"

#include <fcntl.h>
#include <math.h>
#include <unistd.h>

static const struct ebb_checkpoint_options rotating = {sizeof rotating, .keeps_previous = true};

static struct ebb_options adam_options(void)
{
    struct ebb_options options = usual_options();
    options.optimizer = EBB_ADAM;
    options.momentum = 0;
    options.threads = 1;
    options.batch = 8;
    return options;
}

static ebb_trainer *create(const ebb_model *model, struct ebb_options options)
{
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, &test_error));
    return trainer;
}

static struct pair open_roomy(void)
{
    struct pair pair = {build_model()};
    pair.roomy = create(pair.model, adam_options());
    return pair;
}

static void step(ebb_trainer *trainer)
{
    struct ebb_batch batch = batch_of(8);
    REQUIRE_OK(ebb_step(trainer, &batch, NULL, &test_error));
}

static void save(ebb_trainer *trainer, const char *name)
{
    REQUIRE_OK(ebb_checkpoint_save(trainer, test_path(name), &rotating, &test_error));
}

static ebb_status restore(ebb_trainer *trainer, const char *name)
{
    ebb_checkpoint *checkpoint;
    TRY(ebb_checkpoint_open(test_path(name), &checkpoint, &test_error));
    ebb_status status = ebb_checkpoint_restore(trainer, checkpoint, &test_error);
    ebb_checkpoint_close(checkpoint);
    return status;
}

/* The batches of the checkpoint that opens. */
static uint64_t opens_at(const char *name, bool is_fallback)
{
    ebb_checkpoint *checkpoint;
    struct ebb_checkpoint_info info = {sizeof info};
    REQUIRE_OK(ebb_checkpoint_open(test_path(name), &checkpoint, &test_error));
    ebb_checkpoint_describe(checkpoint, &info);
    CU_ASSERT(is_fallback == (info.damage != NULL));
    ebb_checkpoint_close(checkpoint);
    return info.batches;
}

static uint64_t hash_of(const char *name, uint64_t *bytes)
{
    struct file file;
    REQUIRE_OK(file_open(test_path(name), &file, &test_error));
    char *contents = malloc(file.bytes);
    REQUIRE_OK(file_read(&file, 0, contents, file.bytes, &test_error));
    uint64_t hash = fingerprint(contents, file.bytes, 0);
    *bytes = file.bytes;
    free(contents);
    file_close(&file);
    return hash;
}

static void flip_bit(const char *name, uint64_t offset)
{
    int descriptor = open(test_path(name), O_RDWR | O_CLOEXEC);
    char byte;
    REQUIRE(pread(descriptor, &byte, 1, (off_t)offset) == 1);
    byte ^= 1;
    REQUIRE(pwrite(descriptor, &byte, 1, (off_t)offset) == 1);
    close(descriptor);
}

/* Dropout, BatchNorm, Adam's step count and a half-made update must all come back. */
static void a_restored_trainer_goes_on_bit_for_bit(void)
{
    struct ebb_options options = usual_options();
    options.optimizer = EBB_ADAM;
    options.momentum = 0;
    options.threads = 1;
    options.accumulate = 2;
    struct pair pair = open_pair(options);
    REQUIRE_OK(ebb_set_learning_rate(pair.roomy, 0.002, &test_error));
    struct ebb_batch batch = batch_of(BATCH);
    for (int i = 0; i < 3; i++)
        REQUIRE_OK(ebb_step(pair.roomy, &batch, NULL, &test_error));
    save(pair.roomy, "a");
    REQUIRE_OK(restore(pair.tight, "a"));
    step_both(&pair, BATCH);
    step_both(&pair, BATCH);
    CU_ASSERT(weight_difference(&pair) == 0);

    /* A read of the page file that goes wrong in mid-update breaks it, until it is restored. */
    save(pair.tight, "a");
    FOR_EACH (tile, &pair.tight->engine.state.tiles)
        tile->checksum++;
    CU_ASSERT(ebb_step(pair.tight, &batch, NULL, NULL) == EBB_FAILED);
    CHECK_FAILS(ebb_checkpoint_save(pair.tight, test_path("a"), NULL, &test_error), EBB_FAILED,
                "has failed");
    REQUIRE_OK(restore(pair.tight, "a"));
    step_both(&pair, BATCH);
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void the_file_is_the_same_at_every_tile_size(void)
{
    struct pair pair = open_roomy();
    step(pair.roomy);
    save(pair.roomy, "b");
    static const uint64_t tile_bytes[] = {8 * KIB, 8 * MIB};
    for (size_t i = 0; i < COUNT_OF(tile_bytes); i++) {
        struct ebb_options options = adam_options();
        options.tile_bytes = tile_bytes[i];
        options.batch = 1;
        options.seed = 9;
        ebb_trainer *other = create(pair.model, options);
        REQUIRE_OK(restore(other, "b"));
        save(other, "c");
        uint64_t bytes;
        CU_ASSERT(hash_of("b", &bytes) == hash_of("c", &bytes));
        ebb_trainer_destroy(other);
    }
    close_pair(&pair);
}

/* Their state has shapes and tiles of its own, and is restored in the middle of an update here. */
static void small_optimizers_resume_at_any_budget_and_tile_size(void)
{
    for (enum ebb_optimizer kind = EBB_ADAMW_8BIT; kind <= EBB_ADAFACTOR; kind++) {
        struct ebb_options options = usual_options();
        options.optimizer = kind;
        options.momentum = 0;
        options.threads = 1;
        options.accumulate = 2;
        options.clip_norm = 0.5;
        options.batch = 8;
        struct pair pair = open_least_pair(options);
        for (int i = 0; i < 3; i++)
            step(pair.roomy);
        save(pair.roomy, "s");
        options.tile_bytes = 16 * KIB;
        options.batch = 1;
        ebb_trainer *other = create(pair.model, options);
        REQUIRE_OK(restore(other, "s"));
        save(other, "t");
        ebb_trainer_destroy(other);
        uint64_t bytes;
        CU_ASSERT(hash_of("s", &bytes) == hash_of("t", &bytes));

        REQUIRE_OK(restore(pair.tight, "t"));
        for (int i = 0; i < 3; i++)
            step_both(&pair, 8);
        CU_ASSERT(weight_difference(&pair) == 0);
        close_pair(&pair);
    }
}

/* Before a step the arena is at its smallest, and holds less than one of these filters. */
static void filters_are_stored_in_the_model_files_layout(void)
{
    enum { CHANNELS = 2100, ELEMENTS = 3 * CHANNELS * 3 * 3 };
    static float held[ELEMENTS], restored[ELEMENTS];
    ebb_model *model;
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 3, (int64_t[]){CHANNELS, 3, 3}, NULL));
    add_weight(model, "w", 4, (int64_t[]){3, CHANNELS, 3, 3}, 0, 1);
    REQUIRE_OK(ebb_model_add_node(model, "Conv", "x,w", "y", NULL, &test_error));
    REQUIRE_OK(ebb_model_add_output(model, "y", &test_error));
    struct ebb_options options = adam_options();
    options.batch = 1;
    ebb_trainer *trainer = create(model, options);
    save(trainer, "k");
    REQUIRE_OK(ebb_get_weight(trainer, "w", 0, ELEMENTS, held, &test_error));
    REQUIRE_OK(restore(trainer, "k"));
    REQUIRE_OK(ebb_get_weight(trainer, "w", 0, ELEMENTS, restored, &test_error));
    CU_ASSERT(relative_difference(restored, held, ELEMENTS) == 0);
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);

    struct archive archive;
    const void *stored;
    REQUIRE_OK(archive_open(test_path("k"), &archive, &test_error));
    REQUIRE_OK(archive_load(&archive, "weight", "w", &stored, NULL, &test_error));
    CU_ASSERT(relative_difference(stored, held, ELEMENTS) == 0);
    archive_close(&archive);
}

static void frozen_weights_are_left_out_unless_set(void)
{
    struct pair pair = {build_model()};
    REQUIRE_OK(ebb_model_freeze(pair.model, "head", &test_error));
    struct ebb_options options = adam_options();
    pair.roomy = create(pair.model, options);
    options.seed = 5;
    pair.tight = create(pair.model, options);
    uint64_t bytes;
    step(pair.roomy);
    save(pair.roomy, "d");
    hash_of("d", &bytes);
    CU_ASSERT(bytes < HEAD_ELEMENTS * sizeof(float));
    REQUIRE_OK(restore(pair.tight, "d"));
    CU_ASSERT(weight_difference(&pair) == 0);

    ebb_model *unfrozen = build_model();
    ebb_trainer *other = create(unfrozen, options);
    CHECK_FAILS(restore(other, "d"), EBB_INVALID, "no weight of head");
    ebb_trainer_destroy(other);
    ebb_model_close(unfrozen);

    REQUIRE_OK(ebb_set_weight(pair.roomy, "head", 7, 1, &(float){3}, &test_error));
    save(pair.roomy, "d");
    REQUIRE_OK(restore(pair.tight, "d"));
    CU_ASSERT(weight_difference(&pair) == 0);
    close_pair(&pair);
}

static void another_model_or_optimizer_is_refused(void)
{
    struct pair pair = open_roomy();
    save(pair.roomy, "e");
    struct ebb_options options = adam_options();
    options.optimizer = EBB_SGD;
    pair.tight = create(pair.model, options);
    CHECK_FAILS(restore(pair.tight, "e"), EBB_INVALID, "another optimizer");
    step(pair.tight);

    ebb_model *changed = build_model();
    REQUIRE_OK(ebb_model_add_lora(changed, 2, 2, "head", &test_error));
    ebb_trainer *other = create(changed, adam_options());
    CHECK_FAILS(restore(other, "e"), EBB_INVALID, "another model");
    ebb_trainer_destroy(other);
    ebb_model_close(changed);
    close_pair(&pair);
}

static void a_weight_that_is_not_finite_replaces_nothing(void)
{
    struct pair pair = open_roomy();
    save(pair.roomy, "f");
    step(pair.roomy);
    REQUIRE_OK(ebb_set_weight(pair.roomy, "head", HEAD_ELEMENTS - 1, 1, &(float){NAN}, NULL));
    CHECK_FAILS(ebb_checkpoint_save(pair.roomy, test_path("f"), &rotating, &test_error), EBB_FAILED,
                "head is not finite");
    CU_ASSERT(opens_at("f", false) == 0 && access(test_path("f.previous"), F_OK) != 0);
    close_pair(&pair);
}

static void damage_falls_back_and_never_displaces_the_one_before(void)
{
    struct pair pair = open_roomy();
    save(pair.roomy, "g");
    step(pair.roomy);
    save(pair.roomy, "g");
    uint64_t bytes;
    hash_of("g", &bytes);
    const uint64_t offsets[] = {0, 8, 12, 20, 47, 48, bytes / 2, bytes - 300, bytes - 1};
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        flip_bit("g", offsets[i]);
        CU_ASSERT(opens_at("g", true) == 0);
        flip_bit("g", offsets[i]);
    }
    CU_ASSERT(opens_at("g", false) == 1);
    REQUIRE(truncate(test_path("g"), (off_t)bytes - 1) == 0);
    REQUIRE_OK(restore(pair.roomy, "g"));
    step(pair.roomy);
    save(pair.roomy, "g");
    CU_ASSERT(opens_at("g", false) == 1 && opens_at("g.previous", false) == 0);

    flip_bit("g", 100);
    flip_bit("g.previous", 100);
    CHECK_FAILS(restore(pair.roomy, "g"), EBB_INVALID, "g.previous is damaged");
    step(pair.roomy);

    struct archive_header newer = {.magic = "EBBCKPT\n", .version = 99};
    newer.checksum = header_checksum(&newer);
    save(pair.roomy, "g");
    save(pair.roomy, "g");
    REQUIRE_OK(output_whole(test_path("g"), &newer, sizeof newer, &test_error));
    CHECK_FAILS(restore(pair.roomy, "g"), EBB_INVALID, "version 99");
    close_pair(&pair);
}

static void the_callers_sections_come_back(void)
{
    struct pair pair = open_roomy();
    const struct ebb_section sections[] = {{"position", "a\0b", 3}, {"head"}};
    struct ebb_checkpoint_options options = {sizeof options, sections, COUNT_OF(sections)};
    REQUIRE_OK(ebb_checkpoint_save(pair.roomy, test_path("h"), &options, &test_error));
    ebb_checkpoint *checkpoint;
    const void *contents;
    size_t bytes;
    REQUIRE_OK(ebb_checkpoint_open(test_path("h"), &checkpoint, &test_error));
    REQUIRE_OK(ebb_checkpoint_section(checkpoint, "position", &contents, &bytes, &test_error));
    CU_ASSERT(bytes == 3 && memcmp(contents, "a\0b", 4) == 0);
    REQUIRE_OK(ebb_checkpoint_section(checkpoint, "head", &contents, &bytes, &test_error));
    CU_ASSERT(bytes == 0);
    CHECK_FAILS(ebb_checkpoint_section(checkpoint, "other", &contents, &bytes, &test_error),
                EBB_INVALID, "no section user/other");
    ebb_checkpoint_close(checkpoint);
    close_pair(&pair);
}

static void metadata_comes_back_without_the_data(void)
{
    struct pair pair = {build_model()};
    REQUIRE_OK(ebb_model_set_metadata(pair.model, EBB_CLASSES_KEY, "[\"a/b\"]", &test_error));
    pair.roomy = create(pair.model, adam_options());
    save(pair.roomy, "j");
    close_pair(&pair);

    ebb_model *model = build_model();
    ebb_checkpoint *checkpoint;
    REQUIRE_OK(ebb_model_set_metadata(model, "stale", "1", &test_error));
    REQUIRE_OK(ebb_checkpoint_open(test_path("j"), &checkpoint, &test_error));
    REQUIRE_OK(ebb_checkpoint_apply_metadata(checkpoint, model, &test_error));
    ebb_checkpoint_close(checkpoint);
    const char *classes = ebb_model_metadata(model, EBB_CLASSES_KEY);
    CU_ASSERT(classes && strcmp(classes, "[\"a/b\"]") == 0 && !ebb_model_metadata(model, "stale"));
    ebb_model_close(model);
}

static void the_interval_keeps_to_the_time_and_the_allowance(void)
{
    struct pair pair = open_roomy();
    struct ebb_checkpoint_cost cost = {sizeof cost};
    struct ebb_options options = *pair.roomy->engine.board.options;
    pair.roomy->engine.board.options = &options;
    options.max_writes_bytes = EBB_UNLIMITED;
    pair.roomy->checkpoints.save_seconds = 7;
    ebb_checkpoint_forecast(pair.roomy, test_path("."), &cost);
    CU_ASSERT(cost.interval_seconds > 50 * 7 && cost.interval_seconds < 100 * 7);

    pair.roomy->checkpoints.save_seconds = 0.01;
    options.max_writes_bytes = 1000000 * cost.bytes;
    ebb_checkpoint_forecast(pair.roomy, test_path("."), &cost);
    CU_ASSERT(cost.interval_seconds == 120);

    options.max_writes_bytes = 10 * cost.bytes;
    ebb_checkpoint_forecast(pair.roomy, test_path("."), &cost);
    CU_ASSERT(cost.interval_seconds >= 86400.0 / 10 && cost.interval_seconds < 86400.0 / 2);
    uint64_t booked_bytes = pair.roomy->engine.ledger.written_bytes;
    save(pair.roomy, "i");
    CU_ASSERT(pair.roomy->engine.ledger.written_bytes >= booked_bytes + cost.bytes);
    close_pair(&pair);
}

TEST_MAIN(TEST(a_restored_trainer_goes_on_bit_for_bit),
          TEST(the_file_is_the_same_at_every_tile_size),
          TEST(small_optimizers_resume_at_any_budget_and_tile_size),
          TEST(filters_are_stored_in_the_model_files_layout),
          TEST(frozen_weights_are_left_out_unless_set), TEST(another_model_or_optimizer_is_refused),
          TEST(a_weight_that_is_not_finite_replaces_nothing),
          TEST(damage_falls_back_and_never_displaces_the_one_before),
          TEST(the_callers_sections_come_back), TEST(metadata_comes_back_without_the_data),
          TEST(the_interval_keeps_to_the_time_and_the_allowance))
