#include "runtime/train/front/front.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/sizes.h"
#include "base/tally.h"
#include "runtime/static/static.h"
#include "runtime/train/front/key.h"
#include "runtime/train/ports.h"

#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/statvfs.h>

/* The index and one batch of outputs are part of every budget, and all outputs may be stored. */
#define MOST_SAMPLES 200000
#define MOST_OUTPUT_BYTES (256 * KIB)
#define MOST_BATCH_BYTES (8 * MIB)
#define MOST_CACHED_BYTES (1024 * MIB)

/* Less work than this is lost in running a program for each sample, or in fetching its output. */
#define LEAST_FLOPS 1e6
#define LEAST_FLOPS_PER_BYTE 250

/* A board computes about so much while its card moves a byte. */
#define FLOPS_PER_STORED_BYTE 1000

/*
 * A sample that runs alone fetches all weights for itself. Where it uses each only once, as in a
 * linear layer, that takes several times as long as in a batch, and only many epochs repay it.
 */
#define LEAST_FLOPS_PER_WEIGHT_BYTE 1
#define MANY_EPOCHS 8

/* The file may take this share of the disk's free space, and of what is left of its allowance. */
#define SHARE_OF_DISK 4

struct known_sample {
    uint64_t identity, key;
};

/* ---- Dividing the step ---- */

static uint64_t known_length(const struct front_cache *front)
{
    return front->store.samples + front->store.samples / 4 + 1;
}

/* Padded sequences are cut to each batch's longest, which saves more than a front would. */
static bool may_divide(const struct ebb_trainer *trainer)
{
    const struct engine *engine = &trainer->engine;
    const struct ebb_options *options = engine->board.options;
    return options->repeated_samples > 0 && options->repeated_samples <= MOST_SAMPLES &&
           engine->stepper == &static_stepper && !options->cluster && !options->inference_only &&
           !options->plan_path && options->step_deadline_seconds == 0 &&
           model_padding_mask(engine->model) < 0 && trainer->targets.count > 0 &&
           trainer->targets.losses[0] != EBB_LOSS_CAUSAL_LM;
}

static bool dividing_pays(const struct engine *engine, const struct front *layers)
{
    uint64_t batch = (uint64_t)engine->main_request.batch;
    uint64_t batches = board_planned_batches(&engine->board, batch);
    bool is_long =
        batches == 0 || batches >= MANY_EPOCHS * engine->board.options->repeated_samples / batch;
    return layers->output && layers->flops >= LEAST_FLOPS && layers->flops >= layers->later_flops &&
           layers->flops >= LEAST_FLOPS_PER_BYTE * (double)layers->output_bytes &&
           (is_long || layers->flops >= LEAST_FLOPS_PER_WEIGHT_BYTE * (double)layers->weight_bytes);
}

/* A model's constants may pin it to the batch size that it was exported with. */
static ebb_status check_lowers_alone(const struct step_request *divided, bool *lowers,
                                     ebb_error *error)
{
    const struct step_request request = step_of_front(divided);
    struct graph graph = {0};
    ebb_error cause;
    ebb_status status = step_build(&request, &graph, &cause);
    graph_free(&graph);
    *lowers = status == EBB_OK;
    return *lowers || status == EBB_INVALID ? EBB_OK : fail(error, status, "%s", cause.message);
}

ebb_status front_open(ebb_trainer *trainer, ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    if (!may_divide(trainer))
        return EBB_OK;
    struct step_request divided = engine->main_request;
    uint64_t samples = engine->board.options->repeated_samples, batch = (uint64_t)divided.batch;
    uint64_t most_bytes =
        MIN(MOST_OUTPUT_BYTES, MIN(MOST_BATCH_BYTES / batch, MOST_CACHED_BYTES / samples));
    struct front layers;
    TRY(front_find(engine->model, &trainer->targets, most_bytes, &layers, error));
    divided.front = layers.output;
    bool divides = dividing_pays(engine, &layers);
    if (divides)
        TRY(check_lowers_alone(&divided, &divides, error));
    if (!divides)
        return EBB_OK;
    engine->main_request = divided;
    struct front_cache *front = &trainer->front;
    *front = (struct front_cache){layers, {samples, layers.output_bytes}};
    engine->board.fixed_bytes += batch * layers.output_bytes + store_index_bytes(&front->store) +
                                 known_length(front) * sizeof *front->known;
    return EBB_OK;
}

void front_close(ebb_trainer *trainer)
{
    struct front_cache *front = &trainer->front;
    store_close(&front->store);
    store_unmap_ram(&front->store);
    table_free(&front->weight_digests);
    free(front->batch);
    free(front->known);
}

/* ---- Where the outputs are kept ---- */

