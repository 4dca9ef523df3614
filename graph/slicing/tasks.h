/*
 * A graph sliced into tasks on tiles.
 *
 * 1. A task reads and writes whole tiles; a kernel may look at a contiguous part of one.
 * 2. A tile is written by one task, or is state that exists before the step.
 * 3. An accumulation or an update writes a new tile, the next version, in the place of the old.
 * 4. A box that no single tile holds contiguously is first gathered into a tile of its own.
 * 5. A view has no task and no tile: its cells point into those of its input.
 */
#ifndef GRAPH_SLICING_TASKS_H
#define GRAPH_SLICING_TASKS_H

#include "graph/slicing/cut.h"

#define NO_TILE UINT32_MAX
#define MAX_TASKS 2000000
#define MAX_GATHERED 64 /* tiles that one task copies from */

struct tile {
    uint64_t bytes;
    uint32_t previous;         /* the version whose place it takes, or NO_TILE */
    uint32_t cell;             /* of `state` */
    const struct value *state; /* NULL for a temporary tile */
    uint32_t node;             /* the first to need it */
};

/* Without a tile the operand is absent or empty, or lies in its constant's data. */
struct operand {
    uint32_t tile;
    uint32_t cell; /* of the value's grid */
    uint64_t offset_bytes;
};

#define NOT_A_GATHER (-1)

/* Its operands are those read, then those written. A kernel's last is its scratch. */
struct task {
    uint32_t node, position;
    uint32_t first_operand;
    uint8_t read_count, write_count;
    int8_t gathered_input; /* the input of the node whose box this task assembles */
    bool starts_stage;
};

struct slicing {
    uint64_t tile_bytes;
    int threads;
    enum instruction_set isa;
    uint64_t heap_limit_bytes; /* past it, or past MAX_TASKS, slicing gives up with EBB_NO_PLAN */
    const struct slicing_choices *choices; /* NULL is the default */
};

struct tasks {
    const struct graph *graph;
    struct slicing slicing;
    VECTOR(struct task) list; /* in the order of their first runs */
    VECTOR(struct tile) tiles;
    VECTOR(struct operand) operands;
    struct cut *cuts;   /* by node */
    struct grid *grids; /* by value */
};

/* The caller frees `tasks` whatever happens. The graph must outlive it. */
ebb_status graph_slice(const struct graph *graph, const struct slicing *slicing,
                       struct tasks *tasks, ebb_error *error);
void tasks_free(struct tasks *tasks);
size_t tasks_bytes(const struct tasks *tasks);

/* Puts tasks that were listed node by node in an order that keeps fewer tiles alive. */
ebb_status tasks_interleave(struct tasks *tasks, ebb_error *error);

static inline const struct node *task_node(const struct tasks *tasks, const struct task *task)
{
    return tasks->graph->nodes.items[task->node];
}

/* The distinct tiles of a task. Those that it overwrites are among those that it reads. */
struct task_tiles {
    size_t read_count, write_count;
    uint32_t reads[MAX_GATHERED + MAX_OUTPUTS];
    uint32_t writes[MAX_OUTPUTS + 1];
};
void task_tiles(const struct tasks *tasks, const struct task *task, struct task_tiles *tiles);

/* The operator's name, or "Retile" for a gather. */
const char *task_name(const struct tasks *tasks, const struct task *task);
bool task_runs_once(const struct tasks *tasks, const struct task *task);

/* Sets all of `call` that is known before running: no data, scratch, pool or step. */
void task_describe(const struct tasks *tasks, const struct task *task, struct kernel_call *call);

/* 0 for a task that is bound by memory. */
double task_flops(const struct tasks *tasks, const struct task *task);

/* Tasks with the same signature do the same amount of work. */
uint64_t task_signature(const struct tasks *tasks, const struct task *task);

/* Of every task's signature, in order. */
uint64_t tasks_fingerprint(const struct tasks *tasks);

/* `addresses` says where each tile is, by its number. */
ebb_status task_run(const struct tasks *tasks, const struct task *task, char *const *addresses,
                    struct pool *pool, const struct step_context *step, ebb_error *error);

#endif
