/* Where the state lives: weights that are read again from the model, and runs that write nothing.
 */
#include "base/identity.h"
#include "base/output.h"
#include "base/random.h"
#include "base/sizes.h"
#include "base/tally.h"
#include "model/digest_cache.h"
#include "model/formats/formats.h"
#include "model/formats/pretrained.h"
#include "model/handle.h"
#include "runtime/engine/extents.h"
#include "runtime/engine/rearrange.h"
#include "runtime/train/trainer.h"
#include "tests/runtime/pair.h"

#include <ebbtrain/checkpoint.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { SAMPLES = 4, CHANNELS = 64, WIDTH = 1024, CLASSES = 8 };

/* Two trained weights around a convolution's and a matrix, which are most of the model. */
static ebb_model *build_network(void)
{
    static const char *const nodes[][4] = {
        {"Conv", "x,stem", "a", "pads=[1,1,1,1]"},
        {"Conv", "a,filter", "b", "pads=[1,1,1,1]"},
        {"Flatten", "b", "c"},
        {"MatMul", "c,wide", "d"},
        {"Tanh", "d", "e"},
        {"MatMul", "e,head", "y"},
    };
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 3, (int64_t[]){3, 4, 4}, error));
    add_weight(model, "stem", 4, (int64_t[]){32, 3, 3, 3}, 0, 0.2f);
    add_weight(model, "filter", 4, (int64_t[]){CHANNELS, 32, 3, 3}, 0, 0.1f);
    add_weight(model, "wide", 2, (int64_t[]){CHANNELS * 16, WIDTH}, 0, 0.03f);
    add_weight(model, "head", 2, (int64_t[]){WIDTH, CLASSES}, 0, 0.1f);
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        REQUIRE_OK(
            ebb_model_add_node(model, nodes[i][0], nodes[i][1], nodes[i][2], nodes[i][3], error));
    REQUIRE_OK(ebb_model_add_output(model, "y", error));
    return model;
}

/* Gives `filter` and `wide` values of that type in a file, at odd offsets. The last ends the file.
 */
static void move_to_file(ebb_model *handle, enum dtype dtype)
{
    struct model *model = &handle->model;
    struct model_tensor *tensors[] = {model_find(model, "filter"), model_find(model, "wide")};
    char *contents = calloc(1, 9 * MIB);
    float *values = malloc(4 * MIB);
    REQUIRE(contents && values);
    uint64_t end = 0;
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        struct model_tensor *tensor = tensors[i];
        size_t count = (size_t)shape_elements(&tensor->shape);
        REQUIRE_OK(payload_read(model, tensor, 5, 0, count, DTYPE_F32, values, &test_error));
        tensor->dtype = i == 0 && dtype_is_quantized(dtype) ? DTYPE_F16 : dtype;
        tensor->payload = (struct payload){PAYLOAD_FILE, .offset = end + 1001 + i};
        dtype_convert(tensor->dtype, contents + tensor->payload.offset, DTYPE_F32, values, count);
        end = tensor->payload.offset + dtype_span_bytes(tensor->dtype, count);
    }
    REQUIRE_OK(output_whole(test_path("weights"), contents, end, &test_error));
    uint32_t file;
    REQUIRE_OK(model_add_file(model, test_path("weights"), &file, &test_error));
    free(contents);
    free(values);
}

/* DTYPE_NONE leaves the weights fresh. */
static ebb_model *frozen_network(enum dtype dtype)
{
    ebb_model *model = build_network();
    if (dtype != DTYPE_NONE)
        move_to_file(model, dtype);
    REQUIRE_OK(ebb_model_freeze(model, "filter", &test_error));
    REQUIRE_OK(ebb_model_freeze(model, "wide", &test_error));
    return model;
}

/* ---- Tiles ---- */

static ebb_status load_elements(void *context, uint64_t first, size_t count, enum dtype dtype,
                                void *elements, ebb_error *error)
{
    const struct stored_access *access = context;
    return payload_read(access->state->model, access->relay_context, access->state->seed, first,
                        count, dtype, elements, error);
}

/* A board of a cluster that holds the second half of each weight's last axis. */
static bool cut_last_axis(const void *context, uint32_t index, struct tensor *held, int *axis)
{
    (void)context, (void)index;
    *axis = held->shape.rank - 1;
    held->origin[*axis] = held->shape.dims[*axis] / 2;
    held->shape.dims[*axis] -= held->origin[*axis];
    return true;
}

