/* Telling files apart, and telling whether one has changed. */
#ifndef BASE_IDENTITY_H
#define BASE_IDENTITY_H

#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

static inline bool is_same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A key that all the names of one file share. */
uint64_t inode_key(const struct stat *about, uint64_t seed);

/* Follows a file's size and times, so a change of it says that the contents may have changed. */
uint64_t inode_stamp(const struct stat *about, uint64_t seed);

/* The digest of all the bytes of a file, which it leaves out of the page cache. */
ebb_status path_fingerprint(const char *path, uint64_t *value, ebb_error *error);

#endif
