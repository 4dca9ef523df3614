/* The digests of large files, kept in the user's cache folder so that each is read through once. */
#ifndef MODEL_DIGEST_CACHE_H
#define MODEL_DIGEST_CACHE_H

#include "base/files.h"

/* What file_fingerprint() gives. Leaves the file out of the page cache. */
ebb_status digest_through_cache(const struct file *file, uint64_t *digest, ebb_error *error);

#endif