static void check_tiles(const struct model *model, const struct portion *portion,
                        uint64_t tile_bytes, struct pager *pager)
{
    static char got[MIB], wanted[MIB];
    struct state state;
    REQUIRE_OK(state_lay_out(&state, model, portion, NULL, tile_bytes, PLACE_PAGED, &test_error));
    REQUIRE_OK(extents_open(&state, &test_error));
    CU_ASSERT(state.file_bytes == 0 && state.extent_bytes > 0);
    state.seed = 3;
    FOR_EACH (tensor, &state.tensors) {
        struct stored_access access = {&state, pager, got, .relay_context = (void *)tensor->source};
        uint32_t stride = tensor->cell_count / 16 | 1, wrong = 0;
        for (uint32_t i = 0; tensor->home == HOME_EXTENT && i < tensor->cell_count; i += stride) {
            struct tensor cell = stored_cell(&access, tensor, SLOT_WEIGHT, i);
            REQUIRE_OK(stored_transfer(&access, tensor, SLOT_WEIGHT, i, false, &test_error));
            cell.data = wanted;
            REQUIRE_OK(stored_visit(tensor, &cell, true, load_elements, &access, &test_error));
            wrong += memcmp(got, wanted, tensor_bytes(&cell)) != 0;
        }
        CHECK(wrong == 0, "%s of %s in tiles of %s", tensor->source->name,
              dtype_name(tensor->source->dtype), format_bytes(tile_bytes).text);
    }
    state_free(&state);
}

/* Weights that are not frozen are widened, and cut across their rows. Tiny tiles cut a filter. */
static void a_tile_that_is_read_again_is_the_one_that_loading_gives(void)
{
    const enum dtype dtypes[] = {DTYPE_NONE, DTYPE_F32, DTYPE_BF16, DTYPE_F64, DTYPE_Q8_0};
    struct pager *pager;
    REQUIRE_OK(pager_open(&(struct pager_options){.defers_file = true}, &pager, &test_error));
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        ebb_model *model = frozen_network(dtypes[i]);
        for (int is_frozen = 1; is_frozen >= dtype_is_quantized(dtypes[i]); is_frozen--) {
            model_find(&model->model, "filter")->frozen = is_frozen;
            model_find(&model->model, "wide")->frozen = is_frozen;
            check_tiles(&model->model, NULL, MIB, pager);
            check_tiles(&model->model, NULL, 512, pager);
            check_tiles(&model->model, &(struct portion){.cut_tensor = cut_last_axis}, 64 * KIB,
                        pager);
        }
        ebb_model_close(model);
    }
    pager_close(pager);
}

/* ---- Runs ---- */

/* A step of this endless run that wrote in earnest would wait far longer than any step computes. */
static struct ebb_options endless_options(void)
{
    struct ebb_options options = ebb_default_options();
    options.batch = SAMPLES;
    options.threads = 1;
    options.tile_bytes = 128 * KIB;
    options.loss = EBB_LOSS_MSE;
    options.search = EBB_SEARCH_OFF;
    options.max_writes_bytes = 128 * MIB;
    options.idle_watts = 1;
    options.load_watts = 2;
    return options;
}

static struct pair open_above_least(ebb_model *model, struct ebb_options options, uint64_t bytes)
{
    struct pair pair = {model};
    options.budget_bytes = 256 * MIB;
    REQUIRE_OK(ebb_trainer_create(model, &options, &pair.roomy, &test_error));
    REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, &test_error));
    options.budget_bytes += bytes;
    REQUIRE_OK(ebb_trainer_create(model, &options, &pair.tight, &test_error));
    REQUIRE(pair.tight->engine.state.extent_bytes > 0);
    return pair;
}

/* The tight trainer has a little more than the least, which is far from enough for the model. */
static struct pair open_on(ebb_model *model, struct ebb_options options)
{
    return open_above_least(model, options, 256 * KIB);
}

static void evaluate_both(const struct pair *pair)
{
    struct ebb_batch batch = batch_of(SAMPLES);
    struct ebb_report roomy = {sizeof roomy}, tight = {sizeof tight};
    REQUIRE_OK(ebb_evaluate(pair->roomy, &batch, &roomy, &test_error));
    REQUIRE_OK(ebb_evaluate(pair->tight, &batch, &tight, &test_error));
    CHECK(roomy.loss == tight.loss && roomy.loss > 0, "%g and %g", roomy.loss, tight.loss);
}

