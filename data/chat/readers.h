/* What the readers of each kind of file share with files.c, which chooses among them. */
#ifndef DATA_CHAT_READERS_H
#define DATA_CHAT_READERS_H

#include "data/chat/rows.h"

/* A row is in the reader's window, in a parser's buffer and in its values; the first two double. */
static inline uint64_t chat_room_for(uint64_t row_bytes, uint64_t values)
{
    return 6 * row_bytes + 256 * values;
}

/* A pass over chats. Without `take`, it only raises the sizes. With it, the room is a limit. */
struct chat_pass {
    struct chat_file_sizes sizes;
    chat_row_taker *take;
    void *context;
};

/* Counts a row in the sizes, or fails if it does not fit their room. */
ebb_status chat_pass_admit(struct chat_pass *pass, uint64_t row_bytes, uint64_t values,
                           ebb_error *error);

/* Converts a record, which it releases, and hands the row on. */
ebb_status chat_pass_take(const struct chat_pass *pass, json_t *record, uint64_t line,
                          ebb_error *error);

ebb_status chat_json_read(const char *path, struct chat_pass *pass, ebb_error *error);
ebb_status chat_csv_read(const char *path, struct chat_pass *pass, ebb_error *error);

enum chat_evidence chat_json_evidence(const char *path);
enum chat_evidence chat_csv_evidence(const char *path);

#endif
