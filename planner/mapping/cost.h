/* The cost model: what a stage takes by itself (stage.c), and a whole step (step.c). */
#ifndef PLANNER_MAPPING_COST_H
#define PLANNER_MAPPING_COST_H

#include "planner/mapping/chain.h"

#include <math.h>

/* Micro-batches come in two sizes: the batch's quotient, and one sample more. */
#define MICRO_SIZES 2

#define IDEAL_LINK ((struct mapping_link){INFINITY, 0, 0})

/* How a stage's boards are arranged. This is the same whichever pieces the stage has. */
struct seating {
    const struct mapping_member *members;
    uint32_t rows, columns, micro_batches;
    double counts[MICRO_SIZES];                            /* of micro-batches */
    double row_fractions[MICRO_SIZES][MAPPING_MAX_BOARDS]; /* of the batch, in a micro-batch */
    double widest_row[MICRO_SIZES];
    double column_fractions[MAPPING_MAX_BOARDS], widest_column;
    struct mapping_link between_rows, between_columns; /* the slowest */
};

/* What a step's time goes to, on the board that sets the pace. */
enum expense {
    EXPENSE_PASSES,
    EXPENSE_UPDATE,
    EXPENSE_MEMORY,
    EXPENSE_GRADIENT_SUM,
    EXPENSE_COLUMN_EXCHANGES,
    EXPENSE_STATISTICS,
    EXPENSE_BOUNDARIES,
    EXPENSE_FILL_AND_DRAIN,
    EXPENSE_COUNT,
};

struct stage_cost {
    double forward_seconds[MICRO_SIZES], backward_seconds[MICRO_SIZES]; /* of a micro-batch */
    double update_seconds;   /* in the last backward pass */
    double sum_wait_seconds; /* what the all-reduce lasts beyond that */
    double port_seconds;     /* for which exchanges within the stage take a board's port */
    double busy_seconds;     /* in a whole step, if it never waited for another stage */
    double tied_bytes;       /* that it reads from earlier stages */
    double missing_bytes;    /* that its boards can neither hold nor page */
    uint32_t slowest_member; /* within the stage */
    double expenses[EXPENSE_COUNT];
};

struct step_cost {
    double seconds, missing_bytes;
    double score; /* what the search lowers */
    double busy_seconds[MAPPING_MAX_BOARDS];
    uint32_t slowest_members[MAPPING_MAX_BOARDS]; /* by stage, as indexes into the layout's */
    uint32_t bottleneck; /* the stage furthest over its memory, or else the busiest */
    double expenses[EXPENSE_COUNT];
};

void stage_arrange(const struct chain *chain, const struct mapping_stage *stage,
                   const struct mapping_member *members, uint32_t micro_batches,
                   struct seating *seating);

/* For pieces [first, end), with `later_stages` after it. */
void stage_price(const struct chain *chain, const struct seating *seating, uint32_t first,
                 uint32_t end, uint32_t later_stages, struct stage_cost *cost);

void step_price(const struct chain *chain, const struct mapping_layout *layout,
                struct step_cost *cost);

/* Layouts that do not fit come after all that do, the nearest first. */
static inline double misfit_score(double missing_bytes)
{
    return missing_bytes > 0 ? 1e12 + 1e6 * missing_bytes : 0;
}

/* How many forward passes a stage runs ahead of its backward passes. */
static inline uint32_t stage_lead(uint32_t later_stages)
{
    return 2 * later_stages;
}

static inline uint32_t stage_end(const struct chain *chain, const struct mapping_layout *layout,
                                 uint32_t stage)
{
    return stage + 1 < layout->stage_count ? layout->stages[stage + 1].first_piece
                                           : chain->piece_count;
}

static inline uint32_t stage_size(const struct mapping_stage *stage)
{
    return stage->rows * stage->columns;
}

#endif
