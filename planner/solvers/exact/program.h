/* A mixed-integer program, as it passes between the planner and the module that solves it. */
#ifndef PLANNER_SOLVERS_EXACT_PROGRAM_H
#define PLANNER_SOLVERS_EXACT_PROGRAM_H

#include "base/vector.h"

#include <ebbtrain/status.h>

struct column {
    double lower, upper, cost;
    bool is_integer;
};

struct term {
    int row, column;
    double weight;
};

/* Minimises the columns' cost. */
struct program {
    VECTOR(struct column) columns;
    VECTOR(double) rows; /* the most that each row's terms may sum to */
    VECTOR(struct term) terms;
    bool relaxed; /* no column need be whole */
    double limit_seconds;
};

/* Fills a value for each column. EBB_NO_PLAN if it finds none in time. */
typedef ebb_status program_solver(const struct program *program, double *values);

/* The number is the version of the structs above. */
#define PROGRAM_MODULE "libebbcbc.so"
#define PROGRAM_SOLVER "ebb_solve_program_1"

#endif
