/* The file that `plan --boards` reads. docs/guide/choosing-boards.md has the format. */
#ifndef TOOLS_BOARDS_FILE_H
#define TOOLS_BOARDS_FILE_H

#include "base/region.h"

#include <ebbtrain/boards.h>

struct boards_file {
    struct ebb_board_description boards[EBB_MAX_BOARDS];
    size_t count;
    struct region strings;
};

/* `budget_bytes` is for the boards that name none, and may be 0. Free its strings whatever happens.
 */
ebb_status boards_file_read(const char *path, uint64_t budget_bytes, struct boards_file *file,
                            ebb_error *error);

#endif
