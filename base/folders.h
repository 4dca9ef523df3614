/* Making folders whose names last through a power cut. */
#ifndef BASE_FOLDERS_H
#define BASE_FOLDERS_H

#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>

/* Makes the folder and those above it, unless they exist. */
ebb_status make_folder(const char *path, ebb_error *error);

/* Makes the folders above a file, for this user alone. A failure shows when the path is used. */
void make_private_parents(const char *path);

/* The folders on a path that were made for it, so that they can be taken back. All zeros is none.
 */
struct new_folders {
    char *path;
    size_t first_length; /* of the shortest that is new; 0 if none is */
};

/* As make_folder, but `path` may be NULL. Call new_folders_drop_empty() whatever happens. */
ebb_status new_folders_make(struct new_folders *made, const char *path, ebb_error *error);

/* Removes those that nothing was put in. */
void new_folders_drop_empty(struct new_folders *made);

/* Makes the names in a folder durable. */
ebb_status sync_folder(const char *path, ebb_error *error);

/* Makes the name of a folder durable, unless the one above it may not be read. */
ebb_status sync_folder_name(const char *path, ebb_error *error);

/* Whether a path that should lie within a folder is absolute, or has ".." as a part. */
bool path_leaves_folder(const char *path);

/* ebbtrain's cache folder is the result followed by `*below`. NULL if the user has none. */
const char *user_cache_folder(const char **below);

/* The same for what ebbtrain remembers from one run to the next. */
const char *user_state_folder(const char **below);

#endif
