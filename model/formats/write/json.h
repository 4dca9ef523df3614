/* JSON text for the files that have some. */
#ifndef MODEL_FORMATS_WRITE_JSON_H
#define MODEL_FORMATS_WRITE_JSON_H

#include "base/region.h"

#include <jansson.h>

/* Releases `value`. The text has `margin` free bytes on each side. NULL if memory ran out. */
static inline char *dump_json(struct region *region, json_t *value, size_t flags, size_t margin,
                              size_t *length)
{
    *length = value ? json_dumpb(value, NULL, 0, flags) : 0;
    char *bytes = *length ? region_alloc(region, *length + 2 * margin + 1, 1) : NULL;
    if (bytes && json_dumpb(value, bytes + margin, *length, flags) != *length)
        bytes = NULL;
    json_decref(value);
    return bytes;
}

#endif
