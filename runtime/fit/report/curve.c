#include "runtime/fit/report/curve.h"

#include "base/status.h"

#include <inttypes.h>
#include <math.h>

struct short_text format_budget(uint64_t bytes)
{
    static const char *const units[] = {"", "K", "M", "G"};
    size_t unit = 0;
    for (; bytes && bytes % KIB == 0 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= KIB;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%" PRIu64 "%s", bytes, units[unit]);
    return result;
}

/* Evenly spaced on a logarithmic scale, and rounded up to figures that are easy to type. */
static uint64_t budget_at(const struct sweep *sweep, int index)
{
    double least = fmax((double)sweep->least_bytes, 1);
    double ratio = fmax((double)sweep->roomy_bytes / least, 1);
    uint64_t bytes =
        (uint64_t)fmin(round(least * pow(ratio, index / (CURVE_BUDGETS - 1.0))), 0x1p62);
    return round_up(bytes, bytes >= 10 * MIB ? MIB : bytes >= 10 * KIB ? KIB : 1);
}

static void insert(struct curve *curve, const struct curve_point *point)
{
    size_t index = curve->count++;
    for (; index > 0 && curve->points[index - 1].cost.budget_bytes > point->cost.budget_bytes;
         index--)
        curve->points[index] = curve->points[index - 1];
    curve->points[index] = *point;
}

ebb_status curve_sweep(struct curve *curve, const struct sweep *sweep, ebb_error *error)
{
    *curve = (struct curve){.roomy_bytes = budget_at(sweep, CURVE_BUDGETS - 1)};
    insert(curve, &(struct curve_point){sweep->chosen, .has_plan = true, .is_chosen = true});
    for (int i = 0; i < CURVE_BUDGETS; i++) {
        uint64_t bytes = budget_at(sweep, i);
        if (bytes == sweep->chosen.budget_bytes || (i > 0 && bytes == budget_at(sweep, i - 1)))
            continue;
        struct curve_point point = {{sizeof point.cost, .budget_bytes = bytes}};
        ebb_status status = sweep->plan(sweep->context, &point.cost, error);
        if (status != EBB_OK && status != EBB_NO_PLAN)
            return status;
        point.has_plan = status == EBB_OK;
        insert(curve, &point);
    }
    return EBB_OK;
}
