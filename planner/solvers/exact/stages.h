/*
 * The program of POET (Patil et al., 2022), which without paging is that of Checkmate (Jain et al.,
 * 2020). Stage t is one ascending pass of replays that ends with the first run of task t.
 */
#ifndef PLANNER_SOLVERS_EXACT_STAGES_H
#define PLANNER_SOLVERS_EXACT_STAGES_H

#include "planner/contest.h"
#include "planner/solvers/exact/program.h"

/* Columns are numbered from 1; this one stands for a variable that is always 0. */
#define NO_COLUMN 0

struct stages {
    struct contest *contest;
    program_solver *solver;
    struct program program;
    bool out_of_memory;
    int *runs;         /* columns, by stage and task */
    int *kept, *loads; /* by stage and tensor: resident on entering it, and read just before */
    int *writes;       /* by tensor, or by home */
    int *present;      /* by tensor: whether it is resident at the point being written */
    VECTOR(int) memory_rows;
    double *values; /* by column, once solved */
};

/* Refuses a problem that is too large, or a build without the module. stages_end() is due anyway.
 */
ebb_status stages_begin(struct stages *stages, struct contest *contest);
void stages_end(struct stages *stages);

/* Replaces the program. `limited` holds it to the goal's deadline and write limit. */
ebb_status stages_write(struct stages *stages, uint64_t budget_bytes, bool limited);

/* EBB_NO_PLAN if there is no solution. */
ebb_status stages_solve(struct stages *stages, bool relaxed);

/* Enters the schedule of a whole-numbered solution in the contest. */
ebb_status stages_enter(struct stages *stages, struct result *result);

#endif
