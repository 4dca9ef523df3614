/* The user's cache folder, where profiles and plans are kept. */
#include "base/folders.h"
#include "runtime/engine/board/board.h"

#include <inttypes.h>

const char *board_cache_path(struct board *board, const char *kind, uint64_t key,
                             const char *suffix)
{
    const char *below, *base = user_cache_folder(&below);
    return base ? region_format(&board->region, "%s%s/%s-%016" PRIx64 ".%s", base, below, kind, key,
                                suffix)
                : NULL;
}
