/* The two halves of the search: a dynamic program proposes layouts, and moves improve them. */
#ifndef PLANNER_MAPPING_SEARCH_H
#define PLANNER_MAPPING_SEARCH_H

#include "planner/mapping/edit.h"

struct priced_layout {
    struct mapping_layout layout;
    struct step_cost cost;
};

/* Effort is counted, never timed, so that a problem has one answer on any machine. */
struct climb {
    const struct chain *chain;
    int64_t effort_left; /* in boards priced */
};

/* ---- assign.c ---- */

/*
 * The best layout that gives stages, from the last to the first, the next boards of `order`. It
 * looks at none slower than `bound_seconds`, and gives an infinite score if that leaves none.
 */
ebb_status assign_stages(const struct chain *chain, const uint32_t *order, uint32_t micro_batches,
                         double bound_seconds, struct priced_layout *best, ebb_error *error);

/* ---- moves.c ---- */

/* A move has `variants` for each stage. `apply` returns false if one makes no sense there. */
struct layout_move {
    bool (*apply)(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                  uint32_t variant);
    uint32_t (*variants)(const struct chain *chain, const struct mapping_layout *layout,
                         uint32_t stage);
};

extern const struct layout_move layout_moves[];
extern const size_t layout_move_count;

/* The ways to bring a board to a stage: as a row, a column, or a stage before or after it. */
#define WAYS_TO_JOIN 4
bool move_join(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
               uint32_t board, uint32_t way);

/* Stage `from` loses `count` pieces and `to` gains as many; those between keep their number. */
bool move_pieces(const struct chain *chain, struct mapping_layout *layout, uint32_t from,
                 uint32_t to, uint32_t count);

/* Hands part of one member's share to another's row or, within a row, column. */
bool move_share(struct mapping_layout *layout, uint32_t from, uint32_t to, uint32_t amount);

/* ---- climb.c ---- */

/* Makes moves until none helps or the effort is spent. */
void climb_improve(struct climb *climb, struct priced_layout *priced);

/* Makes several random moves at once and climbs again, to escape from a local optimum. */
void climb_from_leaps(struct climb *climb, struct priced_layout *best, uint32_t count);

/* The best way found to add a board. Its score is infinite if there is no work to give it. */
void climb_with_board(struct climb *climb, const struct mapping_layout *layout, uint32_t board,
                      struct priced_layout *best);

/* ---- explain.c ---- */

/* Fills in all of the mapping. Only a `searched` layout has reasons for leaving boards out. */
void explain_mapping(const struct chain *chain, const struct priced_layout *chosen, bool searched,
                     struct mapping *mapping);

#endif
