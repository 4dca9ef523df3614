#include "runtime/compile/allowance.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <math.h>
#include <unistd.h>

#define SECONDS_PER_DAY 86400.0
#define SEARCH_ROUNDS 5
#define NAP_SECONDS 0.05 /* between two looks at the cancel flag */

struct allowance allowance_of_run(const struct planning *planning, uint64_t batch)
{
    const struct ebb_options *options = &planning->board->options;
    struct allowance allowance = {options->max_writes_bytes,
                                  board_planned_batches(planning->board, batch),
                                  planning->state->file_bytes};
    if (allowance.bytes_per_day == 0)
        allowance.bytes_per_day = planning->default_allowance_bytes;
    if (allowance.bytes_per_day == EBB_UNLIMITED)
        allowance.bytes_per_day = 0;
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

static bool is_paced(const struct allowance *allowance, const struct ebb_plan_summary *plan)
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
    if (!is_paced(allowance, &program->summary))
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
        if (status == EBB_OK && is_paced(allowance, &program->summary))
            high_bytes = MAX(program->summary.paged_out_bytes, low_bytes);
        else
            low_bytes = *limit_bytes;
    }
    if (*limit_bytes == best_bytes)
        return EBB_OK;
    *limit_bytes = best_bytes;
    return planning_plan(&limited, program, NULL, error);
}

struct ledger allowance_open_ledger(const struct allowance *allowance, const struct board *board,
                                    const struct ebb_plan_summary *plan)
{
    struct ledger ledger = {bytes_per_second(allowance), 0, allowance->bytes_per_day};
    if (allowance->bytes_per_day && allowance->loaded_bytes > allowance->bytes_per_day)
        board_notify(
            board,
            "filling the page file writes %s once, which is more than the allowance of %s a day",
            format_bytes(allowance->loaded_bytes).text,
            format_bytes(allowance->bytes_per_day).text);
    ledger.written_bytes = MIN(allowance->loaded_bytes, ledger.credit_bytes);
    if (!is_paced(allowance, plan))
        return ledger;
    /* A run of unknown length may yet turn out short, and so keeps its first day's credit. */
    if (allowance->batches > 0)
        ledger.credit_bytes = ledger.written_bytes;
    board_notify(board,
                 "a step writes %s, and the storage may take %s a day, so steps are paced to %.3g "
                 "s in place "
                 "of %.3g s. A larger --budget writes less, and --max-writes allows more wear",
                 format_bytes(plan->paged_out_bytes).text,
                 format_bytes(allowance->bytes_per_day).text,
                 allowance_step_seconds(allowance, plan), plan->seconds);
    return ledger;
}

/* A step waits for what was written before it, so the first never does. */
double allowance_wait(struct ledger *ledger, uint64_t bytes, const atomic_bool *cancelled)
{
    if (ledger->bytes_per_second == 0 || bytes == 0)
        return 0;
    double start = clock_seconds(), now = start;
    if (ledger->opened_seconds == 0)
        ledger->opened_seconds = start;
    double owed_bytes = (double)ledger->written_bytes - (double)ledger->credit_bytes;
    double due = ledger->opened_seconds + owed_bytes / ledger->bytes_per_second;
    for (; now < due && !*cancelled; now = clock_seconds())
        usleep((useconds_t)(1e6 * fmin(due - now, NAP_SECONDS)));
    if (!*cancelled)
        ledger->written_bytes += bytes;
    return now - start;
}
