/*
 * The planner on its own: a cost graph in, a schedule out. It knows bytes and seconds, and nothing
 * of what a tensor means. Link with -lebbplanner; libebbtrain contains it too.
 *
 * Structs that start with `size` can grow: set it to sizeof the struct, and leave zero what you do
 * not need.
 */
#ifndef EBBTRAIN_PLANNER_H
#define EBBTRAIN_PLANNER_H

#include <ebbtrain/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Problems ---- */

typedef struct ebb_problem ebb_problem;

#define EBB_NO_TENSOR UINT32_MAX

/*
 * A temporary tensor is written by exactly one task. A persistent one exists before the first task,
 * has no writer, and has a home on storage; its last version (see `overwrites`) outlives the last
 * task. A persistent tensor of zero bytes lives outside the arena: it is never placed or
 * transferred, and is listed only so that no task is replayed after its input has changed.
 */
struct ebb_problem_tensor {
    size_t size;
    uint64_t bytes;
    bool persistent;
};

/* Tasks first run in the order in which they are added. Each list is at most 4096 long. */
struct ebb_problem_task {
    size_t size;
    double seconds;
    const uint32_t *reads;
    size_t read_count;
    const uint32_t *writes; /* a tensor that nothing reads is scratch */
    size_t write_count;
    /*
     * NULL, or for each write EBB_NO_TENSOR or one of `reads`, of equal size, whose place it takes.
     * The write is the next version of that tensor, which no later task may read. Versions of a
     * persistent tensor share its home, and a task that makes one runs once.
     */
    const uint32_t *overwrites;
    bool once; /* never replayed */
    /*
     * 0, or a number below 2^32 that the task shares with those that do the same work on other
     * slices at about the same time. It is a hint, with which plans without writes are far better.
     */
    uint64_t group;
};

/* Reads and writes share one queue, and run in the order started, beside the tasks. */
struct ebb_problem_storage {
    size_t size;
    double read_bytes_per_second;
    double write_bytes_per_second;
    double read_latency_seconds;
    double write_latency_seconds;
    double cpu_seconds_per_byte; /* what a transferred byte takes from the tasks */
};

/* The last two are drawn on top of the first, while a task or a transfer runs. */
struct ebb_problem_power {
    size_t size;
    double idle_watts;
    double compute_watts;
    double storage_watts;
};

/* Offsets are multiples of `alignment`, and a tensor's size is rounded up to one. */
EBB_API ebb_status ebb_problem_create(uint64_t alignment, ebb_problem **problem, ebb_error *error);
EBB_API void ebb_problem_destroy(ebb_problem *problem);

/* Tensors and tasks are numbered from 0, each in the order added. */
EBB_API ebb_status ebb_problem_add_tensor(ebb_problem *problem,
                                          const struct ebb_problem_tensor *tensor,
                                          ebb_error *error);
EBB_API ebb_status ebb_problem_add_task(ebb_problem *problem, const struct ebb_problem_task *task,
                                        ebb_error *error);

/* Without storage nothing pages, and persistent tensors stay resident. */
EBB_API ebb_status ebb_problem_set_storage(ebb_problem *problem,
                                           const struct ebb_problem_storage *storage,
                                           ebb_error *error);

/* Needed for the energy objective, and for a plan to report joules. */
EBB_API ebb_status ebb_problem_set_power(ebb_problem *problem,
                                         const struct ebb_problem_power *power, ebb_error *error);

/* ---- Plans ---- */

typedef struct ebb_plan ebb_plan;

enum ebb_objective { EBB_OBJECTIVE_TIME, EBB_OBJECTIVE_ENERGY };

struct ebb_plan_options {
    size_t size;
    uint64_t budget_bytes; /* of the arena alone; 0 is no limit */
    bool no_paging;
    bool no_remat;
    unsigned effort;    /* 0 is the default; more searches longer */
    const char *solver; /* NULL is the default; see ebb_plan_solver_name() */
    enum ebb_objective objective;
    double deadline_seconds;    /* of a step; 0 is none */
    uint64_t write_limit_bytes; /* to storage in a step; 0 is none, so 1 forbids nearly all */
    /*
     * Counts wear against a plan: each halving of its writes is worth 1% of its time or energy.
     * Given a rate, a step that writes more than `unpaced_write_bytes` also counts as lasting until
     * the rate has covered its writes, and any step pays 1% of that time. Summaries leave all this
     * out.
     */
    bool spares_storage;
    double sustained_write_bytes_per_second; /* 0 is no limit */
    uint64_t unpaced_write_bytes;
    /*
     * Heap that the problem, the solver and the plan may take, if that is more than
     * ebb_plan_working_bytes(). It allows longer plans, and so smaller budgets without writes.
     */
    uint64_t working_bytes;
    /* With `spares_storage`: the caller has looked for a plan without writes, so the solver does
     * not. */
    bool has_tried_without_writes;
};

