/* A read-only part of a file that the user already has, at any alignment. */
#ifndef IO_PAGER_EXTENT_H
#define IO_PAGER_EXTENT_H

#include "base/files.h"

struct pager_extent;

/*
 * Puts bytes [first_byte, first_byte + bytes) of the runs, which are whole units of one run, in
 * their places in `memory`. It runs on the I/O thread. `source` has any alignment, and is NULL if
 * the extent has no file.
 */
typedef void (*extent_placer)(const struct pager_extent *extent, uint64_t first_byte,
                              uint64_t bytes, const char *source, char *memory);

/* `runs` ranges of `run_bytes` each, which start `stride_bytes` apart. All zeros is no extent. */
struct pager_extent {
    const struct file *file; /* from extent_file_open(); NULL if `place` computes the contents */
    uint64_t offset, run_bytes, stride_bytes, runs;
    uint32_t unit_bytes;
    extent_placer place; /* NULL copies the runs, one after another */
    const void *context; /* with `number`, for `place`; it outlives the transfer */
    uint32_t number;
};

static inline uint64_t extent_bytes(const struct pager_extent *extent)
{
    return extent->runs * extent->run_bytes;
}

/*
 * A second handle on an open file, which bypasses the page cache where the filesystem allows that.
 * It stays on the same file if that is renamed or replaced.
 */
ebb_status extent_file_open(const struct file *file, struct file *direct, ebb_error *error);

/* About how much of a file is read to get it: short gaps between the runs are read too. */
uint64_t extent_read_bytes(const struct pager_extent *extent);

/* The memory that a pager takes for reading extents of at most that many bytes read. */
uint64_t extent_buffer_bytes(uint64_t largest_read_bytes);

/* ---- For the pager ---- */

/* Where a byte of the runs lies in the file. */
uint64_t extent_offset_of(const struct pager_extent *extent, uint64_t byte);

/* How many bytes of the runs, from `first_byte` on, one aligned read into a buffer brings. */
uint64_t extent_chunk_bytes(const struct pager_extent *extent, uint64_t first_byte);

/* Moves such a chunk from the buffer that it was read into, and returns its hash. */
uint64_t extent_place_chunk(const struct pager_extent *extent, uint64_t first_byte, uint64_t bytes,
                            const char *buffer, char *memory);

#endif
