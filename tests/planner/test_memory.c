/* The planner's heap: its promised bound, and the failure of each allocation in turn. */
#include "tests/planner/layered.h"
#include "tests/planner/networks.h"
#include "tests/planner/problems.h"
#include "tests/support/test.h"

#include <dlfcn.h>
#include <malloc.h>

/* What glibc keeps beside each block. */
#define BLOCK_OVERHEAD_BYTES 8

static struct {
    int64_t bytes, peak_bytes;
    long until_failure; /* counts down; the allocation that brings it to 0 fails */
} heap;

/* The definitions below are hidden, so they take the place of libc's for this program's code alone.
 */
static void *next_definition(void **cached, const char *name)
{
    return *cached ? *cached : (*cached = dlsym(RTLD_NEXT, name));
}

static int64_t block_bytes(void *block)
{
    return block ? (int64_t)malloc_usable_size(block) + BLOCK_OVERHEAD_BYTES : 0;
}

static void *counted(void *block)
{
    heap.bytes += block_bytes(block);
    heap.peak_bytes = MAX(heap.peak_bytes, heap.bytes);
    return block;
}

void *calloc(size_t count, size_t item_bytes)
{
    static void *next;
    if (--heap.until_failure == 0)
        return NULL;
    return counted(
        ((void *(*)(size_t, size_t))next_definition(&next, "calloc"))(count, item_bytes));
}

/* Counts both blocks at once, as when the old one must be copied. */
void *reallocarray(void *block, size_t count, size_t item_bytes)
{
    if (--heap.until_failure == 0)
        return NULL;
    int64_t old_bytes = block_bytes(block);
    void *moved = counted(realloc(block, count * item_bytes));
    heap.bytes -= old_bytes;
    return moved;
}

void free(void *block)
{
    static void *next;
    heap.bytes -= block_bytes(block);
    ((void (*)(void *))next_definition(&next, "free"))(block);
}

static void begin_counting(void)
{
    heap.bytes = heap.peak_bytes = 0;
}

static void check_bound(ebb_problem *problem, struct ebb_plan_options options, unsigned tenths)
{
    options.budget_bytes = least_budget_of(problem, options) * tenths / 10;
    solved(problem, options);
    uint64_t bound =
        ebb_plan_working_bytes(problem->tasks.count, problem->tensors.count, problem->reads.count);
    CHECK((uint64_t)heap.peak_bytes <= bound, "%zu tasks took %s of %s", problem->tasks.count,
          format_bytes((uint64_t)heap.peak_bytes).text, format_bytes(bound).text);
    CHECK((uint64_t)heap.peak_bytes >= bound / 5, "the bound is loose for %zu tasks",
          problem->tasks.count);
    ebb_problem_destroy(problem);
}

static void the_working_bytes_are_a_bound(void)
{
    for (unsigned i = 0; i < 4; i++) {
        begin_counting();
        ebb_problem *problem =
            i < 2 ? network_problem(RESNET_18, 6) : random_problem(i, (struct random_shape){1000});
        add_storage(problem, i < 2 ? 50e6 : 8, 0);
        check_bound(problem, (struct ebb_plan_options){.no_paging = i == 1}, i == 3 ? 30 : 10);
    }
    begin_counting();
    check_bound(chain_problem(1000), (struct ebb_plan_options){0}, 10);
    /* This one is annealed and packed. */
    begin_counting();
    check_bound(layered_problem(200, 0), (struct ebb_plan_options){0}, 10);
}

static void every_allocation_may_fail(void)
{
    for (int paging = 0; paging < 2; paging++) {
        ebb_problem *problem =
            paging ? random_problem(3, (struct random_shape){12, true}) : chain_problem(6);
        struct ebb_plan_options options = {sizeof options};
        options.budget_bytes = least_budget_of(problem, options);
        ebb_status status = EBB_NO_MEMORY;
        for (long nth = 1; status != EBB_OK; nth += 1 + nth / 64) {
            ebb_plan *plan;
            begin_counting();
            heap.until_failure = nth;
            status = ebb_plan_solve(problem, &options, &plan, &test_error);
            bool failed = heap.until_failure <= 0;
            heap.until_failure = 0;
            ebb_plan_destroy(plan);
            REQUIRE(status == (failed ? EBB_NO_MEMORY : EBB_OK));
            REQUIRE(heap.bytes == 0);
        }
        ebb_problem_destroy(problem);
    }
}

TEST_MAIN(TEST(the_working_bytes_are_a_bound), TEST(every_allocation_may_fail))
