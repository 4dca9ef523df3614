/* The folders on a path that were made for it, so that they can be taken back. */
#ifndef TOOLS_RUN_NEW_FOLDERS_H
#define TOOLS_RUN_NEW_FOLDERS_H

#include "base/status.h"

#include <stddef.h>

/* All zeros is none. */
struct new_folders {
    char *path;
    size_t first_length; /* of the shortest that is new; 0 if none is */
};

/* `path` may be NULL. Drop them whatever happens. */
ebb_status make_folders(struct new_folders *made, const char *path, ebb_error *error);

/* Removes those that nothing was put in. */
void drop_empty_folders(struct new_folders *made);

#endif
