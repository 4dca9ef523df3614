/* From "hf:ORG/NAME[/FILE]" to a folder or a file in the hub's cache, which is filled if need be.
 */
#ifndef MODEL_FORMATS_HUB_RESOLVE_H
#define MODEL_FORMATS_HUB_RESOLVE_H

#include "base/status.h"
#include "options/paths.h"

#include <stdbool.h>
#include <stdint.h>

enum hub_kind { HUB_MODEL = 1, HUB_ADAPTER = 2 };

/* Members but `kinds` may be zero. */
struct hub_request {
    unsigned kinds;        /* what the name may stand for: bits of enum hub_kind */
    bool updates;          /* asks the hub for its latest commit, though the cache has one */
    uint64_t budget_bytes; /* a download that would pass it is refused */
    void (*note)(void *context, const char *text);
    /* A transfer's first call has `done` equal to `first`. */
    void (*progress)(void *context, uint64_t first, uint64_t done, uint64_t total);
    bool (*is_cancelled)(void *context);
    void *context;
};

/* `name` is as for hub_plain_name(). The caller frees `path`, which is absolute and names the
 * commit. */
ebb_status hub_resolve(const char *name, const struct hub_request *request, char **path,
                       ebb_error *error);

/* Whether two paths from hub_resolve() differ in their commit, and in nothing else. */
bool hub_is_other_commit(const char *path, const char *other);

#endif
