/* `train --cluster`: rank 0 runs the command as on one board, and the others follow it in silence.
 */
#ifndef TOOLS_CLUSTER_H
#define TOOLS_CLUSTER_H

#include "runtime/fit/setup/setup.h"

/* Runs `lead` on rank 0. It prints any failure itself, on one rank, and leaves the message empty.
 */
ebb_status cluster_run(const struct arguments *arguments, struct listener *listener,
                       ebb_status (*lead)(struct setup *setup, ebb_error *error), ebb_error *error);

#endif