enum ebb_action_kind {
    EBB_ACTION_RUN,      /* runs task `subject` */
    EBB_ACTION_PAGE_OUT, /* starts a write; the tensor stays resident, and may be read */
    EBB_ACTION_PAGE_IN,  /* starts a read; the space is taken from now on */
    EBB_ACTION_AWAIT,    /* waits for the tensor's transfer: before a use, overwrite or free */
    EBB_ACTION_FREE,
};

struct ebb_action {
    uint32_t kind;    /* an enum ebb_action_kind */
    uint32_t subject; /* a task for a run, else a tensor */
    /*
     * For a page-in, the arena offset. For a run, the index in ebb_plan_offsets() at which the
     * offsets of the task's writes start.
     */
    uint64_t where;
};

/*
 * A persistent tensor that is in the arena on entry. Its last version is at the same offset on
 * exit, so the schedule can repeat. All others are at home on entry and on exit.
 */
struct ebb_resident {
    uint32_t tensor;
    uint32_t dirty; /* nonzero if its home may be out of date */
    uint64_t offset;
};

struct ebb_plan_summary {
    size_t size;
    double seconds;
    double lower_bound_seconds; /* no schedule with this order of first runs is faster */
    double stall_seconds;
    uint64_t peak_bytes; /* the end of the highest tensor placed */
    uint64_t paged_out_bytes;
    uint64_t paged_in_bytes;
    uint64_t recomputed_tasks;
    uint64_t live_bytes; /* the most in use at once; the rest of the peak is lost in placement */
    double joules;       /* both are 0 unless the problem gives its power */
    double lower_bound_joules;
};

/*
 * A budget at and above which ebb_plan_solve() is sure to succeed. With paging it is the largest
 * task. It depends on sizes alone, never on times or rates. For grouped tasks without paging the
 * search for it takes long, and ends at the first that is within a nonzero `budget_bytes`.
 */
EBB_API ebb_status ebb_problem_least_budget(const ebb_problem *problem,
                                            const struct ebb_plan_options *options, uint64_t *bytes,
                                            ebb_error *error);

/* At most this much heap is in use at once for a problem of this size and its default solver. */
EBB_API uint64_t ebb_plan_working_bytes(size_t tasks, size_t tensors, size_t reads);

/* The names that `solver` accepts, from index 0 until NULL. */
EBB_API const char *ebb_plan_solver_name(size_t index);

/*
 * Decides what to keep, recompute and page, places every tensor, and verifies the result. The same
 * problem and options give the same plan. The plan does not refer to the problem.
 */
EBB_API ebb_status ebb_plan_solve(const ebb_problem *problem,
                                  const struct ebb_plan_options *options, ebb_plan **plan,
                                  ebb_error *error);
EBB_API void ebb_plan_destroy(ebb_plan *plan);

EBB_API void ebb_plan_summarize(const ebb_plan *plan, struct ebb_plan_summary *summary);
EBB_API const struct ebb_action *ebb_plan_actions(const ebb_plan *plan, size_t *count);
EBB_API const uint64_t *ebb_plan_offsets(const ebb_plan *plan, size_t *count);
EBB_API const struct ebb_resident *ebb_plan_residents(const ebb_plan *plan, size_t *count);

/* A transfer's times are those in the storage queue, and an await's are those of its stall. */
struct ebb_action_time {
    double start_seconds, end_seconds;
    uint64_t live_bytes;     /* in use in the arena from this action until the next */
    uint64_t transfer_bytes; /* of a page-in or a page-out */
};

/* Fills one element of `times` for each action. The problem's costs may differ from those planned.
 */
EBB_API ebb_status ebb_plan_timeline(const ebb_problem *problem, const ebb_plan *plan,
                                     struct ebb_action_time *times, ebb_error *error);

/*
 * Writes or reads a plan at the stream's position. Loading verifies the plan against a problem with
 * the same tensors and tasks, and summarizes it by that problem's costs.
 */
EBB_API ebb_status ebb_plan_save(const ebb_plan *plan, FILE *stream, ebb_error *error);
EBB_API ebb_status ebb_plan_load(const ebb_problem *problem, FILE *stream, ebb_plan **plan,
                                 ebb_error *error);

#ifdef __cplusplus
}
#endif
#endif
