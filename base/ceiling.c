#include "base/ceiling.h"

#include "base/sizes.h"
#include "base/system.h"

#include <malloc.h>

/* The libraries alone take nearly this much, so a smaller budget only asks what the job needs. */
#define SMALLEST_BUDGET_BYTES (10 * MIB)

/* The kernel is asked again once this much has been allocated. */
#define STRIDE_BYTES (64 * KIB)

/* Left for code that is first used meanwhile, and for allocations that do not ask the ceiling. */
#define LEAST_MARGIN_BYTES (3 * MIB / 4)
#define MOST_MARGIN_BYTES (5 * MIB / 2)

static _Thread_local struct ceiling {
    uint64_t budget_bytes;
    uint64_t limit_bytes;            /* 0 while there is none */
    uint64_t held_bytes, heap_bytes; /* when it was set */
    uint64_t unchecked_bytes;
    bool was_met;
} ceiling;

static uint64_t allocated_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

void ceiling_set(uint64_t budget_bytes)
{
    ceiling = (struct ceiling){budget_bytes};
    if (budget_bytes < SMALLEST_BUDGET_BYTES)
        return;
#ifndef EBB_SANITIZED /* no budget accounts for a sanitizer's memory */
    ceiling.held_bytes = process_held_bytes();
    ceiling.heap_bytes = allocated_bytes();
    if (budget_bytes >= ceiling.held_bytes)
        ceiling.limit_bytes =
            budget_bytes - MIN(LEAST_MARGIN_BYTES + budget_bytes / 32, MOST_MARGIN_BYTES);
#endif
}

void ceiling_lift(void)
{
    ceiling = (struct ceiling){0};
}

/* What has been allocated counts at once, though it is resident only when it is written. */
static uint64_t committed_bytes(void)
{
    uint64_t held_bytes = process_held_bytes(), heap_bytes = allocated_bytes();
    return MAX(held_bytes, ceiling.held_bytes + heap_bytes - MIN(ceiling.heap_bytes, heap_bytes));
}

bool ceiling_allows(uint64_t bytes)
{
    if (ceiling.limit_bytes == 0)
        return true;
    ceiling.unchecked_bytes += MIN(bytes, STRIDE_BYTES);
    if (ceiling.unchecked_bytes < STRIDE_BYTES)
        return true;
    if (bytes > ceiling.limit_bytes || committed_bytes() > ceiling.limit_bytes - bytes) {
        ceiling.was_met = true;
        return false;
    }
    ceiling.unchecked_bytes = 0;
    return true;
}

bool ceiling_stopped(ebb_status status)
{
    return status == EBB_NO_MEMORY && ceiling.was_met;
}

ebb_status ceiling_end(ebb_status status, const char *task, const char *subject, ebb_error *error)
{
    if (ceiling_stopped(status))
        status = fail(error, EBB_NO_PLAN, "%s %s takes more than the budget of %s. Raise --budget",
                      task, subject, format_bytes(ceiling.budget_bytes).text);
    ceiling_lift();
    return status;
}