static bool caches(const struct ebb_trainer *trainer)
{
    return trainer->front.layers.output && !trainer->engine.board.options->no_front_cache;
}

static uint64_t all_outputs_bytes(const struct front_store *store)
{
    return round_up(store->samples * store->output_bytes, pager_alignment());
}

void front_take_ram(ebb_trainer *trainer)
{
    struct engine *engine = &trainer->engine;
    struct front_store *store = &trainer->front.store;
    uint64_t bytes = all_outputs_bytes(store);
    if (caches(trainer) && !store->ram.memory && engine_take_spare_ram(engine, bytes) &&
        arena_map(&store->ram, bytes, &engine->board.topology, NULL) != EBB_OK)
        engine_give_back_spare_ram(engine, bytes);
}

void front_give_back_ram(ebb_trainer *trainer)
{
    struct front_store *store = &trainer->front.store;
    if (store->ram.memory)
        engine_give_back_spare_ram(&trainer->engine, all_outputs_bytes(store));
    store_unmap_ram(store);
}

struct storage {
    char path[PATH_MAX]; /* empty if no file outlasts the run */
    uint64_t records;
    bool may_write;
};

static bool has_room_for(struct engine *engine, const char *folder, double bytes)
{
    struct statvfs about;
    struct headroom room;
    return statvfs(folder, &about) == 0 &&
           SHARE_OF_DISK * bytes <= (double)about.f_bavail * (double)about.f_frsize &&
           ledger_headroom(&engine->ledger, folder, &room, NULL) == EBB_OK &&
           (room.bytes_per_day == 0 || SHARE_OF_DISK * bytes <= room.left_bytes);
}

/* Each front has a file of its own, whose name has the key before the suffix. */
static struct storage choose_storage(struct ebb_trainer *trainer, uint64_t key)
{
    const struct front_store *store = &trainer->front.store;
    const struct ebb_options *options = trainer->engine.board.options;
    struct storage storage = {0};
    uint64_t record_bytes = store_record_bytes(store);
    if (trainer->front.layers.flops <
        FLOPS_PER_STORED_BYTE * (double)MAX(record_bytes, TALLY_BLOCK_BYTES))
        return storage;
    const char *given = options->front_cache_path;
    if (given) {
        const char *dot = strrchr(given, '.');
        int stem = (int)(dot && !strchr(dot, '/') ? (size_t)(dot - given) : strlen(given));
        snprintf(storage.path, sizeof storage.path, "%.*s-%016" PRIx64 "%s", stem, given, key,
                 given + stem);
        storage.records = MIN(store_count_records(store, storage.path), store->samples);
    }
    struct storage copy = storage; /* dirname() changes its argument */
    storage.may_write =
        has_room_for(&trainer->engine, given ? dirname(copy.path) : options->page_dir,
                     (double)((store->samples - storage.records) * record_bytes));
    return storage;
}

static ebb_status open_store(struct ebb_trainer *trainer, ebb_error *error)
{
    struct front_store *store = &trainer->front.store;
    uint64_t key;
    TRY(front_find_key(trainer, &key, error));
    if (!store->entries || store->front_key != key) {
        store_close(store);
        const struct storage storage = choose_storage(trainer, key);
        if (!store_open(store, key, *storage.path ? storage.path : NULL,
                        storage.may_write ? trainer->engine.board.options->page_dir : NULL))
            return fail_memory(error);
    }
    trainer->front.has_key = true;
    return EBB_OK;
}

static ebb_status predict(ebb_trainer *trainer, struct ebb_front *forecast, ebb_error *error)
{
    struct engine *engine = &trainer->engine;
    const struct front_store *store = &trainer->front.store;
    *forecast = (struct ebb_front){
        .output_bytes = store->output_bytes,
        .sample_seconds = engine->front_cost.step_seconds - engine->front_cost.paced_seconds,
        .sample_paged_out_bytes = engine->front_cost.paged_out_bytes,
    };
    if (!caches(trainer))
        return EBB_OK;
    uint64_t key;
    TRY(front_find_key(trainer, &key, error));
    const struct storage storage = choose_storage(trainer, key);
    forecast->cached_samples = storage.records;
    forecast->is_in_ram = store->ram.memory != NULL;
    forecast->is_kept = forecast->is_in_ram || storage.may_write;
    if (storage.may_write && (*storage.path || !forecast->is_in_ram))
        forecast->stored_bytes = store_record_bytes(store);
    return engine_compile(engine, &engine->main_request, error); /* the reports read the first */
}

ebb_status ebb_trainer_front(ebb_trainer *trainer, struct ebb_front *front, ebb_error *error)
{
    struct ebb_front ours;
    TRY(predict(trainer, &ours, error));
    sized_struct_write(front, &ours, sizeof ours);
    return EBB_OK;
}

/* ---- A batch ---- */

