#include "runtime/engine/compile/allowance.h"

#include "base/sizes.h"

#include <math.h>

#define SECONDS_PER_DAY 86400.0
#define SEARCH_ROUNDS 5

uint64_t allowance_bytes_per_day(const struct ebb_options *options, uint64_t default_bytes)
{
    uint64_t bytes = options->max_writes_bytes ? options->max_writes_bytes : default_bytes;
    return bytes == EBB_UNLIMITED ? 0 : bytes;
}

struct allowance allowance_of_run(const struct planning *planning, uint64_t batch)
{
    struct allowance allowance = {
        allowance_bytes_per_day(planning->board->options, planning->default_allowance_bytes),
        board_planned_batches(planning->board, batch), planning->state->file_bytes};
    FOR_EACH (tensor, &planning->state->tensors)
        allowance.saved_bytes +=
            (uint64_t)shape_elements(&tensor->source->shape) * dtype_bytes(tensor->source->dtype);
    return allowance;
}

static double bytes_per_second(const struct allowance *allowance)
{
    return (double)allowance->bytes_per_day / SECONDS_PER_DAY;
}

/* The most that a step may write for the run to be short. */
static uint64_t short_step_bytes(const struct allowance *allowance)
{
    uint64_t once_bytes = allowance->loaded_bytes + allowance->saved_bytes;
    if (allowance->batches == 0 || once_bytes >= allowance->bytes_per_day)
        return 0;
    return (allowance->bytes_per_day - once_bytes) / allowance->batches;
}

double allowance_step_seconds(const struct allowance *allowance,
                              const struct ebb_plan_summary *plan)
{
    if (allowance->bytes_per_day == 0 || plan->paged_out_bytes <= short_step_bytes(allowance))
        return plan->seconds;
    return fmax(plan->seconds, (double)plan->paged_out_bytes / bytes_per_second(allowance));
}

bool allowance_is_paced(const struct allowance *allowance, const struct ebb_plan_summary *plan)
{
    return allowance_step_seconds(allowance, plan) > plan->seconds;
}

/*
 * A tighter limit on a step's writes means a slower plan and a shorter wait, so the best is where
 * the wait ends, or else the tightest that has a plan. The search starts from the limit at which
 * the fastest plan would not wait, and bisects upwards.
 */
ebb_status allowance_plan(const struct allowance *allowance, const struct planning *planning,
                          struct program *program, ebb_error *error)
{
    TRY(planning_plan(planning, program, NULL, error));
    if (!allowance_is_paced(allowance, &program->summary))
        return EBB_OK;
    struct planning limited = *planning;
    uint64_t *limit_bytes = &limited.options.write_limit_bytes, best_bytes = 0;
    double best_seconds = allowance_step_seconds(allowance, &program->summary);
    uint64_t low_bytes = (uint64_t)(bytes_per_second(allowance) * program->summary.seconds);
    uint64_t high_bytes = program->summary.paged_out_bytes;
    low_bytes = MAX(MAX(low_bytes, short_step_bytes(allowance)), 1);
    for (int round = 0; round < SEARCH_ROUNDS; round++) {
        *limit_bytes = round == 0 ? low_bytes : low_bytes + (high_bytes - low_bytes) / 2;
        ebb_status status = planning_plan(&limited, program, NULL, error);
        if (status != EBB_OK && status != EBB_NO_PLAN)
            return status;
        double seconds =
            status == EBB_OK ? allowance_step_seconds(allowance, &program->summary) : INFINITY;
        if (seconds < best_seconds) {
            best_seconds = seconds;
            best_bytes = *limit_bytes;
            if (round == 0)
                break;
        }
        if (status == EBB_OK && allowance_is_paced(allowance, &program->summary))
            high_bytes = MAX(program->summary.paged_out_bytes, low_bytes);
        else
            low_bytes = *limit_bytes;
    }
    if (*limit_bytes == best_bytes)
        return EBB_OK;
    *limit_bytes = best_bytes;
    return planning_plan(&limited, program, NULL, error);
}
