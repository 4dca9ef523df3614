/* The digests of large files, kept in the user's cache folder so that each is read through once. */
#ifndef MODEL_DIGEST_CACHE_H
#define MODEL_DIGEST_CACHE_H

#include "base/files.h"

/*
 * What file_fingerprint_extent() gives. Leaves the extent out of the page cache. An extent is known
 * by its offset, so each offset of a file must always come with the same length.
 */
ebb_status digest_through_cache(const struct file *file, uint64_t offset, uint64_t length,
                                uint64_t *digest, ebb_error *error);

#endif