/* The place of that identity, or the empty one where it belongs. */
static struct known_sample *find_known(const struct front_cache *front, uint64_t identity)
{
    uint64_t place = random_mix(identity) % known_length(front);
    while (front->known[place].identity && front->known[place].identity != identity)
        place = (place + 1) % known_length(front);
    return &front->known[place];
}

/* The ports' running part is one sample. */
static ebb_status find_sample_key(struct ports *sample, uint64_t *key, ebb_error *error)
{
    struct front_cache *front = &sample->trainer->front;
    const struct ebb_batch *batch = &sample->batch;
    uint64_t identity = batch->identify ? batch->identify(batch->context, sample->first_sample) : 0;
    struct known_sample *known = find_known(front, identity);
    if (identity && known->identity) {
        *key = known->key;
        return EBB_OK;
    }
    TRY(ports_digest_inputs(sample, key, error));
    *key = MAX(*key, 1);
    if (identity && front->known_count < front->store.samples) {
        *known = (struct known_sample){identity, *key};
        front->known_count++;
    }
    return EBB_OK;
}

struct front_run {
    struct ports *sample;
    float *output;
};

static ebb_status transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                           ebb_error *error)
{
    const struct front_run *run = context;
    if (port != PORT_OUTPUT)
        return ports_read(run->sample, port, first, count, elements, error);
    memcpy(run->output + first, elements, count * sizeof(float));
    return EBB_OK;
}

static ebb_status run_front(struct front_run *run, struct ebb_report *cost, ebb_error *error)
{
    struct engine *engine = &run->sample->trainer->engine;
    const struct step_request request = step_of_front(&engine->main_request);
    const struct step_context step = {.transfer = transfer, .context = run};
    TRY(engine->stepper->prepare(engine, &request, error));
    ebb_status status = engine->stepper->run(engine, &step, false, error);
    if (status != EBB_OK) {
        engine_deactivate(engine, NULL);
        return status;
    }
    report_add(cost, &engine->execution.report);
    run->sample->trainer->front.runs++;
    return engine_check_extents(engine, error);
}

static ebb_status fetch_or_run(struct front_run *run, struct ebb_report *cost, ebb_error *error)
{
    struct ebb_trainer *trainer = run->sample->trainer;
    struct front_store *store = &trainer->front.store;
    uint64_t key;
    TRY(find_sample_key(run->sample, &key, error));
    if (store_get(store, key, run->output))
        return EBB_OK;
    TRY(run_front(run, cost, error));
    bool has_failed = store->problem.status != EBB_OK;
    store_put(store, key, run->output);
    if (store->problem.status != EBB_OK && !has_failed)
        board_notify(&trainer->engine.board, "no more outputs of the frozen layers are stored: %s",
                     store->problem.message);
    return EBB_OK;
}

static ebb_status fill(struct ports *ports, ebb_error *error)
{
    struct ebb_trainer *trainer = ports->trainer;
    struct front_cache *front = &trainer->front;
    if (!front->batch)
        front->batch =
            calloc((size_t)trainer->engine.main_request.batch, front->layers.output_bytes);
    if (!front->known)
        front->known = calloc(known_length(front), sizeof *front->known);
    if (!front->batch || !front->known)
        return fail_memory(error);
    if (caches(trainer) && !front->has_key)
        TRY(open_store(trainer, error));
    struct ports sample = {trainer, ports->batch, .samples = 1};
    for (uint64_t i = 0; i < ports->samples; i++) {
        sample.first_sample = ports->first_sample + i;
        struct front_run run = {&sample, (float *)(front->batch + i * front->layers.output_bytes)};
        TRY((caches(trainer) ? fetch_or_run : run_front)(&run, &ports->front_cost, error));
    }
    return EBB_OK;
}

ebb_status front_fill(struct ports *ports, ebb_error *error)
{
    if (!ports->trainer->front.layers.output)
        return EBB_OK;
    double earlier_seconds = ports->front_cost.seconds, start_seconds = clock_seconds();
    ebb_error cause = {.message = "the batch's reader failed"};
    ebb_status status = fill(ports, &cause);
    ports->front_cost.seconds = earlier_seconds + clock_seconds() - start_seconds;
    return status == EBB_OK ? EBB_OK : fail(error, status, "%s", cause.message);
}

void front_read(const struct ports *ports, uint64_t first, size_t count, float *elements)
{
    const struct front_cache *front = &ports->trainer->front;
    uint64_t held = ports->samples * front->layers.output_bytes / sizeof(float);
    for (size_t done = 0, length; done < count; done += length) {
        uint64_t within = (first + done) % held;
        length = MIN(count - done, held - within);
        memcpy(elements + done, (const float *)front->batch + within, length * sizeof(float));
    }
}
