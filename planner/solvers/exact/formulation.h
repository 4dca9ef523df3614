/*
 * The mixed-integer program of POET (Patil et al., 2022), which without paging is that of Checkmate
 * (Jain et al., 2020). Phase t is one ascending pass of replays that ends with the first run of
 * task t. The papers call a phase a stage; in this planner a stage is a part of a pipeline.
 */
#ifndef PLANNER_SOLVERS_EXACT_FORMULATION_H
#define PLANNER_SOLVERS_EXACT_FORMULATION_H

#include "planner/evaluator.h"
#include "planner/solvers/exact/program.h"

/* Columns are numbered from 1; this one stands for a variable that is always 0. */
#define NO_COLUMN 0

struct formulation {
    struct evaluator *evaluator;
    program_solver *solver;
    struct program program;
    bool out_of_memory;
    int *runs;         /* columns, by phase and task */
    int *kept, *loads; /* by phase and tensor: resident on entering it, and read just before */
    int *writes;       /* by tensor, or by home */
    int *present;      /* by tensor: whether it is resident at the point being written */
    VECTOR(int) memory_rows;
    double *values; /* by column, once solved */
};

/*
 * Refuses a problem that is too large, or a build without the module. Call formulation_end() even
 * after a failure.
 */
ebb_status formulation_begin(struct formulation *formulation, struct evaluator *evaluator);
void formulation_end(struct formulation *formulation);

/* Replaces the program. `limited` holds it to the goal's deadline and write limit. */
ebb_status formulation_write(struct formulation *formulation, uint64_t budget_bytes, bool limited);

/* EBB_NO_PLAN if there is no solution. */
ebb_status formulation_solve(struct formulation *formulation, bool relaxed);

/* Reads a candidate from an integer solution, and evaluates it. */
ebb_status formulation_evaluate(struct formulation *formulation, struct evaluation *evaluation);

#endif
