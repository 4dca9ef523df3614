/* Makes random and regular problems, and solves them. */
#include "tests/planner/problems.h"

#include "base/random.h"
#include "tests/support/test.h"

struct maker {
    ebb_problem *problem;
    uint64_t seed, draws;
    bool plain;
};

static uint32_t draw(struct maker *maker, size_t count)
{
    return (uint32_t)(random_bits(maker->seed, maker->draws++) % count);
}

uint32_t add_tensor(ebb_problem *problem, uint64_t bytes, bool persistent)
{
    struct ebb_problem_tensor tensor = {sizeof tensor, bytes, persistent};
    REQUIRE_OK(ebb_problem_add_tensor(problem, &tensor, &test_error));
    return (uint32_t)problem->tensors.count - 1;
}

ebb_status add_task(ebb_problem *problem, const uint32_t *reads, const uint32_t *writes,
                    const uint32_t *overwrites)
{
    struct ebb_problem_task task = {sizeof task, 1, reads, 0, writes, 0, overwrites};
    while (reads && reads[task.read_count] != NONE)
        task.read_count++;
    while (writes && writes[task.write_count] != NONE)
        task.write_count++;
    return ebb_problem_add_task(problem, &task, &test_error);
}

static uint64_t draw_bytes(struct maker *maker)
{
    if (!maker->plain && draw(maker, 12) == 0)
        return 0;
    uint64_t scale = maker->plain ? 1 : 1 << draw(maker, 4);
    return scale * (1 + draw(maker, 8));
}

/* Half are recent, so that chains form; the rest are from anywhere, so that gaps do. */
static size_t draw_reads(struct maker *maker, uint32_t *reads)
{
    size_t count = 0, tensors = maker->problem->tensors.count;
    for (uint32_t tries = tensors ? maker->plain + draw(maker, maker->plain ? 2 : 5) : 0; tries > 0;
         tries--) {
        uint32_t id = (uint32_t)tensors - 1 - draw(maker, tries % 2 ? MIN(tensors, 2) : tensors);
        if (maker->problem->tensors.items[id].overwriter == NONE)
            reads[count++] = id;
    }
    return count;
}

static void add_random_task(struct maker *maker)
{
    uint32_t reads[4], writes[3], overwrites[3];
    struct ebb_problem_task task = {sizeof task, .reads = reads, .writes = writes,
                                    .overwrites = overwrites};
    task.seconds = 1 + draw(maker, 9);
    task.once = !maker->plain && draw(maker, 12) == 0;
    task.read_count = draw_reads(maker, reads);
    task.write_count = maker->plain || draw(maker, 2) ? 1 : draw(maker, 4);
    for (size_t i = 0; i < task.write_count; i++) {
        bool in_place = !maker->plain && i < MIN(task.read_count, 2) && draw(maker, 4) == 0 &&
                        (i == 0 || reads[1] != reads[0]);
        overwrites[i] = in_place ? reads[i] : EBB_NO_TENSOR;
        writes[i] =
            add_tensor(maker->problem,
                       in_place ? bytes_of(maker->problem, reads[i]) : draw_bytes(maker), false);
    }
    REQUIRE_OK(ebb_problem_add_task(maker->problem, &task, &test_error));
}

ebb_problem *random_problem(uint64_t seed, struct random_shape shape)
{
    struct maker maker = {.seed = seed, .plain = shape.plain};
    REQUIRE_OK(ebb_problem_create(shape.plain || seed % 2 ? 1 : 4, &maker.problem, &test_error));
    for (unsigned i = 0; i < shape.tasks; i++) {
        if (!shape.plain && draw(&maker, 4) == 0)
            add_tensor(maker.problem, draw_bytes(&maker), true);
        add_random_task(&maker);
    }
    if (shape.storage) {
        double bytes_per_second = 0.25 * (1 << draw(&maker, 8));
        add_storage(maker.problem, bytes_per_second, 0.1 * draw(&maker, 3));
    }
    return maker.problem;
}

ebb_problem *chain_problem(unsigned layers)
{
    ebb_problem *problem;
    REQUIRE_OK(ebb_problem_create(1, &problem, &test_error));
    for (uint32_t i = 0; i < 2 * layers; i++) {
        uint32_t write = add_tensor(problem, 1, false), reads[] = {i - 1, 2 * layers - 1 - i};
        struct ebb_problem_task task = {sizeof task, 1, reads, (i > 0) + (i >= layers), &write, 1};
        REQUIRE_OK(ebb_problem_add_task(problem, &task, &test_error));
    }
    return problem;
}

void add_storage(ebb_problem *problem, double bytes_per_second, double latency_seconds)
{
    struct ebb_problem_storage storage = {sizeof storage, bytes_per_second, bytes_per_second,
                                          latency_seconds, latency_seconds};
    REQUIRE_OK(ebb_problem_set_storage(problem, &storage, &test_error));
}

ebb_status try_solving(const ebb_problem *problem, struct ebb_plan_options options,
                       struct ebb_plan_summary *summary)
{
    options.size = sizeof options;
    ebb_plan *plan;
    ebb_status status = ebb_plan_solve(problem, &options, &plan, &test_error);
    if (status == EBB_FAILED)
        REQUIRE_OK(status);
    summary->size = sizeof *summary;
    if (status == EBB_OK)
        ebb_plan_summarize(plan, summary);
    ebb_plan_destroy(plan);
    return status;
}

struct ebb_plan_summary solved(const ebb_problem *problem, struct ebb_plan_options options)
{
    struct ebb_plan_summary summary;
    REQUIRE_OK(try_solving(problem, options, &summary));
    return summary;
}

uint64_t least_budget_of(const ebb_problem *problem, struct ebb_plan_options options)
{
    options.size = sizeof options;
    uint64_t bytes;
    REQUIRE_OK(ebb_problem_least_budget(problem, &options, &bytes, &test_error));
    return bytes;
}
