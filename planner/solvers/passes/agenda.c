/* Follows the demand for tensors backwards, from the last pass to the first. */
#include "planner/solvers/passes/agenda.h"

struct tracer {
    const struct timetable *timetable;
    struct agenda *agenda;
    bool *wanted;       /* by tensor: on leaving the pass, and then on entering it */
    uint32_t *listed;   /* by tensor: one more than the last pass that kept it */
    uint32_t *replayed; /* by task: one more than the last pass that replayed it */
    uint32_t pass;
};

static bool replay(struct tracer *tracer, uint32_t task)
{
    if (tracer->replayed[task] == tracer->pass + 1)
        return true;
    tracer->replayed[task] = tracer->pass + 1;
    return vector_push(&tracer->agenda->replays, task);
}

static bool replay_inputs(struct tracer *tracer, uint32_t task)
{
    const struct outline *outline = tracer->timetable->outline;
    const ebb_problem *problem = outline->problem;
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++) {
        uint32_t writer = problem->tensors.items[task_read(problem, task, i)].writer;
        if (writer < outline->pass_starts[tracer->pass] &&
            bit_at(&tracer->timetable->nodes, tracer->pass, outline->node_of[writer]) &&
            !replay(tracer, writer))
            return false;
    }
    return true;
}

static bool replay_for_later(struct tracer *tracer, const struct outline_node *node)
{
    const struct outline *outline = tracer->timetable->outline;
    const ebb_problem *problem = outline->problem;
    for (uint32_t i = node->first_task; i < node[1].first_task; i++) {
        uint32_t task = outline->tasks[i];
        for (uint32_t write = 0; write < problem->tasks.items[task].write_count; write++)
            if (tracer->wanted[task_write(problem, task, write)] && !replay(tracer, task))
                return false;
    }
    return true;
}

static bool list_replays(struct tracer *tracer)
{
    const struct outline *outline = tracer->timetable->outline;
    const struct bit_rows *nodes = &tracer->timetable->nodes;
    uint32_t pass = tracer->pass;
    for (uint32_t node = next_bit(nodes, pass, 0); outline->nodes[node].pass < pass;
         node = next_bit(nodes, pass, node + 1))
        if (!replay_for_later(tracer, &outline->nodes[node]))
            return false;
    for (uint32_t task = outline->pass_starts[pass]; task < outline->pass_starts[pass + 1]; task++)
        if (!replay_inputs(tracer, task))
            return false;
    for (size_t i = tracer->agenda->ends[pass + 1].replays; i < tracer->agenda->replays.count; i++)
        if (!replay_inputs(tracer, tracer->agenda->replays.items[i]))
            return false;
    return true;
}

static bool keep_if_wanted(struct tracer *tracer, uint32_t tensor)
{
    if (!tracer->wanted[tensor] || tracer->listed[tensor] == tracer->pass + 1)
        return true;
    tracer->listed[tensor] = tracer->pass + 1;
    return vector_push(&tracer->agenda->kept, tensor);
}

static bool list_kept(struct tracer *tracer, uint32_t task)
{
    const ebb_problem *problem = tracer->timetable->outline->problem;
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++)
        if (!keep_if_wanted(tracer, task_read(problem, task, i)))
            return false;
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++)
        if (!keep_if_wanted(tracer, task_write(problem, task, i)))
            return false;
    return true;
}

static bool want_inputs(struct tracer *tracer, uint32_t task)
{
    const ebb_problem *problem = tracer->timetable->outline->problem;
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++) {
        uint32_t tensor = task_read(problem, task, i);
        tracer->wanted[tensor] = problem->tensors.items[tensor].home == NONE;
    }
    return true;
}

static bool supply_outputs(struct tracer *tracer, uint32_t task)
{
    const ebb_problem *problem = tracer->timetable->outline->problem;
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++)
        tracer->wanted[task_write(problem, task, i)] = false;
    return true;
}

/* Visits the first runs and the replays of the pass, until a visit fails. */
static bool visit_runs(struct tracer *tracer, bool (*visit)(struct tracer *tracer, uint32_t task))
{
    const uint32_t *starts = &tracer->timetable->outline->pass_starts[tracer->pass];
    const struct agenda *agenda = tracer->agenda;
    for (uint32_t task = starts[0]; task < starts[1]; task++)
        if (!visit(tracer, task))
            return false;
    for (size_t i = agenda->ends[tracer->pass + 1].replays; i < agenda->replays.count; i++)
        if (!visit(tracer, agenda->replays.items[i]))
            return false;
    return true;
}

static ebb_status trace(struct tracer *tracer, size_t replay_limit)
{
    struct agenda *agenda = tracer->agenda;
    for (tracer->pass = agenda->outline->pass_count; tracer->pass-- > 0;) {
        if (!list_replays(tracer) || !visit_runs(tracer, list_kept))
            return EBB_NO_MEMORY;
        if (MAX(agenda->replays.count, agenda->kept.count / 4) > replay_limit)
            return EBB_NO_PLAN;
        visit_runs(tracer, want_inputs);
        visit_runs(tracer, supply_outputs);
        agenda->ends[tracer->pass] =
            (struct agenda_end){(uint32_t)agenda->replays.count, (uint32_t)agenda->kept.count};
    }
    return EBB_OK;
}

ebb_status agenda_make(const struct timetable *timetable, size_t replay_limit,
                       struct agenda *agenda)
{
    const struct outline *outline = timetable->outline;
    const ebb_problem *problem = outline->problem;
    *agenda = (struct agenda){outline, .ends = NEW_ARRAY(struct agenda_end, outline->pass_count)};
    struct tracer tracer = {
        .timetable = timetable,
        .agenda = agenda,
        .wanted = NEW_ARRAY(bool, problem->tensors.count),
        .listed = NEW_ARRAY(uint32_t, problem->tensors.count),
        .replayed = NEW_ARRAY(uint32_t, problem->tasks.count),
    };
    ebb_status status = agenda->ends && tracer.wanted && tracer.listed && tracer.replayed
                            ? trace(&tracer, replay_limit)
                            : EBB_NO_MEMORY;
    free(tracer.wanted);
    free(tracer.listed);
    free(tracer.replayed);
    return status;
}

void agenda_free(struct agenda *agenda)
{
    vector_free(&agenda->replays);
    vector_free(&agenda->kept);
    free(agenda->ends);
    agenda->ends = NULL;
}
