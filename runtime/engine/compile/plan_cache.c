/*
 * A matching key says that planning this job would find the same plan. Whether the plan is valid
 * for the job is checked on loading, as for any saved plan.
 */
#include "runtime/engine/compile/plan_cache.h"

#include "base/table.h"
#include "io/wear.h"
#include "runtime/engine/compile/allowance.h"

/* Jobs share this many files, so the cache does not grow. */
#define CACHE_SLOTS 64

static uint64_t fingerprint_graph(const struct graph *graph, uint64_t key)
{
    FOR_EACH (item, &graph->nodes) {
        const struct node *node = *item;
        key = fingerprint(node->attributes, node->op->attribute_bytes,
                          fingerprint_text(node->op->name, key));
        for (int i = 0; i < node->output_count; i++) {
            const struct shape *shape = &node->outputs[i]->shape;
            key = fingerprint(shape->dims, (size_t)shape->rank * sizeof *shape->dims, key);
        }
    }
    return key;
}

struct plan_cache_entry plan_cache_entry(const struct planning *planning,
                                         const struct program *program)
{
    struct board *board = planning->board;
    const struct ebb_options *options = board->options;
    /* A named profile may be edited, and speeds that have drifted are this run's alone. */
    if (options->profile_path || !planning->profile->path || board->task_slowdown != 1 ||
        board->storage_slowdown != 1)
        return (struct plan_cache_entry){0};
    uint64_t allowance = options->max_writes_bytes
                             ? options->max_writes_bytes
                             : wear_of_folder(options->page_dir).bytes_per_day;
    bool length_matters = allowance != 0 && allowance != EBB_UNLIMITED;
    const double settings[] = {
        (double)planning->board->budget_bytes,
        (double)options->tile_bytes,
        (double)allowance,
        length_matters ? (double)board_planned_batches(board, (uint64_t)program->request.batch) : 0,
        length_matters ? (double)allowance_spent_bytes(board, allowance) : 0,
        length_matters ? (double)options->planned_checkpoints : 0,
        options->io_limit_bytes_per_second,
        options->step_deadline_seconds > 0,
        options->search_seconds,
        options->search,
        options->objective,
        options->plan_effort,
        options->no_paging,
        options->no_remat,
        options->io_backend,
        options->accumulate,
        options->idle_watts,
        options->load_watts,
        options->storage_watts,
    };
    uint64_t key =
        fingerprint(settings, sizeof settings, fingerprint_text(planning->profile->path, 0));
    key = fingerprint_text(options->page_dir,
                           fingerprint_text(options->solver ? options->solver : "", key));
    key = fingerprint_graph(&program->graph, key);
    return (struct plan_cache_entry){board_cache_path(board, "plan", key % CACHE_SLOTS, "plan"),
                                     key ? key : 1};
}
