#include "runtime/engine/compile/program.h"

#include "base/sizes.h"
#include "ops/port.h"
#include "planner/plan.h"
#include "runtime/engine/lookups.h"
#include "runtime/engine/profile/profile.h"

#include <malloc.h>

/* What a task adds to a plan when all of its tiles page. */
#define ACTIONS_PER_TASK 18

static ebb_status build_graph(struct program *program, ebb_error *error)
{
    const struct step_request *request = &program->request;
    ebb_status status = step_build(request, &program->graph, error);
    if (status != EBB_OK) {
        graph_free(&program->graph);
        return status;
    }
    const struct portion *portion = request->portion;
    return portion ? portion->cut_graph(portion->context, request->batch, &program->graph, error)
                   : lookups_replace_gathers(request->model, &program->graph, error);
}

ebb_status program_create(const struct step_request *request, struct program **program,
                          ebb_error *error)
{
    *program = calloc(1, sizeof **program);
    if (!*program)
        return fail_memory(error);
    (*program)->request = *request;
    return build_graph(*program, error);
}

static void forget_plan(struct program *program)
{
    ebb_plan_destroy(program->plan);
    free(program->addresses);
    free(program->traffic);
    free(program->planned_times);
    program->plan = NULL;
    program->addresses = NULL;
    program->traffic = NULL;
    program->planned_times = program->measured_times = NULL;
}

void program_unslice(struct program *program)
{
    forget_plan(program);
    tasks_free(&program->tasks);
    if (!program->keeps_freed_heap)
        malloc_trim(0);
}

void program_destroy(struct program *program)
{
    if (!program)
        return;
    graph_free(&program->graph);
    program_unslice(program);
    free(program);
}

ebb_status program_configure(struct program *program, const struct board *board,
                             const struct configuration *configuration, uint64_t heap_limit_bytes,
                             ebb_error *error)
{
    program_unslice(program);
    program->configuration = *configuration;
    /* With the moments in RAM, a second pass over them costs next to nothing. */
    bool splits = configuration->placement == PLACE_TRAINED_IN_RAM && !program->request.portion;
    if (program->graph.flipped_rules != configuration->flipped_rules ||
        (program->has_split_updates && !splits)) {
        graph_free(&program->graph);
        program->graph = (struct graph){.flipped_rules = configuration->flipped_rules};
        program->has_split_updates = false;
        TRY(build_graph(program, error));
    }
    if (splits && !program->has_split_updates) {
        size_t nodes = program->graph.nodes.count;
        optimizer_change_weights_last(&program->graph);
        program->has_split_updates = program->graph.nodes.count > nodes;
        TRY(graph_status(&program->graph, error));
    }
    struct slicing slicing = {configuration->tile_bytes, board->threads, board->isa,
                              heap_limit_bytes, &program->configuration.choices};
    return graph_slice(&program->graph, &slicing, &program->tasks, error);
}

static uint64_t sliced_bytes(const struct program *program)
{
    return graph_bytes(&program->graph) + tasks_bytes(&program->tasks) +
           program->tasks.tiles.count * (sizeof *program->addresses + sizeof *program->traffic);
}

/* A timeline holds two times, planned and measured, for each action. */
static uint64_t action_bytes(const struct program *program)
{
    return sizeof(struct ebb_action) +
           (program->records_timeline ? 2 * sizeof(struct ebb_action_time) : 0);
}

uint64_t program_planning_bytes(const struct program *program)
{
    const struct tasks *tasks = &program->tasks;
    uint64_t solving_bytes =
        ebb_plan_working_bytes(tasks->list.count, tasks->tiles.count, tasks->operands.count);
    return SEARCH_WORKING_BYTES + sliced_bytes(program) + tasks->list.count * sizeof(double) +
           MAX(PROFILE_WORKING_BYTES, solving_bytes);
}

static uint64_t expected_bytes(const struct program *program)
{
    const struct tasks *tasks = &program->tasks;
    return sliced_bytes(program) + tasks->list.count * ACTIONS_PER_TASK * action_bytes(program) +
           tasks->tiles.count * sizeof(uint64_t);
}

uint64_t program_kept_bytes(const struct program *program)
{
    if (!program->plan)
        return expected_bytes(program);
    size_t actions, offsets, residents;
    ebb_plan_actions(program->plan, &actions);
    ebb_plan_offsets(program->plan, &offsets);
    ebb_plan_residents(program->plan, &residents);
    return sliced_bytes(program) + actions * action_bytes(program) + offsets * sizeof(uint64_t) +
           residents * sizeof(struct ebb_resident) + vector_bytes(&program->plan->frees) +
           vector_bytes(&program->plan->is_aside);
}

uint64_t program_partner_bytes(const struct program *program)
{
    const struct step_request *request = &program->request;
    bool updates = (request->kind == STEP_TRAIN || request->kind == STEP_OWN_LOSS) &&
                   !request->only_accumulates;
    return updates && request->part.pass == PASS_WHOLE && request->optimizer.accumulate > 1
               ? expected_bytes(program)
               : 0;
}

static ebb_status assign_slots(struct program *program, const struct state *state, ebb_error *error)
{
    size_t tile_count = program->tasks.tiles.count, count;
    program->addresses = calloc(tile_count + 1, sizeof *program->addresses);
    program->traffic = calloc(tile_count + 1, sizeof *program->traffic);
    if (!program->addresses || !program->traffic)
        return fail_memory(error);
    for (size_t i = 0; i < tile_count; i++)
        program->traffic[i].slot_offset = UINT64_MAX;
    /* Slots ascend in the order of writing, which is what flash likes best. */
    program->slot_bytes = 0;
    const struct ebb_action *actions = ebb_plan_actions(program->plan, &count);
    for (size_t i = 0; i < count; i++) {
        if (actions[i].kind != EBB_ACTION_PAGE_OUT)
            continue;
        const struct tile *tile = &program->tasks.tiles.items[actions[i].subject];
        uint64_t *slot_offset = &program->traffic[actions[i].subject].slot_offset;
        if (tile->state || *slot_offset != UINT64_MAX)
            continue;
        *slot_offset = program->slot_bytes;
        program->slot_bytes += round_up(tile->bytes, pager_alignment());
    }
    program->page_file_bytes = state->file_bytes + program->slot_bytes;
    return EBB_OK;
}

static void mark_rereads(struct program *program)
{
    size_t count;
    uint32_t next_first_run = 0;
    const struct ebb_action *actions = ebb_plan_actions(program->plan, &count);
    for (size_t i = 0; i < count; i++) {
        if (actions[i].kind != EBB_ACTION_RUN)
            continue;
        const struct task *task = &program->tasks.list.items[actions[i].subject];
        if (actions[i].subject >= next_first_run) {
            next_first_run = actions[i].subject + 1;
        } else if (node_rereads(task_node(&program->tasks, task))) {
            struct task_tiles tiles;
            task_tiles(&program->tasks, task, &tiles);
            program->traffic[tiles.writes[0]].is_reread = true;
        }
    }
}

ebb_status program_set_plan(struct program *program, ebb_plan *plan, const struct state *state,
                            ebb_error *error)
{
    forget_plan(program);
    program->plan = plan;
    if (!plan)
        return EBB_OK;
    program->summary.size = sizeof program->summary;
    ebb_plan_summarize(plan, &program->summary);
    TRY(assign_slots(program, state, error));
    mark_rereads(program);
    return EBB_OK;
}
