/*
 * Fetching what a product reads next, a few lines at a time between its multiplications. A burst
 * would fill the core's queue of misses, and stall the loads that the multiplications wait for.
 */
#ifndef OPS_GEMM_VECTOR_UPCOMING_H
#define OPS_GEMM_VECTOR_UPCOMING_H

#include "ops/gemm/vector/kernels.h"

#define LINE_BYTES 64
#define MOST_LINES_A_TURN 6 /* for each entry of a list */

/* Addresses are integers, since they run a little past the operand. */
struct fetcher {
    uintptr_t at, run_end, last_end, run_bytes, step_bytes;
    int64_t lines; /* in each turn */
    const struct upcoming *then;
};

SIMD_INLINE UNCHECKED void fetch_from(struct fetcher *fetcher, const struct upcoming *upcoming)
{
    uintptr_t start = (uintptr_t)upcoming->start, step = (uintptr_t)upcoming->step_bytes;
    fetcher->at = start;
    fetcher->step_bytes = step;
    fetcher->run_bytes =
        (uintptr_t)upcoming->run_bytes + ((start | step) % LINE_BYTES ? LINE_BYTES - 1 : 0);
    fetcher->run_end = start + fetcher->run_bytes;
    fetcher->last_end = fetcher->run_end + (uintptr_t)(upcoming->runs - 1) * step;
    fetcher->then = upcoming->then;
}

/* Spreads the fetching over that many turns. It is inlined, so that one entry costs no loop. */
SIMD_INLINE UNCHECKED struct fetcher fetcher_of(struct upcoming upcoming, int64_t turns)
{
    struct fetcher fetcher = {0}, later;
    if (upcoming.runs <= 0 || upcoming.run_bytes <= 0)
        return fetcher;
    fetch_from(&fetcher, &upcoming);
    int64_t lines = upcoming.runs * ceil_div((int64_t)fetcher.run_bytes, LINE_BYTES);
    int64_t most = MOST_LINES_A_TURN;
    for (const struct upcoming *one = upcoming.then; one; one = one->then) {
        fetch_from(&later, one);
        lines += one->runs * ceil_div((int64_t)later.run_bytes, LINE_BYTES);
        most += MOST_LINES_A_TURN;
    }
    fetcher.lines = MIN(ceil_div(lines, MAX(turns, 1)), most);
    return fetcher;
}

SIMD_INLINE UNCHECKED void fetch_turn(struct fetcher *fetcher)
{
    int64_t left = fetcher->lines;
    if (left == 0)
        return;
    uintptr_t at = fetcher->at;
    for (; left > 0; left--) {
        __builtin_prefetch((const void *)at, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
        at += LINE_BYTES;
        if (__builtin_expect(at < fetcher->run_end, 1))
            continue;
        if (__builtin_expect(fetcher->run_end != fetcher->last_end, 1)) {
            fetcher->run_end += fetcher->step_bytes;
            at = fetcher->run_end - fetcher->run_bytes;
        } else if (fetcher->then) {
            fetch_from(fetcher, fetcher->then);
            at = fetcher->at;
        } else {
            fetcher->lines = left = 0;
        }
    }
    fetcher->at = at;
}

#endif
