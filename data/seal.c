#include "data/seal.h"

#include "base/digest.h"
#include "base/identity.h"
#include "base/sizes.h"

#include <sys/stat.h>
#include <time.h>
#include <zlib.h>

#define PIECE_BYTES (16 * KIB)

/* Writes within one tick of the kernel's clock leave the same times. This is two of the longest. */
#define SETTLING_NANOSECONDS 20000000

uint64_t seal_stamp(const struct file *file)
{
    struct stat about;
    return fstat(file->descriptor, &about) ? 0 : inode_stamp(&about, 0);
}

ebb_status seal_digest(const struct file *file, struct extent extent, uint64_t *digest,
                       uint32_t *crc, ebb_error *error)
{
    struct digest sum = {0};
    for (uint64_t done = 0; done < extent.bytes; done += PIECE_BYTES) {
        if (done % MIB == 0) {
            file_drop_cache(file, extent.offset, done);
            file_prefetch(file, extent.offset + done, MIN(2 * MIB, extent.bytes - done));
        }
        uint8_t piece[PIECE_BYTES];
        size_t bytes = MIN(extent.bytes - done, PIECE_BYTES);
        TRY(file_read(file, extent.offset + done, piece, bytes, error));
        digest_add(&sum, piece, bytes);
        if (crc)
            *crc = (uint32_t)crc32(*crc, piece, (unsigned)bytes);
    }
    file_drop_cache(file, extent.offset, extent.bytes);
    *digest = digest_value(&sum);
    return EBB_OK;
}

ebb_status seal_check(struct seal *seal, bool *is_disturbed, ebb_error *error)
{
    uint64_t stamp = seal_stamp(&seal->file), digest = 0;
    if (stamp == seal->stamp)
        return EBB_OK;
    nanosleep(&(struct timespec){.tv_nsec = SETTLING_NANOSECONDS}, NULL);
    ebb_status status = seal_digest(&seal->file, seal->extent, &digest, NULL, error);
    if (status == EBB_FAILED)
        return status;
    if (status != EBB_OK || digest != seal->digest)
        return fail(error, EBB_FAILED,
                    "%s has changed since it was opened. To replace a file that is in use, write "
                    "a new one and rename it",
                    seal->file.name);
    seal->stamp = stamp;
    *is_disturbed = true;
    return EBB_OK;
}
