/* Simulates a plan's actions, to predict its time, energy and memory. */
#include "planner/simulate.h"

#include "planner/plan.h"

struct player {
    const ebb_problem *problem;
    struct timeline timeline;
    double *transfer_ends; /* by tensor */
    uint64_t runs, live_bytes;
};

static void play_run(struct player *player, uint32_t task)
{
    const ebb_problem *problem = player->problem;
    timeline_compute(&player->timeline, problem->tasks.items[task].seconds);
    player->runs++;
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++) {
        const struct problem_tensor *write = &problem->tensors.items[task_write(problem, task, i)];
        player->live_bytes += write->replaces == NONE ? write->bytes : 0;
    }
}

static struct ebb_action_time play(struct player *player, const struct ebb_action *action)
{
    struct timeline *timeline = &player->timeline;
    double start_seconds = timeline->seconds;
    uint32_t subject = action->subject;
    if (action->kind == EBB_ACTION_RUN) {
        play_run(player, subject);
    } else if (action->kind == EBB_ACTION_AWAIT) {
        timeline_await(timeline, player->transfer_ends[subject]);
    } else if (action->kind == EBB_ACTION_FREE) {
        player->live_bytes -= bytes_of(player->problem, subject);
    } else {
        uint64_t bytes = bytes_of(player->problem, subject);
        bool is_write = action->kind == EBB_ACTION_PAGE_OUT;
        player->live_bytes += is_write ? 0 : bytes;
        start_seconds = MAX(start_seconds, timeline->queue_end_seconds);
        player->transfer_ends[subject] =
            timeline_transfer(timeline, player->problem, bytes, is_write);
        return (struct ebb_action_time){start_seconds, player->transfer_ends[subject],
                                        .transfer_bytes = bytes};
    }
    return (struct ebb_action_time){start_seconds, timeline->seconds};
}

ebb_status simulate(const ebb_problem *problem, const ebb_plan *plan,
                    struct ebb_plan_summary *summary, struct ebb_action_time *times,
                    ebb_error *error)
{
    struct player player = {problem, .transfer_ends = NEW_ARRAY(double, problem->tensors.count)};
    if (!player.transfer_ends)
        return fail_memory(error);
    FOR_EACH (resident, &plan->residents)
        player.live_bytes += bytes_of(problem, resident->tensor);
    summary->live_bytes = player.live_bytes;
    for (size_t i = 0; i < plan->actions.count; i++) {
        struct ebb_action_time time = play(&player, &plan->actions.items[i]);
        summary->live_bytes = MAX(summary->live_bytes, player.live_bytes);
        time.live_bytes = player.live_bytes;
        if (times)
            times[i] = time;
    }
    free(player.transfer_ends);
    summary->seconds = player.timeline.seconds;
    summary->stall_seconds = player.timeline.seconds - player.timeline.cpu_seconds;
    summary->joules = timeline_joules(&player.timeline, problem);
    summary->paged_out_bytes = player.timeline.paged_out_bytes;
    summary->paged_in_bytes = player.timeline.paged_in_bytes;
    summary->recomputed_tasks = player.runs - problem->tasks.count;
    return EBB_OK;
}
