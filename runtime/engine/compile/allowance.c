#include "runtime/engine/compile/allowance.h"

#include "base/sizes.h"
#include "io/accounts.h"
#include "planner/wear.h"

#define SECONDS_PER_DAY 86400.0
#define SPENT_GRADES 16

uint64_t allowance_bytes_per_day(const struct ebb_options *options, uint64_t default_bytes)
{
    uint64_t bytes = options->max_writes_bytes ? options->max_writes_bytes : default_bytes;
    return bytes == EBB_UNLIMITED ? 0 : bytes;
}

/* The run's length is its whole length, so what it has paged already is not counted twice. */
uint64_t allowance_spent_bytes(const struct board *board, uint64_t bytes_per_day)
{
    if (bytes_per_day == 0 || board->options->sustained)
        return bytes_per_day;
    uint64_t bytes = accounts_settle(board->options);
    bytes -= MIN(bytes, board->paging.written_bytes);
    return MIN(round_up(bytes + 1, bytes_per_day / SPENT_GRADES + 1), bytes_per_day);
}

static uint64_t checkpoint_bytes(const struct state *state)
{
    uint64_t bytes = 0;
    FOR_EACH (tensor, &state->tensors)
        for (int slot = 0; slot < SLOT_COUNT && model_tensor_is_trained(tensor->source); slot++)
            if (tensor->first_tiles[slot] != NO_STATE)
                for (uint32_t i = 0; i < tensor->cell_count; i++)
                    bytes += state->tiles.items[tensor->first_tiles[slot] + i].bytes;
    return bytes;
}

struct allowance allowance_of_run(const struct planning *planning, uint64_t batch)
{
    struct allowance allowance = {
        allowance_bytes_per_day(planning->board->options, planning->default_allowance_bytes),
        board_planned_batches(planning->board, batch), planning->state->file_bytes};
    FOR_EACH (tensor, &planning->state->tensors)
        if (state_tensor_has(tensor, SLOT_WEIGHT))
            allowance.saved_bytes += (uint64_t)shape_elements(&tensor->source->shape) *
                                     dtype_bytes(tensor->source->dtype);
    double saves = (double)planning->board->options->planned_checkpoints;
    allowance.saved_bytes +=
        (uint64_t)MIN(saves * (double)checkpoint_bytes(planning->state), 0x1p60);
    allowance.spent_bytes = allowance_spent_bytes(planning->board, allowance.bytes_per_day);
    return allowance;
}

/* The most that a step may write for the run to be short. */
static uint64_t short_step_bytes(const struct allowance *allowance)
{
    uint64_t once_bytes = allowance->spent_bytes + allowance->loaded_bytes + allowance->saved_bytes;
    if (allowance->batches == 0 || once_bytes >= allowance->bytes_per_day)
        return 0;
    return (allowance->bytes_per_day - once_bytes) / allowance->batches;
}

static struct ebb_plan_options with_wear(const struct allowance *allowance,
                                         struct ebb_plan_options options)
{
    options.spares_storage = true;
    options.sustained_write_bytes_per_second = (double)allowance->bytes_per_day / SECONDS_PER_DAY;
    options.unpaced_write_bytes = short_step_bytes(allowance);
    return options;
}

double allowance_step_seconds(const struct allowance *allowance,
                              const struct ebb_plan_summary *plan)
{
    struct ebb_plan_options options = with_wear(allowance, (struct ebb_plan_options){0});
    return wear_paced_seconds(&options, plan->seconds, plan->paged_out_bytes);
}

bool allowance_is_paced(const struct allowance *allowance, const struct ebb_plan_summary *plan)
{
    return allowance_step_seconds(allowance, plan) > plan->seconds;
}

double allowance_cost(const struct allowance *allowance, const struct planning *planning,
                      const struct ebb_plan_summary *plan)
{
    struct ebb_plan_options options = with_wear(allowance, planning->options);
    if (options.objective == EBB_OBJECTIVE_TIME)
        return wear_priced_seconds(&options, plan->seconds, plan->paged_out_bytes);
    struct ebb_problem_power power = {sizeof power, planning->power.idle_watts,
                                      planning->power.compute_watts};
    return wear_priced_joules(&options, &power, plan->joules, plan->seconds, plan->paged_out_bytes);
}

ebb_status allowance_plan(const struct allowance *allowance, const struct planning *planning,
                          struct program *program, ebb_error *error)
{
    struct planning sparing = *planning;
    sparing.options = with_wear(allowance, planning->options);
    return planning_plan(&sparing, program, NULL, error);
}
