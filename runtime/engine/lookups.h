/* Reading the picked rows of a frozen table from its home, in place of all of its tiles. */
#ifndef RUNTIME_ENGINE_LOOKUPS_H
#define RUNTIME_ENGINE_LOOKUPS_H

#include "graph/slicing/tasks.h"
#include "runtime/engine/state.h"

#include <ebbtrain/planner.h>

/* Where a request for each row takes less than reading the table. It changes no bit. */
ebb_status lookups_replace_gathers(const struct model *model, struct graph *graph,
                                   ebb_error *error);

/* How long a task waits for its rows: 0, unless it is a Lookup in a table that is not in RAM. */
double lookups_seconds(const struct state *state, const struct ebb_problem_storage *storage,
                       const struct tasks *tasks, const struct task *task);

/* Starts a step's `read_rows`. Returns the ticket to wait for, or 0 if they are there already. */
uint64_t lookups_start(struct state *state, struct pager *pager, uint32_t model_index,
                       const int64_t *numbers, size_t count, char *rows);

#endif