static uint64_t scratch_bytes(void)
{
    return tally_thread_bytes() - tally_kept_bytes();
}

static uint64_t digest_of(const char *path)
{
    uint64_t digest;
    REQUIRE_OK(path_fingerprint(path, &digest, &test_error));
    return digest;
}

static void check_saved_alike(const struct pair *pair)
{
    REQUIRE_OK(ebb_set_budget(pair->roomy, 256 * MIB, &test_error));
    REQUIRE_OK(ebb_save(pair->roomy, test_path("roomy.safetensors"), &test_error));
    REQUIRE_OK(ebb_save(pair->tight, test_path("tight.safetensors"), &test_error));
    CU_ASSERT(digest_of(test_path("roomy.safetensors")) ==
              digest_of(test_path("tight.safetensors")));
}

static void a_whole_run_writes_only_what_it_saves(void)
{
    const enum dtype dtypes[] = {DTYPE_NONE, DTYPE_F32};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        uint64_t before = scratch_bytes();
        struct ebb_options options = endless_options();
        options.io_backend = i ? EBB_IO_THREADS : EBB_IO_AUTO;
        struct pair pair = open_on(frozen_network(dtypes[i]), options);
        step_both(&pair, SAMPLES);
        step_both(&pair, SAMPLES - 1);
        evaluate_both(&pair);
        const char *path = test_path("checkpoint");
        REQUIRE_OK(ebb_checkpoint_save(pair.tight, path, NULL, &test_error));
        struct stat about;
        CHECK(stat(path, &about) == 0 && about.st_size < 160 * 1024, "it holds only what trains");
        struct ebb_batch undone = batch_of(SAMPLES);
        REQUIRE_OK(ebb_step(pair.tight, &undone, NULL, &test_error));
        ebb_checkpoint *checkpoint;
        REQUIRE_OK(ebb_checkpoint_open(path, &checkpoint, &test_error));
        REQUIRE_OK(ebb_checkpoint_restore(pair.tight, checkpoint, &test_error));
        ebb_checkpoint_close(checkpoint);
        REQUIRE_OK(ebb_set_budget(pair.roomy, pair.tight->engine.board.budget_bytes, &test_error));
        step_both(&pair, SAMPLES);
        CU_ASSERT(scratch_bytes() == before && pair.tight->engine.forecast.page_file_bytes == 0);
        if (i + 1 == COUNT_OF(dtypes))
            check_saved_alike(&pair);
        close_pair(&pair);
    }
}

static void a_change_of_program_keeps_the_resident_weights(void)
{
    struct pair pair = open_above_least(frozen_network(DTYPE_F32), endless_options(), 1536 * KIB);
    struct engine *engine = &pair.tight->engine;
    uint64_t read_bytes[4];
    for (size_t round = 0; round < COUNT_OF(read_bytes); round++) {
        engine->switching = (struct ebb_report){0};
        step_both(&pair, SAMPLES - 1);
        evaluate_both(&pair);
        read_bytes[round] = engine->switching.paged_in_bytes;
    }
    CHECK(read_bytes[0] > MIB && read_bytes[3] < read_bytes[0] / 4 * 3, "%s at first, and then %s",
          format_bytes(read_bytes[0]).text, format_bytes(read_bytes[3]).text);
    close_pair(&pair);
}

/* A tile that slides over itself, a cycle of three of unequal sizes, and one that stays. */
static void tiles_trade_places_without_spare_room(void)
{
    enum { BLOCK = REARRANGED_BLOCK_BYTES };
    static char arena[11 * BLOCK], before[sizeof arena];
    const struct tile_move blocks[] = {{7, 6, 3}, {0, 4, 2}, {2, 1, 3}, {5, 0, 1}, {10, 10, 1}};
    struct tile_move moves[COUNT_OF(blocks)];
    for (size_t i = 0; i < sizeof arena; i++)
        arena[i] = before[i] = (char)random_bits(1, i);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        moves[i] = (struct tile_move){blocks[i].from * BLOCK, blocks[i].to * BLOCK,
                                      blocks[i].bytes * BLOCK};
    REQUIRE(rearrange_tiles(arena, moves, COUNT_OF(moves)));
    for (size_t i = 0; i < COUNT_OF(moves); i++)
        CHECK(memcmp(arena + moves[i].to, before + moves[i].from, moves[i].bytes) == 0, "move %zu",
              i);
}

