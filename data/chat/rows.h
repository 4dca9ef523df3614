/* Reads chats one row at a time, and gives every format as a list of messages. */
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
 * The path is of JSON Lines, JSON or CSV, or of a folder of such files. A row may lack an answer. A
 * failure names its file and line, and is EBB_NO_PLAN if a row would take more than `room_bytes`.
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

/* Goes by the keys of the first row. A folder needs a file of chats, and no plain text beside it.
 */
enum chat_evidence chat_file_evidence(const char *path);

struct chat_files {
    uint64_t stamp;       /* as cache_stamp() adds to it */
    uint64_t passed_over; /* JSON files of a folder that hold no chats */
};

/* Adds to `files`. Refuses a folder whose files are named as parts to train on and to hold out. */
ebb_status chat_files_list(const char *path, struct chat_files *files, ebb_error *error);

/* How many messages all chats begin with, if an answer is among those, as a greeting is. Else 0. */
ebb_status chat_file_opening(const char *path, uint64_t room_bytes, size_t *messages,
                             ebb_error *error);

/* ---- formats.c ---- */

/* `keys` is an object with a row's keys. */
enum chat_evidence chat_keys_evidence(const json_t *keys);

/* Whether they name both a prompt and an answer, or a list of messages. */
bool chat_keys_are_whole(const json_t *keys);

/* Fills `messages` and `variables`, which start empty. It may change `record`. */
ebb_status chat_row_convert(json_t *record, struct chat_row *row, ebb_error *error);

bool chat_message_is_answer(const json_t *message);

/* The first answer from that message on, or the number of messages. */
size_t chat_row_next_answer(const struct chat_row *row, size_t first);

/* Adds a message's role and content to a hash. Many templates trim a content, and so does this. */
uint64_t chat_message_key(const struct chat_row *row, size_t index, uint64_t key);

/*
 * A hash of the messages up to the first answer after the `opening` ones, or of all if there is
 * none. It chooses a chat's side of a split, so that a chat goes with those that continue it.
 */
uint64_t chat_row_key(const struct chat_row *row, size_t opening);

#endif
