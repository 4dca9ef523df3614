/* The files that a data file brings with it. */
#include "data/catalog.h"

#include <ebbtrain/data.h>
#include <string.h>

ebb_status ebb_data_visit_companions(const char *path,
                                     ebb_status (*visit)(void *context, const char *path,
                                                         ebb_error *error),
                                     void *context, ebb_error *error)
{
    if (!path || !visit)
        return fail(error, EBB_INVALID, "ebb_data_visit_companions needs a path and a function");
    const char *slash = strrchr(path, '/');
    if (!name_meaning(slash ? slash + 1 : path).is_array)
        return EBB_OK;
    struct catalog catalog;
    ebb_status status = catalog_open(path, false, NULL, &catalog, error);
    FOR_EACH (member, &catalog.members)
        if (status == EBB_OK && strcmp(member->path, path) != 0)
            status = visit(context, member->path, error);
    catalog_close(&catalog);
    return status;
}
