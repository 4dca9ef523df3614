#include "io/pager/extent.h"

#include "io/pager/hash.h"
#include "io/pager/queue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Reading through a gap up to this long is faster than a request for each run. */
#define SHORT_GAP_BYTES (32 * KIB)

/* Some filesystems accept O_DIRECT, only to refuse the first read. */
static bool reads_directly(int descriptor)
{
    uint64_t bytes = pager_alignment();
    void *block = aligned_alloc(bytes, bytes);
    bool is_refused = block && pread(descriptor, block, bytes, 0) < 0 && errno == EINVAL;
    free(block);
    return !is_refused;
}

/* O_DIRECT would hold for every duplicate of a descriptor, so the file is opened anew. */
ebb_status extent_file_open(const struct file *file, struct file *direct, ebb_error *error)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->descriptor);
    int descriptor = open(link, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (descriptor >= 0 && reads_directly(descriptor))
        return file_adopt(direct, descriptor, strdup(file->name), error);
    if (descriptor >= 0)
        close(descriptor);
    return file_share(file, direct, error);
}

static bool reads_gaps(const struct pager_extent *extent)
{
    return extent->stride_bytes - extent->run_bytes <= SHORT_GAP_BYTES;
}

uint64_t extent_read_bytes(const struct pager_extent *extent)
{
    if (extent->runs <= 1)
        return extent_bytes(extent);
    return reads_gaps(extent) ? (extent->runs - 1) * extent->stride_bytes + extent->run_bytes
                              : extent->runs * (extent->run_bytes + pager_alignment());
}

uint64_t extent_buffer_bytes(uint64_t largest_read_bytes)
{
    uint64_t bytes = round_up(largest_read_bytes, pager_alignment()) + pager_alignment();
    return largest_read_bytes ? BOUNCE_BUFFERS * MIN(bytes, BOUNCE_BYTES) : 0;
}

uint64_t extent_offset_of(const struct pager_extent *extent, uint64_t byte)
{
    return extent->offset + byte / extent->run_bytes * extent->stride_bytes +
           byte % extent->run_bytes;
}

uint64_t extent_chunk_bytes(const struct pager_extent *extent, uint64_t first_byte)
{
    uint64_t bytes = BOUNCE_BYTES;
    if (extent->file) {
        uint64_t start = extent_offset_of(extent, first_byte);
        uint64_t reach = start - start % pager_alignment() + BOUNCE_BYTES - extent->offset;
        bytes = reach / extent->stride_bytes * extent->run_bytes +
                MIN(reach % extent->stride_bytes, extent->run_bytes) - first_byte;
        if (!reads_gaps(extent))
            bytes = MIN(bytes, extent->run_bytes - first_byte % extent->run_bytes);
    }
    bytes = MIN(bytes, extent_bytes(extent) - first_byte);
    return bytes - bytes % extent->unit_bytes;
}

uint64_t extent_place_chunk(const struct pager_extent *extent, uint64_t first_byte, uint64_t bytes,
                            const char *buffer, char *memory)
{
    uint64_t hash = 0, start = extent_offset_of(extent, first_byte);
    start -= start % pager_alignment();
    for (uint64_t next = first_byte, end = first_byte + bytes, length; next < end; next += length) {
        length = MIN(end - next, extent->run_bytes - next % extent->run_bytes);
        if (!extent->file) {
            extent->place(extent, next, length, NULL, memory);
            continue;
        }
        const char *source = buffer + (extent_offset_of(extent, next) - start);
        hash += XXH3_64bits_withSeed(source, length, next);
        if (extent->place)
            extent->place(extent, next, length, source, memory);
        else
            memcpy(memory + next, source, length);
    }
    return hash;
}
