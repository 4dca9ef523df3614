/* Starting ranks on this machine, over loopback. */
#ifndef TESTS_TOOLS_RANKS_H
#define TESTS_TOOLS_RANKS_H

#include "tests/tools/runs.h"

/* Makes ./command ebbtrain, and keeps MPI on loopback. False if it was built without. */
bool has_mpi(void);

/* 4 or 5, whose launchers take different options. */
int open_mpi_release(void);

/* Both take mpirun's arguments. The descriptor is as in struct launch. */
pid_t launch_ranks(const char *line, int err_descriptor);
pid_t start_ranks(const char *format, ...) PRINTF_LIKE(1);
const struct outcome *finish_ok(pid_t launcher);

#endif
