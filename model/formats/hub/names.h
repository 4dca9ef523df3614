/* The ways in which a repository of the hub is written down. */
#ifndef MODEL_FORMATS_HUB_NAMES_H
#define MODEL_FORMATS_HUB_NAMES_H

#include <limits.h>
#include <stdbool.h>

/* ORG/NAME or ORG/NAME/FILE, without HUB_PREFIX. */
struct hub_name {
    char text[PATH_MAX];
};

/* Takes off HUB_PREFIX, and what a browser's address for a page or a file of `main` adds. */
struct hub_name hub_plain_name(const char *given);

/* Whether a path that leads to nothing reads like a name or an address on the hub. */
bool hub_name_is_likely(const char *path);

/* Of the repository whose snapshot in a cache is `path`, or holds it; else empty. */
struct hub_name hub_name_of_snapshot(const char *path);

#endif
