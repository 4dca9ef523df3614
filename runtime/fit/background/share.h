/*
 * How much of the board's memory a background run takes. The run leaves a reserve for other
 * programs. Its budget shrinks when less than the reserve is available, and grows only after more
 * than twice the reserve has been available for a while.
 */
#ifndef RUNTIME_FIT_BACKGROUND_SHARE_H
#define RUNTIME_FIT_BACKGROUND_SHARE_H

#include <ebbtrain/ebbtrain.h>

struct share {
    uint64_t most_bytes;  /* the budget that the user asked for */
    uint64_t least_bytes; /* the least that the trainer accepts; 0 until that matters */
    double roomy_since_seconds, patience_seconds, shrink_after_seconds;
};

bool share_is_short(const struct ebb_condition *board);

/* The budget that suits the board now, which is `budget_bytes` unless a change is worth its cost.
 */
uint64_t share_choose(struct share *share, const struct ebb_condition *board, uint64_t budget_bytes,
                      uint64_t rss_bytes, double now_seconds);

/* Call this after trying the change that share_choose() asked for, which took `cost_seconds`. */
void share_note_change(struct share *share, bool was_refused, double cost_seconds,
                       double now_seconds);

#endif
