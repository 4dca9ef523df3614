#include "runtime/fit/background/share.h"

#include "base/sizes.h"

#include <math.h>

/*
 * Changing the budget copies the weights through storage, so each change lengthens the wait before
 * the budget may grow again.
 */
#define LEAST_PATIENCE_SECONDS 1.0
#define MOST_PATIENCE_SECONDS 1800.0
#define PATIENCE_PER_COST 4

static uint64_t reserve_bytes(const struct ebb_condition *board)
{
    return MIN(MAX(board->memory_bytes / 10, 32 * MIB), GIB);
}

bool share_is_short(const struct ebb_condition *board)
{
    bool is_known = board->memory_bytes > 0 || board->available_bytes > 0;
    return is_known && board->available_bytes < reserve_bytes(board);
}

/* The budget, in whole MiB, that would leave `spare_bytes` available if all of it were used. */
static uint64_t leaving(const struct ebb_condition *board, uint64_t rss_bytes, uint64_t spare_bytes)
{
    uint64_t bytes = rss_bytes + board->available_bytes;
    return (bytes - MIN(spare_bytes, bytes)) / MIB * MIB;
}

uint64_t share_choose(struct share *share, const struct ebb_condition *board, uint64_t budget_bytes,
                      uint64_t rss_bytes, double now_seconds)
{
    uint64_t reserve = reserve_bytes(board);
    uint64_t grown = MIN(leaving(board, rss_bytes, 2 * reserve), share->most_bytes);
    bool is_roomy = grown > budget_bytes &&
                    (grown == share->most_bytes || grown - budget_bytes >= budget_bytes / 4);
    if (!is_roomy || share->roomy_since_seconds == 0)
        share->roomy_since_seconds = is_roomy ? now_seconds : 0;
    if (is_roomy && now_seconds - share->roomy_since_seconds >= share->patience_seconds)
        return grown;
    if (!share_is_short(board) || now_seconds < share->shrink_after_seconds)
        return budget_bytes;
    uint64_t shrunk = MIN(leaving(board, rss_bytes, reserve + reserve / 2), rss_bytes / 4 * 3);
    return MIN(MAX(shrunk / MIB * MIB, share->least_bytes), budget_bytes);
}

void share_note_change(struct share *share, bool was_refused, double cost_seconds,
                       double now_seconds)
{
    double seconds = fmax(2 * share->patience_seconds, PATIENCE_PER_COST * cost_seconds);
    share->patience_seconds = fmin(fmax(seconds, LEAST_PATIENCE_SECONDS), MOST_PATIENCE_SECONDS);
    share->roomy_since_seconds = 0;
    share->shrink_after_seconds = was_refused ? now_seconds + share->patience_seconds : 0;
}
