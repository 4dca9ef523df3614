/* The daemon's state as JSON, for answers and for metrics. NULL if memory ran out. */
#ifndef TOOLS_DAEMON_SERVER_DESCRIBE_H
#define TOOLS_DAEMON_SERVER_DESCRIBE_H

#include "tools/daemon/daemon.h"

/* The message can quote the job's files, so it is only `with_message`. */
json_t *describe_job(const struct daemon *daemon, const struct job *job, bool with_message);

json_t *describe_daemon(const struct daemon *daemon);

#endif
