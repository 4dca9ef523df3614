/* The verifier accepts a schedule written by hand, and rejects each way of breaking it. */
#include "tests/planner/problems.h"
#include "tests/support/test.h"

enum { WEIGHT, COUNTER, INPUT, OUTPUT, NEW_WEIGHT, NEW_COUNTER };
enum { LOAD, FORWARD, UPDATE };
enum {
    RUN = EBB_ACTION_RUN,
    OUT = EBB_ACTION_PAGE_OUT,
    IN = EBB_ACTION_PAGE_IN,
    AWAIT = EBB_ACTION_AWAIT,
    FREE = EBB_ACTION_FREE,
    SKIP = 99
};

static const struct ebb_action schedule[] = {
    [0] = {RUN, LOAD, 0},   [1] = {OUT, INPUT},   [2] = {AWAIT, INPUT},    [3] = {FREE, INPUT},
    [4] = {IN, INPUT, 4},   [5] = {AWAIT, INPUT}, [6] = {RUN, FORWARD, 1}, [7] = {SKIP},
    [8] = {RUN, UPDATE, 2}, [9] = {SKIP},         [10] = {FREE, INPUT},    [11] = {FREE, OUTPUT},
};

struct edit {
    size_t index;
    struct ebb_action action;
};

static ebb_status verify_edited(struct edit edit, struct ebb_resident resident)
{
    ebb_problem *problem;
    REQUIRE_OK(ebb_problem_create(4, &problem, &test_error));
    for (uint32_t id = WEIGHT; id <= NEW_COUNTER; id++)
        add_tensor(problem, id == COUNTER || id == NEW_COUNTER ? 0 : 4, id <= COUNTER);
    REQUIRE_OK(add_task(problem, IDS(COUNTER), IDS(INPUT), NULL));
    REQUIRE_OK(add_task(problem, IDS(INPUT, WEIGHT), IDS(OUTPUT), NULL));
    REQUIRE_OK(add_task(problem, IDS(OUTPUT, WEIGHT, COUNTER), IDS(NEW_WEIGHT, NEW_COUNTER),
                        IDS(WEIGHT, COUNTER)));
    add_storage(problem, 1, 0);
    struct ebb_action actions[COUNT_OF(schedule)];
    uint64_t offsets[] = {4, 8, 0, 0};
    ebb_plan plan = {{actions}, {offsets, COUNT_OF(offsets)}, {&resident, 1}, {.peak_bytes = 12}};
    for (size_t i = 0; i < COUNT_OF(schedule); i++) {
        actions[plan.actions.count] = i == edit.index ? edit.action : schedule[i];
        plan.actions.count += actions[plan.actions.count].kind != SKIP;
    }
    ebb_status status = verify(problem, &plan, &test_error);
    ebb_problem_destroy(problem);
    return status;
}

static const struct ebb_resident dirty_weight = {WEIGHT, true, 0};
static const struct edit no_edit = {7, {SKIP}};

static void each_broken_action_is_rejected(void)
{
    static const struct {
        struct edit edit;
        const char *words;
    } cases[] = {
        {{0, {RUN, FORWARD, 1}}, "action 0: task 1 runs before task 0"},
        {{0, {RUN, 7}}, "no task 7"},
        {{0, {RUN, LOAD, 4}}, "no offsets"},
        {{0, {RUN, LOAD, 2}}, "overlaps"},
        {{1, {AWAIT, INPUT}}, "no transfer to await"},
        {{1, {FREE, 77}}, "no tensor 77"},
        {{1, {FREE, COUNTER}}, "no tensor 1"},
        {{1, {42, INPUT}}, "kind 42"},
        {{2, {SKIP}}, "in flight"},
        {{3, {SKIP}}, "already in the arena"},
        {{4, {IN, OUTPUT, 4}}, "not on storage"},
        {{4, {IN, WEIGHT, 4}}, "not on storage"},
        {{4, {IN, INPUT, 6}}, "not aligned"},
        {{4, {IN, INPUT, 12}}, "beyond the arena"},
        {{4, {IN, INPUT, UINT64_MAX - 3}}, "beyond the arena"},
        {{5, {SKIP}}, "in flight"},
        {{7, {FREE, OUTPUT}}, "not in the arena"},
        {{7, {OUT, WEIGHT}}, "in flight"},
        {{7, {RUN, FORWARD, 1}}, "already in the arena"},
        {{8, {RUN, UPDATE, 1}}, "not where tensor 0 was"},
        {{8, {SKIP}}, "task 2 never runs"},
        {{9, {RUN, UPDATE, 2}}, "only once"},
        {{9, {RUN, FORWARD, 1}}, "tensor 0 has been overwritten"},
        {{11, {RUN, LOAD, 0}}, "tensor 1 has been overwritten"},
        {{9, {FREE, NEW_WEIGHT}}, "not back in its place"},
        {{9, {OUT, NEW_WEIGHT}}, "not back in its place"},
        {{11, {SKIP}}, "still in the arena"},
    };
    REQUIRE_OK(verify_edited(no_edit, dirty_weight));
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_FAILS(verify_edited(cases[i].edit, dirty_weight), EBB_INVALID, cases[i].words);
}

static void each_broken_resident_is_rejected(void)
{
    CHECK_FAILS(verify_edited(no_edit, (struct ebb_resident){WEIGHT, false, 0}), EBB_INVALID,
                "out of date");
    CHECK_FAILS(verify_edited(no_edit, (struct ebb_resident){INPUT, true, 0}), EBB_INVALID,
                "cannot be resident");
    CHECK_FAILS(verify_edited(no_edit, (struct ebb_resident){WEIGHT, true, 4}), EBB_INVALID,
                "overlaps");
}

TEST_MAIN(TEST(each_broken_action_is_rejected), TEST(each_broken_resident_is_rejected))
