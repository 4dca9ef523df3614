#include "tests/faults/run.h"

#include "base/random.h"
#include "base/sizes.h"
#include "io/pager.h"

#include <ebbtrain/checkpoint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BATCH 5
#define ROOMY_BYTES (256 * MIB)

/* It takes the data of the fixture "resnet". */
static void save_network(const char *path, int64_t width)
{
    static const char *const nodes[][4] = {
        {"Conv", "x,filter", "a", "pads=[1,1,1,1]"},
        {"Relu", "a", "b"},
        {"Flatten", "b", "c"},
        {"MatMul", "c,wide", "d"},
        {"Tanh", "d", "e"},
        {"MatMul", "e,head", "y"},
    };
    ebb_model *model;
    ebb_error *error = &test_error;
    REQUIRE_OK(ebb_model_create(&model, error));
    REQUIRE_OK(ebb_model_add_input(model, "x", EBB_FLOAT, 3, (int64_t[]){3, 12, 12}, error));
    REQUIRE_OK(ebb_model_add_weight(model, "filter", 4, (int64_t[]){8, 3, 3, 3}, 0, 0.2f, error));
    REQUIRE_OK(ebb_model_add_weight(model, "wide", 2, (int64_t[]){1152, width}, 0, 0.03f, error));
    REQUIRE_OK(ebb_model_add_weight(model, "head", 2, (int64_t[]){width, 5}, 0, 0.1f, error));
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        REQUIRE_OK(
            ebb_model_add_node(model, nodes[i][0], nodes[i][1], nodes[i][2], nodes[i][3], error));
    REQUIRE_OK(ebb_model_add_output(model, "y", error));
    struct ebb_options options = ebb_default_options();
    options.inference_only = true;
    options.threads = 1;
    ebb_trainer *trainer;
    REQUIRE_OK(ebb_trainer_create(model, &options, &trainer, error));
    REQUIRE_OK(ebb_save(trainer, path, error));
    ebb_trainer_destroy(trainer);
    ebb_model_close(model);
}

static struct run plain_run(const char *model, const char *data)
{
    struct run run = {model, data, test_path("result.onnx"), test_path("checkpoint"),
                      ebb_default_options()};
    run.options.batch = BATCH;
    run.options.threads = 2;
    run.options.search = EBB_SEARCH_OFF;
    run.options.tile_bytes = 256 * KIB;
    run.options.page_dir = test_path("");
    run.options.budget_bytes = ROOMY_BYTES;
    run.options.max_writes_bytes = 1024 * GIB;
    run.options.write_ledger_path = test_path("ledger");
    /* No sensor is read. */
    run.options.idle_watts = 1;
    run.options.load_watts = 2;
    return run;
}

static struct run least_run(enum ebb_io_backend backend, const char *frozen)
{
    struct run run = plain_run(test_path(frozen ? "wider.onnx" : "network.onnx"),
                               fixture_path("resnet/data.npz"));
    if (access(run.model, F_OK))
        save_network(run.model, frozen ? 768 : 192);
    run.options.optimizer = EBB_ADAM;
    run.options.io_backend = backend;
    run.options.solver = "lru"; /* the default would take most of the run */
    ebb_model *model;
    REQUIRE_OK(ebb_model_open(run.model, &model, &test_error));
    run.frozen = frozen;
    if (frozen)
        REQUIRE_OK(ebb_model_freeze(model, frozen, &test_error));
    REQUIRE_OK(ebb_least_budget(model, &run.options, &run.options.budget_bytes, &test_error));
    ebb_model_close(model);
    return run;
}

struct run paged_run(enum ebb_io_backend backend)
{
    return least_run(backend, NULL);
}

struct run rereading_run(enum ebb_io_backend backend)
{
    return least_run(backend, "wide");
}

struct run adapted_run(void)
{
    struct run run = plain_run(fixture_path("gpt2/model.onnx"), fixture_path("gpt2/data.npz"));
    run.options.batch = 0;
    run.options.loss = EBB_LOSS_CAUSAL_LM;
    run.options.optimizer = EBB_ADAMW;
    run.lora_rank = 2;
    return run;
}

