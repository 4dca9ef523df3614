/* The user's cache folder, where profiles and plans are kept. */
#include "runtime/board/board.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const char *board_cache_path(struct board *board, const char *kind, uint64_t key,
                             const char *suffix)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool has_cache = cache && cache[0] == '/';
    if (!has_cache && !(home && home[0]))
        return NULL;
    return region_format(&board->strings, "%s%s/ebbtrain/%s-%016" PRIx64 ".%s",
                         has_cache ? cache : home, has_cache ? "" : "/.cache", kind, key, suffix);
}

void board_make_cache_folder(const char *path)
{
    char *copy = strdup(path);
    for (char *slash = copy; slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(copy, 0700);
        *slash = '/';
    }
    free(copy);
}
