/* Solves a mixed-integer program with CBC. */
#include "planner/solvers/exact/program.h"

#include <Cbc_C_Interface.h>
#include <ebbtrain/status.h>
#include <string.h>

/* The arrays that CBC takes: the matrix by columns, and each field on its own. */
struct arrays {
    CoinBigIndex *starts;
    int *rows;
    double *numbers;
};

static void load(Cbc_Model *model, const struct program *program, const struct arrays *arrays)
{
    size_t columns = program->columns.count, rows = program->rows.count;
    double *weights = arrays->numbers, *lower = weights + program->terms.count,
           *upper = lower + columns, *costs = upper + columns, *limits = costs + columns;
    FOR_EACH (term, &program->terms)
        arrays->starts[term->column + 2]++;
    for (size_t i = 0; i < columns; i++) {
        arrays->starts[i + 2] += arrays->starts[i + 1];
        lower[i] = program->columns.items[i].lower;
        upper[i] = program->columns.items[i].upper;
        costs[i] = program->columns.items[i].cost;
    }
    FOR_EACH (term, &program->terms) {
        CoinBigIndex place = arrays->starts[term->column + 1]++;
        arrays->rows[place] = term->row;
        weights[place] = term->weight;
    }
    memcpy(limits, program->rows.items, rows * sizeof *limits);
    Cbc_loadProblem(model, (int)columns, (int)rows, arrays->starts, arrays->rows, weights, lower,
                    upper, costs, NULL, limits);
}

static bool solve(Cbc_Model *model, const struct program *program, double *values)
{
    for (size_t i = 0; !program->relaxed && i < program->columns.count; i++)
        if (program->columns.items[i].is_integer)
            Cbc_setInteger(model, (int)i);
    Cbc_setLogLevel(model, 0);
    Cbc_setMaximumSeconds(model, program->limit_seconds);
    Cbc_solve(model);
    const double *found = !program->relaxed            ? Cbc_bestSolution(model)
                          : Cbc_isProvenOptimal(model) ? Cbc_getColSolution(model)
                                                       : NULL;
    if (found)
        memcpy(values, found, program->columns.count * sizeof *values);
    return found;
}

EBB_API program_solver ebb_solve_program_1;

ebb_status ebb_solve_program_1(const struct program *program, double *values)
{
    struct arrays arrays = {
        calloc(program->columns.count + 2, sizeof *arrays.starts),
        calloc(program->terms.count, sizeof *arrays.rows),
        calloc(program->terms.count + 3 * program->columns.count + program->rows.count,
               sizeof *arrays.numbers),
    };
    ebb_status status = EBB_NO_MEMORY;
    if (arrays.starts && arrays.rows && arrays.numbers) {
        Cbc_Model *model = Cbc_newModel();
        load(model, program, &arrays);
        status = solve(model, program, values) ? EBB_OK : EBB_NO_PLAN;
        Cbc_deleteModel(model);
    }
    free(arrays.starts);
    free(arrays.rows);
    free(arrays.numbers);
    return status;
}
