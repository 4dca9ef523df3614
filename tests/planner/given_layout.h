/* Checks and prices a layout that a test has written by hand, or that the search has found. */
#ifndef TESTS_PLANNER_GIVEN_LAYOUT_H
#define TESTS_PLANNER_GIVEN_LAYOUT_H

#include "planner/mapping/mapping.h"

/* Checks `mapping->layout`, which the caller has set, and fills in the rest of `mapping`. */
ebb_status price_given_layout(const struct mapping_problem *problem, struct mapping *mapping,
                              ebb_error *error);

#endif
