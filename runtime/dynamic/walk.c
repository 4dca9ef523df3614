/* One step of a dynamic model: forward from decision to decision, back again, and the updates. */
#include "base/clock.h"
#include "base/random.h"
#include "ops/nn/nn.h"
#include "runtime/dynamic/dynamic.h"

/* ---- One program ---- */

/* What the program that has just run did to the weights and the running statistics. */
static void note_updates(struct engine *engine, const struct program *program)
{
    struct dynamic *dynamic = dynamic_of(engine);
    FOR_EACH (node, &program->graph.nodes) {
        if (!(*node)->op->is_update)
            continue;
        struct state_key key = (*node)->inputs[0]->key;
        float keep;
        if (is_statistic_update(*node, &keep)) {
            struct reverse_blend *blend = &dynamic->reverse_blends[key.tensor];
            *blend = (struct reverse_blend){1, blend->later_keep * keep};
        }
        engine->progress.has_sum[key.tensor] = key.slot == SLOT_ACCUMULATOR;
        engine->progress.updates_done[key.tensor] += key.slot == SLOT_WEIGHT;
    }
}

static ebb_status execute(struct engine *engine, bool pauses, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct path *path = &dynamic->path;
    struct execution *execution = &engine->execution;
    execution->step = path->caller;
    /* Each visit draws numbers of its own, and the same ones when it is recomputed. */
    execution->step.random_key = random_bits(path->caller.random_key, path->current);
    execution->step.updates_done = engine->progress.updates_done;
    execution->step.reverse_blends = dynamic->reverse_blends;
    execution->step.transfer = path_transfer;
    execution->step.context = engine;
    execution->has_updated = path->has_updated;
    execution->slot_shift_bytes = dynamic->tape.file_bytes;
    ebb_status status = executor_run(execution, pauses, error);
    path->has_updated = execution->has_updated;
    path->is_paused = pauses;
    report_add(&path->report, &execution->report);
    execution->report = (struct ebb_report){0};
    if (status == EBB_OK && !pauses)
        note_updates(engine, execution->program);
    return status;
}

static ebb_status run_part(struct engine *engine, struct step_part part, bool pauses,
                           ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct step_request request = dynamic->path.request;
    request.part = part;
    request.only_accumulates = false;
    /* Only the last segment differs with the kind of step, and an update not with the batch. */
    if (part.pass != PASS_LAST)
        request.kind = step_trains(&request) ? STEP_TRAIN : STEP_PREDICT;
    if (!part.segment) {
        request.batch = 1;
        request.real_samples = 0;
    }
    TRY(engine_activate(engine, &request, error));
    if (dynamic->tape.file_bytes)
        TRY(board_reserve_pages(&engine->board,
                                engine->state.file_bytes + dynamic->tape.file_bytes +
                                    engine->active->slot_bytes,
                                error));
    return execute(engine, pauses, error);
}

/* ---- Forward ---- */

static ebb_status check_output(const struct engine *engine, const struct segment *last,
                               ebb_error *error)
{
    const struct ebb_forecast *forecast = &engine->forecast;
    struct shape wanted = {forecast->output_rank + 1, {dynamic_of(engine)->path.request.batch}};
    memcpy(wanted.dims + 1, forecast->output_dims, (size_t)forecast->output_rank * sizeof(int64_t));
    if (shape_equal(&last->output, &wanted))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s: the first output, %s, has shape %s along this path, and %s along another. It "
                "must have one shape",
                engine->model->source, engine->model->outputs.items[0]->name,
                format_shape(&last->output).text, format_shape(&wanted).text);
}

/* Runs all but the last segment, and leaves that one as the current visit. */
static ebb_status go_forward(struct engine *engine, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct path *path = &dynamic->path;
    int64_t decision[MAX_DECISION_ELEMENTS];
    for (const struct segment *segment = NULL;;) {
        TRY(dynamic_segment(engine, &path->request, segment, decision, &segment, error));
        TRY(path_extend(dynamic, segment, error));
        TRY(prefetch_forward(engine, error));
        if (segment->is_last)
            return check_output(engine, segment, error);
        TRY(run_part(engine, (struct step_part){PASS_FORWARD, segment->key, segment}, false,
                     error));
        const struct tape_value *value = path_value(path, path->current, segment->exit.decided);
        TRY(tape_access(&dynamic->tape, TAPE_READ, value->offset, value->bytes, decision, error));
    }
}

/* ---- Backward ---- */

/* Running statistics are updated on the way back, so the last call of a norm comes first. */
static void start_reverse_blends(struct engine *engine)
{
    struct dynamic *dynamic = dynamic_of(engine);
    FOR_EACH (tensor, &engine->model->stored)
        dynamic->reverse_blends[(*tensor)->index] = (struct reverse_blend){1, 1};
    FOR_EACH (visit, &dynamic->path.visits) {
        const struct segment_statistic *statistics = visit->segment->statistics;
        for (size_t i = 0; i < visit->segment->statistic_count; i++)
            dynamic->reverse_blends[statistics[i].tensor].keep *= statistics[i].keep;
    }
}

static bool has_gradient(const void *context, size_t binding)
{
    const struct path *path = context;
    return path->visits.items[path->current].segment->exit.bindings[binding].origin ==
               BINDING_SENT &&
           path_value(path, path->current, binding)->has_gradient;
}

