#include "runtime/engine/board/arena.h"

#include "base/sizes.h"

#include <errno.h>
#include <sys/mman.h>

ebb_status arena_map(struct arena *arena, uint64_t bytes, const struct topology *topology,
                     ebb_error *error)
{
    bytes = MAX(bytes, 1);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return fail_errno(error, EBB_NO_MEMORY, errno, "cannot map %s; try a smaller --budget",
                          format_bytes(bytes).text);
    /* A fork while direct I/O is in flight would corrupt the tiles. */
    madvise(memory, bytes, MADV_DONTFORK);
    /* A huge page never reaches outside the mapping, so it cannot cost more than was charged. */
    madvise(memory, bytes, MADV_HUGEPAGE);
    topology_place_memory(topology, memory, bytes);
    *arena = (struct arena){memory, bytes};
    return EBB_OK;
}

void arena_unmap(struct arena *arena)
{
    if (arena->has_strays && *arena->has_strays)
        madvise(arena->memory, arena->bytes, MADV_DONTNEED);
    else if (arena->memory)
        munmap(arena->memory, arena->bytes);
    *arena = (struct arena){0};
}
