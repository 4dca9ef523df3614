#include "runtime/cluster/survey.h"

#include "base/sizes.h"
#include "runtime/cluster/split/roles.h"
#include "runtime/engine/compile/sizing.h"

#include <math.h>

#define LEAST_CHUNK_BYTES (16 * KIB)
#define MOST_CHUNK_BYTES (1 * MIB)
#define TASK_HEAP_BYTES KIB
#define MOST_RING_BYTES (96 * MIB)
#define ROOM_PER_RING 8 /* the ring aims for an eighth of the room */

/* A sample within this factor of the profile is ignored: the profile's medians are more exact. */
#define NOTABLE_PACE 1.1
#define MOST_SAMPLES 3

/* The units of a model whose reshapes ask for none in particular. */
#define ANY_SPLIT_UNITS 48

/* How the readers of a value use it. */
struct use {
    uint32_t first_piece, last_piece;
    bool is_read, is_urgent, is_kept;
    bool is_gathered_by_rows, is_gathered_by_columns;
    uint32_t tied_piece;
};

/* What is summed for each piece on the way to its figures. */
struct totals {
    double split_seconds;
    uint64_t split_state_bytes, repeated_bytes;
    int64_t boundary_change, returned_change; /* from the piece before */
};

struct surveyor {
    struct survey *survey;
    struct roles roles;
    struct use *uses;
    struct totals *totals;
    double update_seconds, update_bytes; /* they give the rate of the memory */
};

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

static void note_input(struct surveyor *surveyor, const struct role *role,
                       const struct value *input, const struct axis_map *axes)
{
    const struct value_role *made = &surveyor->roles.values[input->index];
    struct use *use = &surveyor->uses[input->index];
    int data_axis = axis_following(input, axes, role->data_loop);
    use->first_piece = use->is_read ? MIN(use->first_piece, role->piece) : role->piece;
    use->last_piece = MAX(use->last_piece, role->piece);
    use->is_read = true;
    use->is_urgent |= !role->is_late;
    use->is_kept |= role->is_backward;
    use->is_gathered_by_rows |= made->data_axis != NO_AXIS && made->data_axis != data_axis;
    use->is_gathered_by_columns |=
        made->tensor_axis != NO_AXIS &&
        made->tensor_axis != axis_following(input, axes, role->tensor_loop);
    if (role->data_loop != NO_LOOP && data_axis == NO_AXIS)
        surveyor->totals[role->piece].repeated_bytes += value_bytes(input);
}

static void note_node(struct surveyor *surveyor, const struct node *node, const struct role *role)
{
    struct survey *survey = surveyor->survey;
    struct mapping_piece *piece = &survey->pieces[role->piece];
    struct loop_nest nest;
    node_loops(node, &nest);
    for (int i = 0; i < node->input_count && !node->op->has_effect; i++) {
        if (!node->inputs[i])
            continue;
        note_input(surveyor, role, node->inputs[i], nest.inputs[i]);
        if (node->op->is_update)
            surveyor->update_bytes +=
                (double)value_bytes(node->inputs[i]) * (1 + (i < node->output_count));
    }
    if (!piece->name && role->sees_samples && !role->free_depth)
        piece->name = region_string(&survey->names, node->name);
    piece->mixes_samples |= role->mixes;
    if (node->op->is_view && role->tensor_loop != NO_LOOP)
        survey->split_units = (uint32_t)common_divisor(role->tensor_length, survey->split_units);
}

static void count_state(struct surveyor *surveyor, const struct value *value)
{
    const struct holding *holding = &surveyor->survey->holdings[value->key.tensor];
    struct mapping_piece *pieces = surveyor->survey->pieces;
    const struct use *use = &surveyor->uses[value->index];
    pieces[holding->piece].state_bytes += value_bytes(value);
    if (holding->axis != NO_AXIS)
        surveyor->totals[holding->piece].split_state_bytes += value_bytes(value);
    if (value->needs_gradient && use->last_piece > holding->piece) {
        struct mapping_piece *reader = &pieces[use->last_piece];
        if (value_bytes(value) >= reader->tied_bytes)
            reader->tied_piece = holding->piece;
        reader->tied_bytes += value_bytes(value);
    }
}

