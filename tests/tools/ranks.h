/* Starting ranks on this machine, over loopback. */
#ifndef TESTS_TOOLS_RANKS_H
#define TESTS_TOOLS_RANKS_H

#include "tests/tools/runs.h"

/* Makes ./command ebbtrain, and keeps MPI on loopback. False if it was built without. */
bool has_mpi(void);

/* Takes mpirun's arguments. */
pid_t start_ranks(const char *format, ...) PRINTF_LIKE(1);
const struct outcome *finish_ok(pid_t launcher);

#endif
