/*
 * A standing job's copy of its files, and its cache, which last from one job to the next. A file
 * that has not changed is neither copied nor decoded again. A job's folder holds links to them, and
 * they change only between jobs.
 */
#ifndef TOOLS_DAEMON_STANDING_MIRROR_H
#define TOOLS_DAEMON_STANDING_MIRROR_H

#include "base/table.h"
#include "tools/daemon/daemon.h"

/* Set `root` and `rules`, and leave the rest zeros. */
struct mirror {
    struct path root;
    struct copy_rules rules;
    struct table wanted; /* by path */
};

/* The folder of the standing job of this name, in the state folder. */
struct path mirror_folder(const char *name);

/* Makes `path`, which lies below the root, a copy of the entry, unless it is one already. */
ebb_status mirror_put(struct mirror *mirror, const struct tree_entry *entry, const char *path,
                      ebb_error *error);

/* Removes all that has not been put, and makes the rest durable. */
ebb_status mirror_finish(struct mirror *mirror, ebb_error *error);

void mirror_close(struct mirror *mirror);

/* Makes the standing job's folder `part`, and a link to it in a job's folder `below`: "" or "in".
 */
ebb_status mirror_link(const char *name, const char *part, const struct draft *draft,
                       const char *below, ebb_error *error);

/* Removes the folders of standing jobs that are no longer configured and have no job left. */
void mirror_remove_orphans(const struct daemon *daemon);

#endif
