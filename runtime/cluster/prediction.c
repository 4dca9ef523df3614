/* Each board turns its plan into a timeline, and rank 0 simulates them all before the first step.
 */
#include "base/sizes.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/split/exchange.h"

#include <math.h>

static bool add_event(struct timeline *timeline, struct table *numbers, const struct node *node,
                      double seconds)
{
    const struct message *message = &((const struct exchange *)node->chunk)->message;
    uint64_t key = fingerprint(&node->chunk, sizeof(const void *), 0);
    struct event event = {seconds,        node->op == &op_link_start ? EVENT_START : EVENT_AWAIT,
                          message->kind,  message->peers,
                          message->bytes, numbers->count};
    return (table_get(numbers, key, &event.message) || table_put(numbers, key, event.message)) &&
           vector_push(&timeline->events, event);
}

/*
 * Makes this board's timeline. The plan's waits for storage are spread evenly over the tasks. If
 * the board is slower than its profile, the extra time first fills those waits.
 */
ebb_status team_note_plan(struct engine *engine, const struct program *program,
                          const struct planning *planning, ebb_error *error)
{
    if (team_of(engine)->is_simulated)
        return EBB_OK;
    double pace;
    TRY(planning_measure_pace(planning, program, &pace, error));
    struct timeline *timeline = &team_of(engine)->timeline;
    struct table numbers = {0};
    size_t count;
    const struct ebb_action *actions = ebb_plan_actions(program->plan, &count);
    double seconds = 0, all_seconds = 0;
    bool has_room = true;
    timeline->events.count = 0;
    for (size_t i = 0; i < count && has_room; i++) {
        if (actions[i].kind != EBB_ACTION_RUN)
            continue;
        const struct task *task = &program->tasks.list.items[actions[i].subject];
        const struct node *node = task_node(&program->tasks, task);
        seconds += planning->seconds[actions[i].subject];
        all_seconds += planning->seconds[actions[i].subject];
        if (node->chunk && task->gathered_input == NOT_A_GATHER) {
            has_room = add_event(timeline, &numbers, node, seconds);
            seconds = 0;
        }
    }
    table_free(&numbers);
    if (!has_room || !vector_push(&timeline->events, (struct event){seconds, EVENT_END}))
        return fail_memory(error);
    double scale =
        allowance_step_seconds(&engine->allowance, &program->summary) / fmax(all_seconds, 1e-12);
    scale = pace > 1 ? fmax(scale, pace) : scale + pace - 1;
    FOR_EACH (event, &timeline->events)
        event->seconds *= scale;
    return EBB_OK;
}

static ebb_status receive_timeline(struct links *links, int rank, struct timeline *timeline,
                                   ebb_error *error)
{
    uint64_t count;
    TRY(links_receive(links, rank, &count, sizeof count, error));
    if (!vector_reserve(&timeline->events, count))
        return fail_memory(error);
    timeline->events.count = count;
    return links_receive(links, rank, timeline->events.items, count * sizeof(struct event), error);
}

static ebb_status simulate_all(struct team *team, ebb_error *error)
{
    const struct ebb_cluster *cluster = team->cluster;
    struct timeline timelines[MAX_RANKS] = {team->timeline};
    ebb_status status = EBB_OK;
    for (int rank = 1; rank < cluster->count && status == EBB_OK; rank++)
        if (team->followers & rank_bit(rank))
            status = receive_timeline(cluster->links, rank, &timelines[rank], error);
    if (status == EBB_OK)
        status =
            simulate_boards(timelines, cluster->count, team->links, &team->batch_seconds, error);
    for (int rank = 0; rank < cluster->count; rank++) {
        team->simulated_seconds[rank] = 0;
        FOR_EACH (event, &timelines[rank].events)
            team->simulated_seconds[rank] += event->seconds;
    }
    for (int rank = 1; rank < cluster->count; rank++)
        vector_free(&timelines[rank].events);
    return status;
}

ebb_status predict_step(struct engine *engine, ebb_error *error)
{
    struct team *team = team_of(engine);
    struct links *links = team->cluster->links;
    uint64_t count = team->timeline.events.count;
    team->is_simulated = true;
    if (team->cluster->rank > 0) {
        TRY(links_send(links, rank_bit(0), &count, sizeof count, error));
        return links_send(links, rank_bit(0), team->timeline.events.items,
                          count * sizeof(struct event), error);
    }
    TRY(simulate_all(team, error));
    const struct ebb_options *options = engine->board.options;
    double seconds = team->batch_seconds * options->accumulate;
    if (options->step_deadline_seconds == 0 || engine->progress.batches_done > 0 ||
        seconds <= options->step_deadline_seconds)
        return EBB_OK;
    return fail(error, EBB_NO_PLAN, "a step on these boards takes %s, and the deadline is %g s",
                format_seconds(seconds).text, options->step_deadline_seconds);
}

void team_add_waits(const struct engine *engine, struct ebb_forecast *forecast)
{
    double seconds = fmax(team_of(engine)->batch_seconds * engine->board.options->accumulate -
                              forecast->step_seconds,
                          0);
    forecast->step_seconds += seconds;
    forecast->stall_seconds += seconds;
    forecast->joules += seconds * engine->power.idle_watts;
}
