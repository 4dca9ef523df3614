/* What a job has said, and what happened to it. Only the latest MiB takes disk. */
#ifndef TOOLS_DAEMON_JOBS_LOG_H
#define TOOLS_DAEMON_JOBS_LOG_H

#include "tools/daemon/jobs/queue.h"

/* Adds a line, in which control characters become '?'. */
void job_log(const struct job *job, const char *line);

/* The same, and tells the daemon's own log too. */
void job_report(const struct job *job, const char *format, ...) PRINTF_LIKE(2);

uint64_t job_log_bytes(const struct job *job);

/* Some whole lines from `*offset` on, which moves past them. NULL if memory ran out. */
json_t *job_log_read(const struct job *job, uint64_t *offset);

#endif