void run_clear(const struct run *run)
{
    unlink(run->result);
    unlink(run->checkpoint);
    unlink(test_path("checkpoint" EBB_PREVIOUS_SUFFIX));
}

struct handles {
    ebb_model *model;
    ebb_data *data;
    ebb_trainer *trainer;
    ebb_checkpoint *checkpoint;
};

static void count_notice(void *context, const char *message)
{
    struct run *run = context;
    run->uring_notices += strstr(message, "io_uring is unavailable") != NULL;
}

static ebb_status open_all(struct run *run, struct handles *open, ebb_error *error)
{
    struct ebb_options options = run->options;
    options.notify = count_notice;
    options.notify_context = run;
    TRY(ebb_model_open(run->model, &open->model, error));
    if (run->frozen)
        TRY(ebb_model_freeze(open->model, run->frozen, error));
    if (run->lora_rank)
        TRY(ebb_model_add_lora(open->model, run->lora_rank, run->lora_rank, NULL, error));
    struct ebb_data_options data_options = {sizeof data_options, options.loss};
    TRY(ebb_data_open(open->model, run->data, &data_options, &open->data, error));
    TRY(ebb_trainer_create(open->model, &options, &open->trainer, error));
    run->forecast.size = sizeof run->forecast;
    ebb_trainer_forecast(open->trainer, &run->forecast);
    return EBB_OK;
}

static ebb_status train(struct run *run, struct handles *open, ebb_error *error)
{
    struct ebb_batch batch = {sizeof batch};
    struct ebb_checkpoint_options saving = {sizeof saving, &(struct ebb_section){"own", "text", 4},
                                            1, true};
    for (size_t step = 0, size = run->forecast.batch; step < RUN_STEPS; step++) {
        TRY(ebb_data_batch(open->data, 0, step * size, size, &batch, error));
        TRY(ebb_step(open->trainer, &batch, NULL, error));
        TRY(ebb_checkpoint_save(open->trainer, run->checkpoint, &saving, error));
        run->saved_checkpoints++;
    }
    TRY(ebb_checkpoint_open(run->checkpoint, &open->checkpoint, error));
    struct ebb_checkpoint_info info = {sizeof info};
    ebb_checkpoint_describe(open->checkpoint, &info);
    if (info.damage)
        return fail(error, EBB_FAILED, "%s", info.damage);
    TRY(ebb_checkpoint_restore(open->trainer, open->checkpoint, error));
    TRY(ebb_save(open->trainer, run->result, error));
    TRY(ebb_set_budget(open->trainer, ROOMY_BYTES, error));
    struct ebb_report report = {sizeof report};
    TRY(ebb_evaluate(open->trainer, &batch, &report, error));
    run->loss = report.loss;
    return EBB_OK;
}

ebb_status run_whole(struct run *run, ebb_error *error)
{
    struct handles open = {0};
    run->saved_checkpoints = run->uring_notices = 0;
    ebb_status status = open_all(run, &open, error);
    if (status == EBB_OK)
        status = train(run, &open, error);
    ebb_checkpoint_close(open.checkpoint);
    ebb_trainer_destroy(open.trainer);
    ebb_data_close(open.data);
    ebb_model_close(open.model);
    return status;
}

uint64_t file_digest(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return 0;
    uint64_t digest = 1;
    for (uint64_t words[512] = {0}; fread(words, 1, sizeof words, file) > 0;)
        for (size_t i = 0; i < COUNT_OF(words); i++)
            digest = random_mix(digest + words[i]);
    fclose(file);
    return digest;
}

bool uring_works(void)
{
    struct pager *pager = NULL;
    pager_open(&(struct pager_options){test_path(""), EBB_IO_URING}, &pager, NULL);
    bool works = pager != NULL;
    pager_close(pager);
    return works;
}
