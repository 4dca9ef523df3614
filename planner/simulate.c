/* Plays a plan's actions against the model of time. */
#include "planner/simulate.h"

#include "planner/plan.h"

ebb_status simulate(const ebb_problem *problem, ebb_plan *plan, ebb_error *error)
{
    double *transfer_ends = NEW_ARRAY(double, problem->tensors.count);
    if (!transfer_ends)
        return fail_memory(error);
    struct timeline timeline = {0};
    uint64_t runs = 0;
    FOR_EACH (action, &plan->actions) {
        uint32_t subject = action->subject;
        if (action->kind == EBB_ACTION_RUN) {
            timeline_compute(&timeline, problem->tasks.items[subject].seconds);
            runs++;
        } else if (action->kind == EBB_ACTION_AWAIT) {
            timeline_await(&timeline, transfer_ends[subject]);
        } else if (action->kind != EBB_ACTION_FREE) {
            transfer_ends[subject] =
                timeline_transfer(&timeline, problem, bytes_of(problem, subject),
                                  action->kind == EBB_ACTION_PAGE_OUT);
        }
    }
    free(transfer_ends);
    struct ebb_plan_summary *summary = &plan->summary;
    summary->seconds = timeline.seconds;
    summary->stall_seconds = timeline.seconds - timeline.cpu_seconds;
    summary->paged_out_bytes = timeline.paged_out_bytes;
    summary->paged_in_bytes = timeline.paged_in_bytes;
    summary->recomputed_tasks = runs - problem->tasks.count;
    return EBB_OK;
}
