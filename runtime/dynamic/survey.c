/* Looking at the segments of every path before any runs, to size the budget and to forecast. */
#include "model/lower/lower.h"
#include "runtime/dynamic/dynamic.h"

#include <math.h>

/*
 * The most boundaries surveyed at one position. There are several only where shapes differ from
 * path to path.
 */
#define MAX_VARIANTS 8

struct survey {
    struct engine *engine;
    struct table seen, variants; /* boundaries by their keys, and how many each position has */
    ebb_error first_failure;
};

/* A path that cannot be lowered may be one that no data takes. It fails when, and if, it is taken.
 */
static ebb_status follow(struct survey *survey, const struct segment *before, int64_t number,
                         ebb_error *error)
{
    int64_t decision[MAX_DECISION_ELEMENTS];
    const struct segment *after;
    ebb_error cause;
    boundary_fill_decision(&before->exit, number, decision);
    ebb_status status = dynamic_segment(survey->engine, &survey->engine->main_request, before,
                                        decision, &after, &cause);
    if (status != EBB_OK && status != EBB_INVALID)
        return fail(error, status, "%s", cause.message);
    if (status != EBB_OK && survey->first_failure.status == EBB_OK)
        survey->first_failure = cause;
    return EBB_OK;
}

static ebb_status explore(struct survey *survey, const struct segment *segment, ebb_error *error)
{
    const struct boundary *exit = &segment->exit;
    uint64_t variants = 0;
    table_get(&survey->variants, exit->position, &variants);
    if (segment->is_last || variants == MAX_VARIANTS || table_get(&survey->seen, exit->key, NULL))
        return EBB_OK;
    if (!table_put(&survey->seen, exit->key, 0) ||
        !table_put(&survey->variants, exit->position, variants + 1))
        return fail_memory(error);
    TRY(follow(survey, segment, exit->most, error));
    return follow(survey, segment, 0, error);
}

static ebb_status check_ends(const struct survey *survey, ebb_error *error)
{
    const struct engine *engine = survey->engine;
    bool trains = engine->main_request.kind != STEP_TRAIN, ends = false;
    FOR_EACH (segment, &dynamic_of(engine)->segments) {
        ends |= (*segment)->is_last;
        trains |= (*segment)->is_last && (*segment)->trains;
    }
    if (!ends && survey->first_failure.status != EBB_OK)
        return fail(error, EBB_INVALID, "%s", survey->first_failure.message);
    return trains || !ends ? EBB_OK : step_refuse_untrainable(engine->model, error);
}

ebb_status dynamic_survey(struct engine *engine, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct survey survey = {engine};
    const struct segment *first;
    dynamic_forget_records(dynamic);
    ebb_status status = dynamic_segment(engine, &engine->main_request, NULL, NULL, &first, error);
    for (size_t i = 0; i < dynamic->segments.count && status == EBB_OK; i++)
        status = explore(&survey, dynamic->segments.items[i], error);
    table_free(&survey.seen);
    table_free(&survey.variants);
    return status == EBB_OK ? check_ends(&survey, error) : status;
}

/* ---- The worst case ---- */

static double most_trips(const struct engine *engine, const struct model_node *loop)
{
    uint64_t bound = engine->main_request.max_trips;
    double trips = bound ? (double)bound : DEFAULT_MAX_TRIPS;
    const struct model_tensor *most = model_node_is(loop, "Loop") ? loop->inputs[0] : NULL;
    int64_t stated;
    if (!most || most->payload.kind != PAYLOAD_MEMORY || shape_elements(&most->shape) != 1)
        return trips;
    dtype_convert(DTYPE_I64, &stated, most->dtype, most->payload.bytes, 1);
    return fmin(trips, fmax((double)stated, 1));
}

/* Segments that start at one place exclude each other, but for a loop's trip and its end. */
static size_t place_of(const struct engine *engine, const struct segment *segment, double *times)
{
    const struct instruction *code = dynamic_of(engine)->blocks.listing.code.items;
    const struct instruction *at = &code[segment->entry.position];
    *times = 1;
    if (!segment->entry.decision)
        return 0;
    bool ends_loop =
        at->kind == DO_BRANCH && at->body && *(const int64_t *)segment->entry.decision == 0;
    for (uint32_t loop = ends_loop ? code[at->loop].loop : at->loop; loop != NO_POSITION;
         loop = code[loop].loop)
        *times *= most_trips(engine, code[loop].node);
    return 1 + 2 * (size_t)segment->entry.position + ends_loop;
}

