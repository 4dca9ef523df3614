/* This process: the memory that it holds, and the signals that ask it to stop. */
#ifndef TOOLS_PROCESS_H
#define TOOLS_PROCESS_H

#include "base/system.h"
#include "runtime/fit/setup/stop.h"

extern struct stop process_stop;

/* From now on SIGINT, SIGTERM and SIGHUP request that stop, and do not end the process. */
void process_stop_on_signal(void);

/* If such a signal finds standard output full, the rest of that output is dropped, so that a reader
 * that has stopped cannot hold up the last checkpoint. */
void process_drop_stalled_output_on_signal(void);

/* A kernel that puts all memory in huge pages, as a Jetson's does, would waste 4 MiB a thread. */
void process_refuse_forced_huge_pages(void);

/* Has the library look for the board's sensors under `folder`. */
ebb_status process_use_sensor_root(const char *folder, ebb_error *error);

#endif
