/* Trees of files over a socket that blocks: a job's inputs one way, and its results the other. */
#ifndef TOOLS_SERVICE_TRANSFER_H
#define TOOLS_SERVICE_TRANSFER_H

#include "tools/service/disk.h"

/* Refuses a name that could lead out of the folder that it is taken in, or is past the limits. */
ebb_status transfer_check_name(const char *name, ebb_error *error);

/*
 * Sends the file or folder at `path` as `name`. If that is "", the folder's contents go under their
 * own names. `how` is of enum walk.
 */
ebb_status transfer_send(int socket, const char *path, const char *name, unsigned how,
                         ebb_error *error);
ebb_status transfer_send_end(int socket, ebb_error *error);

/* Makes only regular files and folders, until the end is sent. */
ebb_status transfer_receive(int socket, const char *folder, struct copy_rules rules,
                            ebb_error *error);

#endif
