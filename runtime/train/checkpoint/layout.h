/* The bytes of an archive: the header, the sections with no gap between them, and the index. */
#ifndef RUNTIME_TRAIN_CHECKPOINT_LAYOUT_H
#define RUNTIME_TRAIN_CHECKPOINT_LAYOUT_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define ARCHIVE_MAGIC "EBBCKPT\n"
#define MAX_INDEX_BYTES (64 << 20)

/* Every version keeps the size, the magic, the version and the last checksum where they are. */
struct archive_header {
    char magic[8];
    uint32_t version, section_count;
    uint64_t index_offset, index_bytes, index_checksum;
    uint64_t checksum; /* of the members above */
};

/* Followed by `rank` dimensions of 64 bits, and the name with a final zero. */
struct index_entry {
    uint64_t bytes, checksum;
    uint16_t dtype, rank;
    uint32_t name_bytes;
};

static_assert(sizeof(struct archive_header) == 48 && sizeof(struct index_entry) == 24, "no gaps");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "checkpoints are little-endian");

static inline uint64_t header_checksum(const struct archive_header *header)
{
    return XXH64(header, offsetof(struct archive_header, checksum), 0);
}

#endif
