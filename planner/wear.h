/*
 * What a step's writes add to its cost, for options that spare the storage. Without them, writes
 * cost only the time that they take.
 */
#ifndef PLANNER_WEAR_H
#define PLANNER_WEAR_H

#include <ebbtrain/planner.h>

/* The length of a step, with its wait for the storage's allowance. */
double wear_paced_seconds(const struct ebb_plan_options *options, double seconds,
                          uint64_t written_bytes);

/* The figure that ranks plans for time. It is `seconds` for a step that writes nothing. */
double wear_priced_seconds(const struct ebb_plan_options *options, double seconds,
                           uint64_t written_bytes);

/* The same for energy. Waiting draws the idle power. */
double wear_priced_joules(const struct ebb_plan_options *options,
                          const struct ebb_problem_power *power, double joules, double seconds,
                          uint64_t written_bytes);

#endif