/* So short a run would not wait for its writes, but they would cost more than a whole step. */
static void storage_is_not_measured_for_writes_that_cannot_pay(void)
{
    struct ebb_options options = endless_options();
    options.max_writes_bytes = 64 * MIB;
    options.planned_batches = 2;
    options.write_ledger_path = test_path("ledger");
    options.io_limit_bytes_per_second = 200e6;
    struct pair pair = open_on(frozen_network(DTYPE_F32), options);
    CU_ASSERT(!pair.tight->engine.board.may_write);
    close_pair(&pair);
}

static void inference_reads_every_weight_in_place(void)
{
    uint64_t before = scratch_bytes();
    ebb_model *model = build_network();
    move_to_file(model, DTYPE_F16);
    struct ebb_options options = endless_options();
    options.inference_only = true;
    struct pair pair = open_on(model, options);
    evaluate_both(&pair);
    REQUIRE(utimensat(AT_FDCWD, test_path("weights"), (struct timespec[]){{1}, {1}}, 0) == 0);
    evaluate_both(&pair);
    CU_ASSERT(scratch_bytes() == before);
    close_pair(&pair);
}

static void a_frozen_weight_can_be_set_and_restored(void)
{
    struct ebb_options options = endless_options();
    options.max_writes_bytes = EBB_UNLIMITED;
    struct pair pair = open_on(frozen_network(DTYPE_F32), options);
    uint64_t digest = digest_of(test_path("weights"));
    ebb_trainer *trainers[] = {pair.roomy, pair.tight};
    step_both(&pair, SAMPLES);
    REQUIRE_OK(ebb_checkpoint_save(pair.tight, test_path("before"), NULL, &test_error));
    for (size_t i = 0; i < COUNT_OF(trainers); i++)
        REQUIRE_OK(ebb_set_weight(trainers[i], "wide", 32767, 2, (float[]){5, -5}, &test_error));
    step_both(&pair, SAMPLES);
    REQUIRE_OK(ebb_set_budget(pair.roomy, pair.tight->engine.board.budget_bytes, &test_error));
    step_both(&pair, SAMPLES);

    ebb_checkpoint *checkpoint;
    REQUIRE_OK(ebb_checkpoint_open(test_path("before"), &checkpoint, &test_error));
    for (size_t i = 0; i < COUNT_OF(trainers); i++) {
        float set, restored;
        REQUIRE_OK(ebb_get_weight(trainers[i], "wide", 32768, 1, &set, &test_error));
        REQUIRE_OK(ebb_checkpoint_restore(trainers[i], checkpoint, &test_error));
        REQUIRE_OK(ebb_get_weight(trainers[i], "wide", 32768, 1, &restored, &test_error));
        CHECK(set == -5 && restored > -1, "%g, and then %g", set, restored);
    }
    ebb_checkpoint_close(checkpoint);
    step_both(&pair, SAMPLES);
    CHECK(digest_of(test_path("weights")) == digest, "the model's file is never written");
    close_pair(&pair);
}

/* ---- Rows of a table ---- */

enum { TABLE_ROWS = 8192, TABLE_WIDTH = 128, PICKS = 4 };

/* Its output is the picked rows of `wide`, times ones that train. */
static ebb_model *build_embedding(enum dtype dtype)
{
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "ids", EBB_INTEGER, 1, (int64_t[]){PICKS}, error));
    add_weight(model, "filter", 1, (int64_t[]){TABLE_WIDTH}, 1, 0);
    add_weight(model, "wide", 2, (int64_t[]){TABLE_ROWS, TABLE_WIDTH}, 0, 1);
    REQUIRE_OK(ebb_model_add_node(model, "Gather", "wide,ids", "rows", NULL, error));
    REQUIRE_OK(ebb_model_add_node(model, "Mul", "rows,filter", "y", NULL, error));
    REQUIRE_OK(ebb_model_add_output(model, "y", error));
    if (dtype != DTYPE_NONE)
        move_to_file(model, dtype);
    REQUIRE_OK(ebb_model_freeze(model, "wide", error));
    return model;
}