static void count_exchanges(struct surveyor *surveyor, const struct value *value,
                            const struct role *role)
{
    const struct value_role *made = &surveyor->roles.values[value->index];
    const struct use *use = &surveyor->uses[value->index];
    struct mapping_piece *piece = &surveyor->survey->pieces[role->piece];
    uint64_t bytes = value_bytes(value);
    bool sums_rows = role->data_loop != NO_LOOP && made->data_axis == NO_AXIS;
    bool sums_columns = role->tensor_loop != NO_LOOP && made->tensor_axis == NO_AXIS;
    uint64_t by_rows = sums_rows ? bytes : use->is_gathered_by_rows ? bytes / 2 : 0;
    if (sums_rows)
        surveyor->totals[role->piece].repeated_bytes += 2 * bytes;
    if (by_rows > 0 && use->is_urgent && (sums_rows || surveyor->roles.mixes)) {
        piece->mixed_bytes += by_rows;
        piece->mixed_exchanges++;
    } else {
        piece->gradient_bytes += by_rows;
    }
    if ((sums_columns || use->is_gathered_by_columns) && use->is_urgent) {
        piece->split_bytes += sums_columns ? bytes : bytes / 2;
        piece->split_exchanges++;
    }
}

static void count_computed(struct surveyor *surveyor, const struct value *value,
                           const struct role *role)
{
    const struct use *use = &surveyor->uses[value->index];
    struct totals *totals = surveyor->totals;
    int64_t bytes = (int64_t)value_bytes(value);
    if (use->is_kept && !role->is_backward)
        surveyor->survey->pieces[role->piece].activation_bytes += (uint64_t)bytes;
    if (role->free_depth || !use->is_read)
        return;
    count_exchanges(surveyor, value, role);
    if (use->last_piece > role->piece) {
        totals[role->piece].boundary_change += bytes;
        totals[use->last_piece].boundary_change -= bytes;
    }
    /* Without a samples' axis, a value that goes back is a tied weight's gradient. */
    if (use->first_piece < role->piece &&
        surveyor->roles.values[value->index].data_axis != NO_AXIS) {
        totals[use->first_piece].returned_change += bytes;
        totals[role->piece].returned_change -= bytes;
    }
}

static void count_task(struct surveyor *surveyor, const struct tasks *tasks, size_t number,
                       double seconds)
{
    const struct task *task = &tasks->list.items[number];
    const struct role *role = &surveyor->roles.nodes[task->node];
    struct mapping_piece *piece = &surveyor->survey->pieces[role->piece];
    surveyor->survey->seconds += seconds;
    if (task_node(tasks, task)->op->is_update)
        surveyor->update_seconds += seconds;
    if (role->data_loop == NO_LOOP) {
        piece->update_seconds += seconds;
        return;
    }
    *(role->is_backward ? &piece->backward_seconds : &piece->forward_seconds) += seconds;
    surveyor->totals[role->piece].split_seconds += role->tensor_loop != NO_LOOP ? seconds : 0;
}

static void finish_pieces(const struct surveyor *surveyor)
{
    struct survey *survey = surveyor->survey;
    double seconds_per_byte = surveyor->update_seconds / fmax(surveyor->update_bytes, 1);
    int64_t boundary_bytes = 0, returned_bytes = 0;
    for (size_t i = 0; i < survey->piece_count; i++) {
        struct mapping_piece *piece = &survey->pieces[i];
        const struct totals *totals = &surveyor->totals[i];
        piece->boundary_bytes = (uint64_t)(boundary_bytes += totals->boundary_change);
        piece->returned_bytes = (uint64_t)(returned_bytes += totals->returned_change);
        piece->micro_batch_seconds = (double)totals->repeated_bytes * seconds_per_byte;
        piece->split_share = fmin(totals->split_seconds /
                                      fmax(piece->forward_seconds + piece->backward_seconds, 1e-12),
                                  1);
        piece->split_state_share =
            (double)totals->split_state_bytes / (double)MAX(piece->state_bytes, 1);
    }
    survey->split_units = survey->split_units ? survey->split_units : ANY_SPLIT_UNITS;
}

static void count_all(struct surveyor *surveyor, const struct tasks *tasks, const double *seconds)
{
    const struct graph *graph = tasks->graph;
    for (size_t n = 0; n < graph->nodes.count; n++)
        note_node(surveyor, graph->nodes.items[n], &surveyor->roles.nodes[n]);
    FOR_EACH (value, &graph->values) {
        uint32_t producer = surveyor->roles.values[(*value)->index].producer;
        if ((*value)->kind == VALUE_STATE)
            count_state(surveyor, *value);
        else if (producer != NO_NODE)
            count_computed(surveyor, *value, &surveyor->roles.nodes[producer]);
    }
    for (size_t i = 0; i < tasks->list.count; i++)
        count_task(surveyor, tasks, i, seconds[i]);
    finish_pieces(surveyor);
}

