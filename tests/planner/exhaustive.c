/* Dijkstra's search, in which a step runs a task or frees a tensor. */
#include "tests/planner/exhaustive.h"

#include "planner/heap.h"
#include "tests/support/test.h"

#include <math.h>

struct position {
    uint32_t resident;     /* a bit for each tensor */
    uint32_t next_task;    /* to run for the first time */
    uint32_t least_replay; /* that the phase still allows */
};

struct explorer {
    const ebb_problem *problem;
    uint64_t budget_bytes;
    bool phased;
    uint32_t tasks;
    double *seconds; /* by position; 0 if not reached, so all start at 1 */
    struct heap frontier;
};

static void reach(struct explorer *explorer, struct position to, double seconds)
{
    uint32_t id =
        (to.least_replay * (explorer->tasks + 1) + to.next_task) << explorer->tasks | to.resident;
    if (explorer->seconds[id] == 0 || seconds < explorer->seconds[id]) {
        explorer->seconds[id] = seconds;
        heap_set(&explorer->frontier, id, seconds);
    }
}

static bool can_run(const struct explorer *explorer, uint32_t resident, uint32_t task)
{
    const ebb_problem *problem = explorer->problem;
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++)
        if (!(resident >> task_read(problem, task, i) & 1))
            return false;
    uint64_t bytes = 0;
    for (uint32_t tensor = 0; tensor < explorer->tasks; tensor++)
        bytes += tensor == task || resident >> tensor & 1 ? bytes_of(problem, tensor) : 0;
    return bytes <= explorer->budget_bytes;
}

static void expand(struct explorer *explorer, struct position from, double seconds)
{
    for (uint32_t task = 0; task <= from.next_task; task++) {
        struct position to = from;
        to.resident ^= 1u << task;
        if (from.resident >> task & 1) {
            reach(explorer, to, seconds);
        } else if (task >= from.least_replay && can_run(explorer, from.resident, task)) {
            to.next_task += task == from.next_task;
            to.least_replay = explorer->phased && task < from.next_task ? task + 1 : 0;
            reach(explorer, to, seconds + explorer->problem->tasks.items[task].seconds);
        }
    }
}

double optimal_seconds(const ebb_problem *problem, uint64_t budget_bytes, bool phased)
{
    uint32_t tasks = (uint32_t)problem->tasks.count;
    size_t positions = (size_t)(phased ? tasks + 1 : 1) * (tasks + 1) << tasks;
    struct explorer explorer = {problem, budget_bytes, phased, tasks, NEW_ARRAY(double, positions)};
    REQUIRE(heap_init(&explorer.frontier, positions) && explorer.seconds);
    reach(&explorer, (struct position){0}, 1);
    double optimum = INFINITY;
    while (explorer.frontier.count && isinf(optimum)) {
        uint32_t id = heap_pop(&explorer.frontier), rest = id >> tasks;
        struct position from = {id & ((1u << tasks) - 1), rest % (tasks + 1), rest / (tasks + 1)};
        if (from.next_task == tasks)
            optimum = explorer.seconds[id] - 1;
        else
            expand(&explorer, from, explorer.seconds[id]);
    }
    free(explorer.seconds);
    heap_free(&explorer.frontier);
    return optimum;
}