static void check_rows(ebb_trainer *trainer)
{
    static const int64_t ids[PICKS] = {TABLE_ROWS - 1, 300, -1, 0};
    float picked[PICKS][TABLE_WIDTH], row[TABLE_WIDTH];
    struct ebb_batch batch = {sizeof batch, 1, (const void *[]){ids}};
    REQUIRE_OK(ebb_predict(trainer, &batch, picked[0], &test_error));
    CU_ASSERT(trainer->engine.programs[0]->summary.paged_in_bytes == 0);
    for (int i = 0; i < PICKS; i++) {
        size_t first = (size_t)(ids[i] + TABLE_ROWS) % TABLE_ROWS * TABLE_WIDTH;
        REQUIRE_OK(ebb_get_weight(trainer, "wide", first, TABLE_WIDTH, row, &test_error));
        CHECK(relative_difference(picked[i], row, TABLE_WIDTH) == 0 && row[1] != 0,
              "pick %d has %g for %g", i, picked[i][1], row[1]);
    }
}

/* From RAM, a seed, the model's file and the page file. */
static void only_the_picked_rows_of_a_table_are_read(void)
{
    const enum dtype dtypes[] = {DTYPE_NONE, DTYPE_F32, DTYPE_Q8_0};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        struct ebb_options options = endless_options();
        options.batch = 1;
        options.max_writes_bytes = EBB_UNLIMITED;
        options.tile_bytes = 32 * KIB;
        struct pair pair = open_above_least(build_embedding(dtypes[i]), options, 0);
        ebb_trainer *trainers[] = {pair.roomy, pair.tight};
        for (size_t t = 0; t < COUNT_OF(trainers); t++) {
            check_rows(trainers[t]);
            ebb_status status = ebb_set_weight(trainers[t], "wide", 300 * TABLE_WIDTH + 1, 1,
                                               (float[]){5}, &test_error);
            CU_ASSERT(status == (dtype_is_quantized(dtypes[i]) ? EBB_INVALID : EBB_OK));
            check_rows(trainers[t]);
        }
        close_pair(&pair);
    }
}

/* Changes a byte of each tile, since the plan may keep some resident. */
static void change_weights(void)
{
    int descriptor = open(test_path("weights"), O_WRONLY);
    for (off_t offset = 100000; offset < (off_t)(4 * MIB); offset += 64 * KIB)
        REQUIRE(pwrite(descriptor, "x", 1, offset) == 1);
    futimens(descriptor, (struct timespec[]){{2}, {2}});
    close(descriptor);
}

/* Before the first step there is no first reading to compare with. */
static void a_changed_model_stops_the_run(void)
{
    for (int steps = 0; steps < 2; steps++) {
        struct pair pair = open_on(frozen_network(DTYPE_F32), endless_options());
        struct ebb_batch batch = batch_of(SAMPLES);
        const char *path = test_path("last");
        if (steps)
            step_both(&pair, SAMPLES);
        REQUIRE_OK(ebb_checkpoint_save(pair.tight, path, NULL, &test_error));
        uint64_t digest = digest_of(path);
        change_weights();
        CU_ASSERT(ebb_step(pair.tight, &batch, NULL, &test_error) != EBB_OK);
        CHECK(strstr(test_error.message, "weights has changed"), "%s", test_error.message);
        CHECK_FAILS(ebb_checkpoint_save(pair.tight, path, NULL, &test_error), EBB_FAILED,
                    "has changed");
        CU_ASSERT(digest_of(path) == digest);
        close_pair(&pair);
    }
}

static void a_replaced_model_stays_open_as_it_was(void)
{
    struct pair pair = open_on(frozen_network(DTYPE_F32), endless_options());
    REQUIRE_OK(output_whole(test_path("weights"), "another", 7, &test_error));
    step_both(&pair, SAMPLES);
    step_both(&pair, SAMPLES);
    close_pair(&pair);
}

static void a_dynamic_model_reads_frozen_experts_into_its_cache(void)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_open("zoo:moe,size=8,width=128,layers=1,experts=10", &model, &test_error));
    FOR_EACH (tensor, &model->model.stored)
        (*tensor)->frozen = shape_elements(&(*tensor)->shape) > 50000;
    struct ebb_options options = endless_options();
    options.batch = 1;
    options.prefetch = EBB_PREFETCH_ALL;
    options.tile_bytes = 512 * KIB;
    struct pair pair = open_above_least(model, options, 10 * MIB);
    uint64_t before = scratch_bytes();
    for (int step = 0; step < 3; step++)
        step_both(&pair, 1);
    CU_ASSERT(pair.tight->engine.state.cache.first != NULL);
    CU_ASSERT(scratch_bytes() == before);
    close_pair(&pair);
}