static ebb_status cut_into_pieces(struct survey *survey, const struct program *program,
                                  const double *seconds, ebb_error *error)
{
    const struct graph *graph = &program->graph;
    size_t tensor_count = program->request.model->tensors.count;
    struct surveyor surveyor = {survey};
    if (!(survey->holdings = calloc(tensor_count + 1, sizeof *survey->holdings)))
        return fail_memory(error);
    TRY(roles_choose_holdings(graph, program->request.batch, survey->holdings, tensor_count,
                              error));
    ebb_status status =
        roles_find(graph, program->request.batch, survey->holdings, &surveyor.roles, error);
    survey->piece_count = surveyor.roles.piece_count;
    survey->pieces = calloc(survey->piece_count + 1, sizeof *survey->pieces);
    surveyor.totals = calloc(survey->piece_count + 1, sizeof *surveyor.totals);
    surveyor.uses = calloc(graph->values.count + 1, sizeof *surveyor.uses);
    if (status == EBB_OK && !(survey->pieces && surveyor.totals && surveyor.uses))
        status = fail_memory(error);
    if (status == EBB_OK)
        count_all(&surveyor, &program->tasks, seconds);
    roles_free(&surveyor.roles);
    free(surveyor.totals);
    free(surveyor.uses);
    return status;
}

/*
 * Slices the step as if it could page, even if it may not: a model that no one board holds is a
 * reason to have several.
 */
static ebb_status slice_whole(struct program *program, struct board *board, ebb_error *error)
{
    struct sizing sizing;
    struct ebb_options options = *board->options;
    options.no_paging = false;
    struct board paging = *board;
    paging.options = &options;
    ebb_status status = sizing_choose(program, &paging, board_room_bytes(board), &sizing, error);
    if (status != EBB_OK || sizing.tile_bytes > 0)
        return status;
    return board_refuse_budget(
        board, sizing.least_room_bytes + LEAST_RING_CHUNKS * MOST_CHUNK_BYTES,
        program->request.model->source, " on each board of a cluster", error);
}

/* The slowest board sets the pace of all, so its speed now counts, and not the profile's. */
static ebb_status follow_pace(const struct planning *planning, const struct program *program,
                              const struct second_opinion *opinion, ebb_error *error)
{
    double best = INFINITY, pace = 1, seconds = 0;
    for (size_t i = 0; i < program->tasks.list.count; i++)
        seconds += planning->seconds[i];
    bool is_wanted = true;
    for (int sample = 0; sample < MOST_SAMPLES && is_wanted; sample++) {
        double sampled;
        TRY(planning_measure_pace(planning, program, &sampled, error));
        best = fmin(best, sampled);
        pace = fmax(best, 1 / best) > NOTABLE_PACE ? best : 1;
        TRY(opinion->is_wanted(opinion->context, pace * seconds, &is_wanted, error));
    }
    for (size_t i = 0; i < program->tasks.list.count; i++)
        planning->seconds[i] *= pace;
    return EBB_OK;
}

ebb_status survey_make(struct survey *survey, const struct step_request *request,
                       struct board *board, struct profile *profile,
                       const struct second_opinion *opinion, ebb_error *error)
{
    *survey = (struct survey){0};
    struct program *program;
    struct planning planning = planning_start(board, profile, NULL, board_room_bytes(board));
    ebb_status status = program_create(request, &program, error);
    if (status == EBB_OK)
        status = slice_whole(program, board, error);
    if (status == EBB_OK)
        status = planning_price_tasks(&planning, program, error);
    if (status == EBB_OK && opinion)
        status = follow_pace(&planning, program, opinion, error);
    if (status == EBB_OK)
        status = cut_into_pieces(survey, program, planning.seconds, error);
    program_destroy(program);
    planning_end(&planning);
    return status;
}

void survey_free(struct survey *survey)
{
    free(survey->pieces);
    free(survey->holdings);
    region_free(&survey->names);
    *survey = (struct survey){0};
}

/* About the most that one board sends in a step. */
static uint64_t traffic_bytes(const struct survey *survey)
{
    uint64_t bytes = 0, boundary_bytes = 0;
    for (const struct mapping_piece *piece = survey->pieces;
         piece < survey->pieces + survey->piece_count; piece++) {
        bytes += piece->gradient_bytes + piece->tied_bytes;
        boundary_bytes = MAX(boundary_bytes, piece->boundary_bytes + piece->returned_bytes);
    }
    return bytes + 2 * boundary_bytes;
}

uint64_t survey_chunk_bytes(const struct survey *survey)
{
    uint64_t bytes = (uint64_t)sqrt((double)traffic_bytes(survey) * TASK_HEAP_BYTES);
    return floor_power_of_two(MIN(MAX(bytes, LEAST_CHUNK_BYTES), MOST_CHUNK_BYTES));
}

uint64_t survey_ring_bytes(const struct survey *survey, uint64_t room_bytes)
{
    uint64_t chunk_bytes = survey_chunk_bytes(survey);
    uint64_t bytes =
        MIN(MIN(room_bytes / ROOM_PER_RING, MOST_RING_BYTES), 2 * traffic_bytes(survey));
    return MAX(bytes / chunk_bytes, LEAST_RING_CHUNKS) * chunk_bytes;
}
