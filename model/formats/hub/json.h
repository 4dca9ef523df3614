/* JSON from a model's files, within limits on its size and on the memory that its tree takes. */
#ifndef MODEL_FORMATS_HUB_JSON_H
#define MODEL_FORMATS_HUB_JSON_H

#include "base/files.h"

#include <jansson.h>

/* Parses the object in a range of the file. `flags` are jansson's. The caller releases it. */
ebb_status hub_read_json(const struct file *file, uint64_t offset, uint64_t bytes, size_t flags,
                         json_t **object, ebb_error *error);

/* What a download that went wrong has left in place of the file, and what to do; or NULL. */
const char *hub_failed_download(const struct file *file);

#endif