/* ---- Batches ---- */

struct reader {
    uint64_t elements;
    float drift;
};

static ebb_status read_batch(void *context, int slot, uint64_t first, size_t count, void *elements,
                             ebb_error *error)
{
    (void)error;
    struct reader *reader = context;
    reader->elements += slot == 0 ? count : 0;
    random_normals((uint64_t)slot, first, count, elements);
    *(float *)elements += reader->drift * (float)reader->elements;
    return EBB_OK;
}

static void a_batch_is_read_again_and_must_not_differ(void)
{
    enum { ROWS = 64, COLUMNS = 32768 };
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 2, (int64_t[]){COLUMNS / 64, 64}, error));
    add_weight(model, "w", 2, (int64_t[]){64, 1}, 0, 0.1f);
    REQUIRE_OK(ebb_model_add_node(model, "MatMul", "x,w", "a", NULL, error));
    REQUIRE_OK(ebb_model_add_node(model, "ReduceMean", "a", "b", NULL, error));
    REQUIRE_OK(ebb_model_add_node(model, "Sub", "a,b", "y", NULL, error));
    REQUIRE_OK(ebb_model_add_output(model, "y", error));
    struct ebb_options options = endless_options();
    options.batch = ROWS;
    REQUIRE_OK(ebb_least_budget(model, &options, &options.budget_bytes, error));
    options.budget_bytes += MIB;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, error));
    struct reader reader = {0};
    struct ebb_batch batch = {sizeof batch, ROWS, .read = read_batch, .context = &reader};
    struct ebb_report report = {sizeof report};
    REQUIRE_OK(ebb_step(trainer, &batch, &report, error));
    CU_ASSERT(reader.elements > ROWS * COLUMNS && report.paged_out_bytes == 0);
    reader.drift = 1e-7f;
    CHECK_FAILS(ebb_step(trainer, &batch, NULL, error), EBB_FAILED, "differed the second time");
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

/* ---- The model's identity ---- */

/* Through a descriptor that cannot read, only the cache can answer. */
static void a_large_file_is_read_through_once(void)
{
    const char *path = test_path("large");
    struct file file, blind = {"large", open(path, O_WRONLY | O_CREAT, 0600), 9 * MIB};
    REQUIRE(ftruncate(blind.descriptor, (off_t)blind.bytes) == 0);
    REQUIRE_OK(file_open(path, &file, &test_error));
    for (int change = 0; change < 2; change++) {
        uint64_t first, again = 0;
        REQUIRE(pwrite(blind.descriptor, &change, 1, MIB) == 1);
        futimens(blind.descriptor, (struct timespec[]){{1}, {1}});
        struct stat about;
        REQUIRE(fstat(blind.descriptor, &about) == 0);
        usleep(about.st_ctim.tv_nsec ? 50000 : 2200000);
        CHECK_FAILS(digest_through_cache(&blind, 0, file.bytes, &again, &test_error), EBB_FAILED,
                    "cannot read");
        REQUIRE_OK(digest_through_cache(&file, 0, file.bytes, &first, &test_error));
        REQUIRE_OK(digest_through_cache(&blind, 0, file.bytes, &again, &test_error));
        CU_ASSERT(first == digest_of(path) && again == first);
    }
    file_close(&file);
    close(blind.descriptor);
}

TEST_MAIN(TEST(a_tile_that_is_read_again_is_the_one_that_loading_gives),
          TEST(a_whole_run_writes_only_what_it_saves),
          TEST(storage_is_not_measured_for_writes_that_cannot_pay),
          TEST(a_change_of_program_keeps_the_resident_weights),
          TEST(tiles_trade_places_without_spare_room), TEST(inference_reads_every_weight_in_place),
          TEST(only_the_picked_rows_of_a_table_are_read),
          TEST(a_frozen_weight_can_be_set_and_restored), TEST(a_changed_model_stops_the_run),
          TEST(a_replaced_model_stays_open_as_it_was),
          TEST(a_dynamic_model_reads_frozen_experts_into_its_cache),
          TEST(a_batch_is_read_again_and_must_not_differ), TEST(a_large_file_is_read_through_once))
