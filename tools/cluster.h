/* `train --cluster`: rank 0 runs the command as on one board, and the others follow it in silence.
 */
#ifndef TOOLS_CLUSTER_H
#define TOOLS_CLUSTER_H

#include "tools/setup.h"

/* Runs `lead` on rank 0. It prints any failure itself, on one rank, and leaves the message empty.
 */
ebb_status cluster_run(const struct arguments *arguments,
                       ebb_status (*lead)(struct setup *setup, ebb_error *error), ebb_error *error);

/* Before the data is opened, tells every board whether version 1 began the run. */
ebb_status cluster_share_version(struct setup *setup, ebb_error *error);

/* Tells the setup's cluster, if it has one, about the data that has been opened. */
ebb_status cluster_add_data(const struct setup *setup, ebb_error *error);

#endif
