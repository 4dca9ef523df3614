/* A problem as the solvers see it. All that is added has been checked. */
#ifndef PLANNER_PROBLEM_H
#define PLANNER_PROBLEM_H

#include "base/sizes.h"
#include "base/status.h"
#include "base/vector.h"

#include <ebbtrain/planner.h>

/* No tensor, task, read or live range. It compares as later than any. */
#define NONE UINT32_MAX

struct problem_tensor {
    uint64_t bytes;                 /* a multiple of the alignment */
    uint32_t writer, overwriter;    /* tasks */
    uint32_t replaces;              /* the version before this one */
    uint32_t home;                  /* the persistent tensor that this is, or is a version of */
    uint32_t last_version;          /* of a persistent tensor */
    uint32_t first_read, last_read; /* in `reads` */
    uint32_t mark;                  /* finds repeats while a task is checked */
};

struct problem_read {
    uint32_t tensor, task;
    uint32_t next; /* the same tensor's next read */
};

struct problem_task {
    double seconds;
    uint32_t first_read, read_count; /* no tensor is listed twice */
    uint32_t first_write, write_count;
    uint32_t group;
    bool once;
};

struct ebb_problem {
    uint64_t alignment;
    uint64_t total_bytes;
    VECTOR(struct problem_tensor) tensors;
    VECTOR(struct problem_task) tasks;
    VECTOR(struct problem_read) reads;
    VECTOR(uint32_t) writes;
    bool has_storage, has_power, has_groups;
    struct ebb_problem_storage storage;
    struct ebb_problem_power power;
};

static inline uint32_t task_read(const ebb_problem *problem, uint32_t task, uint32_t index)
{
    return problem->reads.items[problem->tasks.items[task].first_read + index].tensor;
}

static inline uint32_t task_write(const ebb_problem *problem, uint32_t task, uint32_t index)
{
    return problem->writes.items[problem->tasks.items[task].first_write + index];
}

/* The task that performs `read`, or NONE if `read` is NONE. */
static inline uint32_t reader_of(const ebb_problem *problem, uint32_t read)
{
    return read == NONE ? NONE : problem->reads.items[read].task;
}

static inline uint64_t bytes_of(const ebb_problem *problem, uint32_t tensor)
{
    return problem->tensors.items[tensor].bytes;
}

static inline bool is_outside_arena(const ebb_problem *problem, uint32_t tensor)
{
    return problem->tensors.items[tensor].home != NONE && bytes_of(problem, tensor) == 0;
}

static inline double read_seconds(const ebb_problem *problem, uint64_t bytes)
{
    return problem->storage.read_latency_seconds +
           (double)bytes / problem->storage.read_bytes_per_second;
}

static inline double write_seconds(const ebb_problem *problem, uint64_t bytes)
{
    return problem->storage.write_latency_seconds +
           (double)bytes / problem->storage.write_bytes_per_second;
}

static inline bool may_page(const ebb_problem *problem, const struct ebb_plan_options *options)
{
    return problem->has_storage && !options->no_paging;
}

/* The bytes that a task's inputs and outputs occupy together. */
uint64_t task_bytes(const ebb_problem *problem, uint32_t task);
uint64_t largest_task_bytes(const ebb_problem *problem);

/* A hash of the sizes, and of which task reads and writes which tensor. It ignores all costs. */
uint64_t problem_fingerprint(const ebb_problem *problem);

/* Zeroed, and NULL only if memory ran out, even for a count of 0. */
#define NEW_ARRAY(type, count) ((type *)calloc((size_t)(count) + 1, sizeof(type)))

#endif
