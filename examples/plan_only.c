/* The planner alone: schedules a forward and a backward pass over 16 layers in a third of their
 * memory. */
#include <ebbtrain/planner.h>
#include <stdio.h>

enum { LAYERS = 16, MEBIBYTE = 1 << 20 };

/* Task i writes tensor i from the one before it. Going backward, it also reads a layer's output. */
static ebb_status describe(ebb_problem *problem, ebb_error *error)
{
    struct ebb_problem_storage card = {sizeof card, .read_bytes_per_second = 45e6,
                                       .write_bytes_per_second = 25e6};
    ebb_status status = ebb_problem_set_storage(problem, &card, error);
    for (uint32_t i = 0; i < 2 * LAYERS && status == EBB_OK; i++) {
        uint32_t reads[] = {i - 1, 2 * LAYERS - 1 - i};
        struct ebb_problem_tensor tensor = {sizeof tensor, .bytes = MEBIBYTE};
        struct ebb_problem_task task = {
            .size = sizeof task,
            .seconds = i % 2 ? 0.002 : 0.08,
            .reads = reads,
            .read_count = (i > 0) + (i >= LAYERS),
            .writes = &i,
            .write_count = 1,
        };
        status = ebb_problem_add_tensor(problem, &tensor, error);
        if (status == EBB_OK)
            status = ebb_problem_add_task(problem, &task, error);
    }
    return status;
}

static void print_plan(const ebb_plan *plan)
{
    static const char *const verbs[] = {"run", "page out", "page in", "await", "free"};
    size_t count;
    const struct ebb_action *actions = ebb_plan_actions(plan, &count);
    for (size_t i = 0; i < count; i++)
        printf("%s %u\n", verbs[actions[i].kind], actions[i].subject);
    struct ebb_plan_summary summary = {sizeof summary};
    ebb_plan_summarize(plan, &summary);
    printf("%.3f s a step; no schedule beats %.3f s\n", summary.seconds,
           summary.lower_bound_seconds);
}

int main(void)
{
    ebb_error error;
    ebb_problem *problem;
    ebb_plan *plan = NULL;
    struct ebb_plan_options options = {sizeof options, .budget_bytes = 6 * MEBIBYTE};
    ebb_status status = ebb_problem_create(4096, &problem, &error);
    if (status == EBB_OK)
        status = describe(problem, &error);
    if (status == EBB_OK)
        status = ebb_plan_solve(problem, &options, &plan, &error);
    if (status == EBB_OK)
        print_plan(plan);
    else
        fprintf(stderr, "%s\n", error.message);
    ebb_plan_destroy(plan);
    ebb_problem_destroy(problem);
    return (int)status;
}
