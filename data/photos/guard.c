#include "data/photos/guard.h"

#include "base/digest.h"
#include "base/sizes.h"

#include <string.h>

#define PIECE_BYTES (16 * KIB)

struct pack_guard {
    struct picture picture;
    uint64_t stamp;         /* of the file */
    struct subset verified; /* the slots that were whole under that stamp */
    size_t count;
    uint32_t checksums[]; /* by slot */
};

ebb_status pack_guard_open(const struct pack *pack, struct pack_guard **result, ebb_error *error)
{
    size_t count = pack->entries.count;
    struct pack_guard *guard = calloc(1, sizeof *guard + count * sizeof *guard->checksums);
    if (!guard || !subset_create(&guard->verified, count)) {
        free(guard);
        return fail_memory(error);
    }
    guard->picture = pack->picture;
    guard->count = count;
    for (size_t slot = 0; slot < count; slot++)
        guard->checksums[slot] = pack->entries.items[slot].checksum;
    *result = guard;
    return EBB_OK;
}

void pack_guard_close(struct pack_guard *guard)
{
    if (guard)
        subset_free(&guard->verified);
    free(guard);
}

ebb_status pack_guard_check(struct pack_guard *guard, const struct file *file, uint32_t slot,
                            ebb_error *error)
{
    uint64_t stamp = seal_stamp(file);
    if (stamp != guard->stamp)
        memset(guard->verified.words, 0, subset_bytes(guard->count));
    guard->stamp = stamp;
    if (subset_has(&guard->verified, slot))
        return EBB_OK;
    uint64_t offset = pack_offset(&guard->picture, slot), bytes = picture_bytes(&guard->picture);
    struct digest digest = {0};
    for (uint64_t done = 0; done < bytes; done += PIECE_BYTES) {
        uint8_t piece[PIECE_BYTES];
        TRY(file_read(file, offset + done, piece, MIN(bytes - done, PIECE_BYTES), error));
        digest_add(&digest, piece, MIN(bytes - done, PIECE_BYTES));
    }
    if ((uint32_t)digest_value(&digest) != guard->checksums[slot])
        return fail(error, EBB_FAILED,
                    "%s has changed or is damaged: a picture fails its checksum. Delete the file, "
                    "and it is made again",
                    file->name);
    subset_add(&guard->verified, slot);
    return EBB_OK;
}