double dynamic_worst_case(const struct engine *engine, const double *figures)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    size_t places = 1 + 2 * dynamic->blocks.listing.code.count;
    double *worst = calloc(places, sizeof *worst), sum = 0, times;
    if (!worst)
        return -1;
    for (size_t i = 0; i < dynamic->segments.count; i++) {
        size_t place = place_of(engine, dynamic->segments.items[i], &times);
        worst[place] = fmax(worst[place], times * figures[i]);
    }
    for (size_t place = 0; place < places; place++)
        sum += worst[place];
    free(worst);
    return fmin(sum, 0x1p60);
}

/* Bellman and Ford's rounds. No figure is negative, so they end, and no loop is gone round twice.
 */
double dynamic_best_case(const struct engine *engine, const double *figures)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    size_t positions = dynamic->blocks.listing.code.count + 1;
    double *least = calloc(positions, sizeof *least), total = INFINITY;
    for (size_t position = 0; least && position < positions; position++)
        least[position] = INFINITY;
    for (bool has_changed = least != NULL; has_changed;) {
        has_changed = false;
        for (size_t i = 0; i < dynamic->segments.count; i++) {
            const struct segment *segment = dynamic->segments.items[i];
            double sum =
                figures[i] + (segment->entry.decision ? least[segment->entry.position] : 0);
            double *end = segment->is_last ? &total : &least[segment->exit.position];
            has_changed |= sum < *end;
            *end = fmin(*end, sum);
        }
    }
    free(least);
    return isfinite(total) ? total : 0;
}

/* ---- Their programs ---- */

struct traversal {
    struct engine *engine;
    struct selection *selection;
    program_visitor visit;
    void *context;
    enum step_kind kind;
};

static ebb_status visit_part(const struct traversal *traversal, struct step_part part,
                             size_t segment, ebb_error *error)
{
    if (table_get(&traversal->selection->passed_over, ++traversal->selection->current, NULL))
        return EBB_OK;
    struct step_request request = traversal->engine->main_request;
    request.kind = traversal->kind;
    request.part = part;
    struct program *program;
    ebb_status status = program_create(&request, &program, error);
    if (status == EBB_OK)
        status = traversal->visit(traversal->context, program, segment, error);
    program_destroy(program);
    return status;
}

static ebb_status visit_updates(const struct traversal *traversal, const struct block *block,
                                ebb_error *error)
{
    const struct dynamic *dynamic = dynamic_of(traversal->engine);
    struct step_part part = {
        PASS_UPDATE, .weights = dynamic->blocks.weights.items + block->first_weight,
        .weight_count = block->weight_count, .is_chosen = dynamic->blocks.is_summed};
    bool has_sums = false;
    for (size_t i = 0; i < part.weight_count; i++)
        has_sums |=
            part.is_chosen[part.weights[i]] &&
            model_tensor_is_trained(traversal->engine->model->tensors.items[part.weights[i]]);
    if (!has_sums)
        return EBB_OK;
    TRY(visit_part(traversal, part, dynamic->segments.count, error));
    part.pass = PASS_NORM;
    return traversal->engine->main_request.optimizer.clip_norm > 0
               ? visit_part(traversal, part, dynamic->segments.count, error)
               : EBB_OK;
}

ebb_status dynamic_visit_programs(struct engine *engine, struct selection *selection,
                                  program_visitor visit, void *context, ebb_error *error)
{
    const struct dynamic *dynamic = dynamic_of(engine);
    struct selection all = {0};
    const struct traversal traversal = {engine, selection ? selection : &all, visit, context,
                                        engine->main_request.kind};
    struct traversal scoring = traversal;
    scoring.kind = STEP_EVALUATE;
    traversal.selection->current = 0;
    bool trains = step_trains(&engine->main_request);
    for (size_t i = 0; i < dynamic->segments.count; i++) {
        const struct segment *segment = dynamic->segments.items[i];
        struct step_part part = {segment->is_last ? PASS_LAST : PASS_FORWARD, .segment = segment};
        TRY(visit_part(&traversal, part, i, error));
        if (selection && segment->is_last && engine->board.evaluates)
            TRY(visit_part(&scoring, part, i, error));
        part.pass = PASS_BACKWARD;
        if (trains && !segment->is_last && (segment->trains || segment->statistic_count))
            TRY(visit_part(&traversal, part, i, error));
    }
    FOR_EACH (block, &dynamic->blocks.list)
        if (trains)
            TRY(visit_updates(&traversal, block, error));
    return EBB_OK;
}
