/*
 * Fetching what a product reads next, a few lines at a time between its multiplications. A burst
 * would fill the core's queue of misses, and stall the loads that the multiplications wait for.
 */
#ifndef OPS_GEMM_VECTOR_UPCOMING_H
#define OPS_GEMM_VECTOR_UPCOMING_H

#include "ops/gemm/vector/kernels.h"

#define LINE_BYTES 64
#define MOST_LINES_A_TURN 6

/* Addresses are integers, since they run a little past the operand. */
struct fetcher {
    uintptr_t at, run_end, last_end, run_bytes, step_bytes;
    int64_t lines; /* in each turn */
};

/* Spreads the fetching over that many turns. */
static inline struct fetcher fetcher_of(struct upcoming upcoming, int64_t turns)
{
    if (upcoming.runs <= 0 || upcoming.run_bytes <= 0)
        return (struct fetcher){0};
    uintptr_t start = (uintptr_t)upcoming.start, step = (uintptr_t)upcoming.step_bytes;
    int64_t bytes = upcoming.run_bytes + ((start | step) % LINE_BYTES ? LINE_BYTES - 1 : 0);
    int64_t lines = upcoming.runs * ceil_div(bytes, LINE_BYTES);
    uintptr_t end = start + (uintptr_t)bytes;
    return (struct fetcher){start,
                            end,
                            end + (uintptr_t)(upcoming.runs - 1) * step,
                            (uintptr_t)bytes,
                            step,
                            MIN(ceil_div(lines, MAX(turns, 1)), MOST_LINES_A_TURN)};
}

SIMD_INLINE UNCHECKED void fetch_turn(struct fetcher *fetcher)
{
    for (int64_t left = fetcher->lines; left > 0; left--) {
        __builtin_prefetch((const void *)fetcher->at, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
        fetcher->at += LINE_BYTES;
        if (fetcher->at >= fetcher->run_end) {
            if (fetcher->run_end == fetcher->last_end)
                fetcher->lines = left = 0;
            fetcher->run_end += fetcher->step_bytes;
            fetcher->at = fetcher->run_end - fetcher->run_bytes;
        }
    }
}

#endif