static ebb_status go_backward(struct engine *engine, ebb_error *error)
{
    struct path *path = &dynamic_of(engine)->path;
    while (path->current > 0) {
        const struct segment *segment = path->visits.items[--path->current].segment;
        struct step_part part = {PASS_BACKWARD, segment->key, segment, has_gradient, path};
        bool is_needed = segment->statistic_count > 0;
        for (size_t i = 0; i < segment->exit.count; i++) {
            if (has_gradient(path, i)) {
                part.key = random_bits(part.key, i);
                is_needed = true;
            }
        }
        if (!is_needed)
            continue;
        prefetch_backward(engine, path->current);
        TRY(run_part(engine, part, false, error));
    }
    return EBB_OK;
}

/* One program for each block, of those weights that have a summed gradient. */
static ebb_status pass_over_sums(struct engine *engine, enum step_pass pass, ebb_error *error)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    FOR_EACH (block, &dynamic->blocks.list) {
        struct step_part part = {
            pass, .weights = dynamic->blocks.weights.items + block->first_weight,
            .weight_count = block->weight_count, .is_chosen = engine->progress.has_sum};
        bool has_sums = false;
        for (size_t i = 0; i < part.weight_count; i++) {
            if (engine->progress.has_sum[part.weights[i]]) {
                part.key = random_bits(part.key, part.weights[i]);
                has_sums = true;
            }
        }
        if (!has_sums)
            continue;
        prefetch_updates(engine, (size_t)(block - dynamic->blocks.list.items), pass == PASS_NORM);
        TRY(run_part(engine, part, false, error));
    }
    return EBB_OK;
}

/* ---- The whole ---- */

static ebb_status walk(struct engine *engine, bool pauses, ebb_error *error)
{
    struct path *path = &dynamic_of(engine)->path;
    if (path->is_paused) {
        TRY(execute(engine, false, error));
    } else {
        if (pauses)
            TRY(path_hold_batch(engine, error));
        TRY(go_forward(engine, error));
        TRY(prefetch_learn(engine, error));
        const struct segment *last = path->visits.items[path->current].segment;
        if (step_trains(&path->request)) {
            start_reverse_blends(engine);
            prefetch_backward(engine, path->current);
        }
        TRY(run_part(engine, (struct step_part){PASS_LAST, last->key, last}, pauses, error));
    }
    if (pauses || !step_trains(&path->request))
        return EBB_OK;
    TRY(go_backward(engine, error));
    if (path->request.only_accumulates)
        return EBB_OK;
    if (path->request.optimizer.clip_norm > 0)
        TRY(pass_over_sums(engine, PASS_NORM, error));
    return pass_over_sums(engine, PASS_UPDATE, error);
}

ebb_status dynamic_run(struct engine *engine, const struct step_context *step, bool pauses,
                       ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct path *path = &dynamic->path;
    /* What a step writes is not known beforehand, and is booked when the next one begins. */
    if (!path->is_paused && (step_trains(&path->request) || engine->state.file_bytes)) {
        TRY(ledger_wait_for(&engine->ledger, &engine->board, 0, &engine->cancelled,
                            &path->report.paced_seconds, error));
        path->report.seconds = path->report.paced_seconds;
    }
    path->caller = *step;
    double start = clock_seconds() - path->report.seconds;
    ebb_status status = walk(engine, pauses, error);
    if (!pauses) {
        report_add(&path->report, &engine->switching);
        report_add(&path->report, &dynamic->tape.traffic);
        tile_cache_end_step(&engine->state.cache, &path->report);
    }
    path->report.seconds = clock_seconds() - start;
    engine->execution.report = pauses ? (struct ebb_report){0} : path->report;
    engine->execution.has_updated = path->has_updated;
    return status;
}

static ebb_status open_tape_and_cache(struct engine *engine, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct state *state = &engine->state;
    if (!dynamic->tape.frames)
        TRY(tape_open(&dynamic->tape, &engine->board, dynamic->tape_bytes, error));
    dynamic->tape.file_offset = state->file_bytes; /* which grows if a frozen weight is set */
    uint64_t table_bytes =
        round_up(state->tiles.count * sizeof(struct cached_tile), TAPE_BLOCK_BYTES);
    if (dynamic->cache_bytes <= table_bytes || state->cache.entries)
        return EBB_OK;
    return tile_cache_open(&state->cache, &engine->board, state, dynamic->cache_bytes - table_bytes,
                           error);
}

ebb_status dynamic_begin(struct engine *engine, const struct step_request *request,
                         ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct path *path = &dynamic->path;
    TRY(engine->awaited_samples ? engine_deactivate(engine, error) : engine_check(engine, error));
    TRY(engine_load(engine, error));
    TRY(open_tape_and_cache(engine, error));
    if (dynamic_record_bytes(dynamic) > dynamic->record_bytes / 4 * 3)
        dynamic_forget_records(dynamic);
    tape_rewind(&dynamic->tape);
    *path = (struct path){*request, .visits = path->visits, .bound = path->bound,
                          .values = path->values};
    path->visits.count = path->bound.count = path->values.count = 0;
    engine->switching = (struct ebb_report){0};
    engine->execution.has_updated = false;
    return EBB_OK;
}
