#include "runtime/generate/sequence.h"

#include "base/ceiling.h"
#include "base/sizes.h"
#include "model/decoding/decoding.h"
#include "model/formats/formats.h"
#include "ops/nn/cached_attention.h"
#include "runtime/engine/compile/estimate.h"

#include <malloc.h>

/* ---- Opening ---- */

uint64_t sequence_estimate_room(const struct model *model, int64_t capacity,
                                const struct ebb_options *options)
{
    struct census census = census_of_model(model);
    const struct step_request request = {model, STEP_PREDICT, .batch = 1};
    return estimate_room_by_census(&census, &request, options) +
           (uint64_t)capacity * decoding_token_bytes(model);
}

/* From as much as the ceiling let it build. */
static uint64_t estimate_room(const struct sequence_runner *runner)
{
    const struct program *program = runner->engine.programs[0];
    const struct ebb_options *options = runner->engine.board.options;
    if (!program || program->graph.nodes.count == 0)
        return runner->caller_bytes +
               sequence_estimate_room(runner->source, runner->capacity, options);
    return runner->caller_bytes + estimate_room_by_graph(program, options) +
           (uint64_t)runner->capacity * decoding_token_bytes(runner->source);
}

static ebb_status open_engine(struct sequence_runner *runner,
                              const struct sequence_setting *setting, ebb_error *error)
{
    struct engine *engine = &runner->engine;
    struct ebb_options options = *setting->options;
    options.inference_only = true;
    options.plan_path = NULL;
    options.cluster = NULL;
    TRY(decoding_model_make(setting->model, CHUNK_TOKENS, setting->capacity, &runner->model,
                            error));
    TRY(engine_open(engine, &runner->model, &options, error));
    engine->main_request = sequence_request(engine, true);
    /* A budget that includes the host has just been charged for all that the process holds. */
    runner->caller_bytes =
        setting->later_bytes +
        (options.budget_includes_host ? 0 : setting->held_bytes + model_bytes(setting->model));
    return EBB_OK;
}

ebb_status sequence_open(struct sequence_runner *runner, const struct sequence_setting *setting,
                         ebb_error *error)
{
    struct engine *engine = &runner->engine;
    engine->stepper = &sequence_stepper;
    engine->stepper_data = runner;
    runner->source = setting->model;
    runner->table = setting->table;
    runner->capacity = setting->capacity;
    TRY(open_engine(runner, setting, error));
    if (engine->board.options->budget_includes_host)
        ceiling_set(engine->board.budget_bytes);
    ebb_status status = engine->stepper->plan(engine, error);
    if (ceiling_stopped(status))
        status = sequence_refuse_budget(runner, estimate_room(runner), true, error);
    ceiling_lift();
    return status == EBB_OK ? engine_load(engine, error) : status;
}

void sequence_close(struct sequence_runner *runner)
{
    if (runner->engine.stepper)
        engine_close(&runner->engine);
    decoding_model_free(&runner->model);
    memset(runner, 0, sizeof *runner);
    malloc_trim(0); /* or the next engine would be charged for it, as its host's */
}

/* ---- A step ---- */

struct ports {
    const struct sequence_runner *runner;
    const struct sequence_step *step;
    float *logits;
};

static ebb_status read_embeddings(const struct ports *ports, uint64_t first, size_t count,
                                  float *elements, ebb_error *error)
{
    const struct sequence_runner *runner = ports->runner;
    uint64_t width = (uint64_t)runner->table->shape.dims[1];
    for (size_t done = 0, piece; done < count; done += piece) {
        uint64_t token = (first + done) / width, column = (first + done) % width;
        piece = MIN(count - done, width - column);
        if (token < (uint64_t)ports->step->count)
            TRY(payload_read(runner->source, runner->table, runner->engine.progress.seed,
                             ports->step->ids[token] * width + column, piece, DTYPE_F32,
                             elements + done, error));
        else
            memset(elements + done, 0, piece * sizeof *elements);
    }
    return EBB_OK;
}

static ebb_status transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                           ebb_error *error)
{
    const struct ports *ports = context;
    const struct sequence_step *step = ports->step;
    int64_t *numbers = elements;
    switch (port) {
    case DECODING_EMBEDDINGS:
        return read_embeddings(ports, first, count, elements, error);
    case DECODING_POSITIONS:
        for (int64_t token = (int64_t)first; token < (int64_t)(first + count); token++)
            *numbers++ = token < step->count ? step->first + token : NO_TOKEN;
        break;
    case DECODING_SCORED:
        *numbers = step->count - 1;
        break;
    default:
        memcpy(ports->logits + first, elements, count * sizeof *ports->logits);
    }
    return EBB_OK;
}

ebb_status sequence_advance(struct sequence_runner *runner, const struct sequence_step *step,
                            float *logits, ebb_error *error)
{
    struct engine *engine = &runner->engine;
    struct step_request request = sequence_request(engine, step->is_chunk);
    struct ports ports = {runner, step, logits};
    const struct step_context context = {.transfer = transfer, .context = &ports};
    TRY(engine->stepper->prepare(engine, &request, error));
    TRY(engine->stepper->run(engine, &context, false, error));
    runner->read_bytes +=
        engine->switching.paged_in_bytes + engine->execution.report.paged_in_bytes;
    engine->switching = (struct ebb_report){0};
    /* Every step reads the model's file, if only for its embeddings. */
    return model_check_unchanged(&engine->identity, engine->model, error);
}
