/* What a step costs at a range of budgets, from the least that works to one with room for all. */
#ifndef RUNTIME_FIT_REPORT_CURVE_H
#define RUNTIME_FIT_REPORT_CURVE_H

#include "base/sizes.h"

#include <ebbtrain/ebbtrain.h>

#define CURVE_BUDGETS 8

struct curve_point {
    struct ebb_forecast cost; /* its strings are gone; without a plan it has only its budget */
    bool has_plan;
    bool is_chosen; /* the plan that the rest of the page shows */
};

struct curve {
    struct curve_point points[CURVE_BUDGETS + 1]; /* by rising budget */
    size_t count;
    uint64_t roomy_bytes; /* the top of the range */
};

/* Fills in `cost` for the budget that it holds, or returns EBB_NO_PLAN. */
typedef ebb_status budget_planner(void *context, struct ebb_forecast *cost, ebb_error *error);

struct sweep {
    uint64_t least_bytes, roomy_bytes;
    struct ebb_forecast chosen;
    budget_planner *plan;
    void *context;
};

ebb_status curve_sweep(struct curve *curve, const struct sweep *sweep, ebb_error *error);

/* Exactly, as --budget takes it: "48M". */
struct short_text format_budget(uint64_t bytes);

#endif
