/* Paths, trees of files, and copies and records that last through a power cut. */
#ifndef TOOLS_SERVICE_DISK_H
#define TOOLS_SERVICE_DISK_H

#include "base/folders.h"

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Returned by value, so that it can be an argument. One that does not fit is "", which no call
 * takes. */
struct path {
    char text[PATH_MAX];
};
struct path path_format(const char *format, ...) PRINTF_LIKE(1);

/* `folder` itself if `name` is "". */
struct path path_join(const char *folder, const char *name);
struct path path_parent(const char *path);

struct tree_entry {
    const char *path;
    const char *name; /* below the root; "" for the root, which may be a file */
    const struct stat *about;
    int folder;       /* open during the visit: the folder itself, or the one that a file is in */
    const char *leaf; /* its name in that */
    int open_flags;
};

typedef ebb_status tree_visitor(void *context, const struct tree_entry *entry, ebb_error *error);

enum walk { WALK_FOLLOWS_LINKS = 1, WALK_SKIPS_HIDDEN = 2 };

/*
 * Visits regular files, and folders before their contents. A link at the root is always followed.
 * Each entry is reached from its open folder, so a link put in a folder's place leads nowhere.
 */
ebb_status walk_tree(const char *root, unsigned how, tree_visitor *visit, void *context,
                     ebb_error *error);

/* Removes what it can, and follows no link. */
void remove_tree(const char *root);

/* Makes the names in all the folders of a tree durable. */
ebb_status sync_folders(const char *root, ebb_error *error);

/* What a copy may take, and what it is given. All zeros is no reserve, and the usual mode. */
struct copy_rules {
    uint64_t keep_free_bytes;
    mode_t mode;
};

/* Takes exactly `bytes` from a file or a socket. `path` appears whole or not at all. */
ebb_status copy_into(int from, uint64_t bytes, const char *path, struct copy_rules rules,
                     ebb_error *error);

/* Refuses an entry that is no longer the file that the walk saw. */
ebb_status open_entry(const struct tree_entry *entry, int *descriptor, ebb_error *error);

/* Copies a file, or makes a folder, at `to`. */
ebb_status copy_entry(const struct tree_entry *entry, const char *to, struct copy_rules rules,
                      ebb_error *error);

/* Replaces the file atomically and durably. Frees `value`, and takes NULL for lack of memory. */
ebb_status save_json(const char *path, json_t *value, ebb_error *error);

/* Refuses all but an object whose "version" is `version`. */
ebb_status load_json(const char *path, int version, json_t **value, ebb_error *error);

#endif
