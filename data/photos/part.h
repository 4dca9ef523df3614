/* Which photos are in a part, such as --val's. */
#ifndef DATA_PHOTOS_PART_H
#define DATA_PHOTOS_PART_H

#include "data/photos/folder.h"

/* Keeps those of the `count` photos that are in the request's part, and refuses an empty one. */
ebb_status photos_keep_part(const struct source_request *request, const struct photo_folder *folder,
                            const struct photo **photos, size_t *count, ebb_error *error);

#endif
