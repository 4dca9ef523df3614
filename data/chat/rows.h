/* Reads a file of chats one row at a time, and gives every format as a list of messages. */
#ifndef DATA_CHAT_ROWS_H
#define DATA_CHAT_ROWS_H

#include "base/status.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define CHAT_MAX_MESSAGES 1000

struct chat_row {
    /*
     * Each has a "role" of system, user, assistant or tool, and a string as its "content". An
     * answer that is not to be learned has a "weight" of 0.
     */
    json_t *messages;
    json_t *variables; /* for the template, such as "tools" */
    bool is_pair;      /* it was a prompt and a completion, which need no template */
    uint64_t line;     /* where it starts */
};

typedef ebb_status chat_row_taker(void *context, const struct chat_row *row, ebb_error *error);

/*
 * The file is JSON Lines or a JSON array. A row may lack an answer. A failure names its line, and
 * is EBB_NO_PLAN if a row would take more than `room_bytes`.
 */
ebb_status chat_file_read(const char *path, uint64_t room_bytes, chat_row_taker *take,
                          void *context, ebb_error *error);

struct chat_file_sizes {
    uint64_t row_bytes;  /* of the longest row */
    uint64_t room_bytes; /* that reading takes */
};

/* Nothing is parsed or held. */
ebb_status chat_file_measure(const char *path, struct chat_file_sizes *sizes, ebb_error *error);

enum chat_evidence {
    CHATS_UNLIKELY,
    CHATS_BESIDE_TEXT, /* the row has a "text" too */
    CHATS_LIKELY,
};

/* Goes by the keys of the first row. */
enum chat_evidence chat_file_evidence(const char *path);

/* ---- formats.c ---- */

/* `keys` is an object with a row's keys. */
enum chat_evidence chat_keys_evidence(const json_t *keys);

/* Fills `messages` and `variables`, which start empty. It may change `record`. */
ebb_status chat_row_convert(json_t *record, struct chat_row *row, ebb_error *error);

bool chat_message_is_answer(const json_t *message);

/*
 * A hash of the roles and contents, which chooses a chat's side of a split. Many templates trim a
 * content, so the white space around one does not count.
 */
uint64_t chat_row_key(const struct chat_row *row);

#endif
