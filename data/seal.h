/*
 * A run reads its data from storage again in each epoch. A seal on those bytes tells whether they
 * are still the ones that it began with. A file's times only say when to look: its contents decide.
 */
#ifndef DATA_SEAL_H
#define DATA_SEAL_H

#include "base/files.h"

struct extent {
    uint64_t offset, bytes;
};

struct seal {
    struct file file;
    struct extent extent;
    uint64_t digest; /* of the extent */
    uint64_t stamp;  /* of the file, from before the digest was last found right */
};

/* Follows the size and times of an open file. It is 0 if they cannot be read. */
uint64_t seal_stamp(const struct file *file);

/* Reads through an extent. `crc`, unless it is NULL, is carried on as zlib's CRC-32. */
ebb_status seal_digest(const struct file *file, struct extent extent, uint64_t *digest,
                       uint32_t *crc, ebb_error *error);

/*
 * Call it after reading. Fails if the bytes have changed. If the file was touched and they are the
 * same, it sets `is_disturbed`: what was read meanwhile must be read again.
 */
ebb_status seal_check(struct seal *seal, bool *is_disturbed, ebb_error *error);

#endif
