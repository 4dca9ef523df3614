#include "data/text/documents.h"

#include "base/sizes.h"
#include "data/chat/rows.h"
#include "data/split.h"
#include "data/text/json_mend.h"
#include "data/text/json_walk.h"

#include <string.h>

#define MAX_LINE_BYTES (64 * MIB)
#define MAX_LISTED_KEYS 12

/* A line is in the reader's window, in jansson's buffer and in the value; the first two double. */
#define COPIES_OF_A_LINE 5
/* What jansson takes for each member or element, at most. */
#define VALUE_BYTES 256

static ebb_status place(ebb_status status, const struct text_reader *reader,
                        unsigned long long line, ebb_error *error)
{
    if (status != EBB_OK)
        error_prefix(error, "%s, line %llu", reader->file.name,
                     line ? line : text_reader_line_number(reader));
    return status;
}

static ebb_status tokenize_text(struct text_reader *reader, struct tokenizer *tokenizer,
                                ebb_error *error)
{
    struct text piece;
    TRY(text_reader_peek(reader, 1, &piece, error));
    if (!piece.length)
        return EBB_OK;
    TRY(tokenizer_begin(tokenizer, error));
    while (piece.length) {
        const char *zero = memchr(piece.bytes, 0, piece.length);
        if (zero) {
            text_reader_take(reader, (size_t)(zero - piece.bytes));
            return place(fail(error, EBB_INVALID, "it holds a zero byte. Save it as UTF-8 text"),
                         reader, 0, error);
        }
        TRY(place(tokenizer_feed(tokenizer, piece, error), reader, 0, error));
        text_reader_take(reader, piece.length);
        TRY(text_reader_peek(reader, 1, &piece, error));
    }
    return place(tokenizer_end(tokenizer, error), reader, 0, error);
}

static bool holds_a_chat(const json_t *record)
{
    return json_is_array(json_object_get(record, "messages")) ||
           json_is_array(json_object_get(record, "conversations"));
}

static ebb_status fail_no_text(json_t *record, struct text key, ebb_error *error)
{
    if (holds_a_chat(record))
        return fail(error, EBB_INVALID,
                    "it has a list of chat messages, and no string named '%.*s'. Chats are read "
                    "without --text-key, from a file or a folder that has only chats",
                    (int)key.length, key.bytes);
    error_set(error, EBB_INVALID,
              "it has no string named '%.*s'. Its strings are:", (int)key.length, key.bytes);
    const char *name;
    const json_t *value;
    size_t listed = 0;
    json_object_foreach (record, name, value)
        if (json_is_string(value) && listed < MAX_LISTED_KEYS)
            error_append(error, "%s %.40s", listed++ ? "," : "", name);
    error_append(error, "%s. Choose with --text-key", listed ? "" : " none");
    if (chat_keys_evidence(record) == CHATS_LIKELY)
        error_append(error, " to learn them as plain text. To learn them as chats, give a file "
                            "or a folder that has only chats");
    return EBB_INVALID;
}

/* The member that the first of the keys names. */
static const json_t *first_member(const json_t *record, const char *keys)
{
    return json_object_getn(record, keys, strcspn(keys, ","));
}

/* By its text alone, so that copies with other ids or dates are on one side. */
static bool is_in_part(const json_t *record, const char *keys, struct record_choice *choice)
{
    uint64_t key = 0;
    for (const char *end = keys; *end; keys = end + 1) {
        end = strchrnul(keys, ',');
        struct text text = json_text_of(first_member(record, keys));
        if (!text.bytes && !json_is_null(first_member(record, keys)))
            return true; /* to be refused */
        key = text.length ? fingerprint(text.bytes, text.length, key) : key;
    }
    choice->highest = MAX(choice->highest, split_place(key));
    return split_place(key) >= choice->from && split_place(key) < choice->to;
}

/* The texts of several keys are joined by line ends. */
static ebb_status tokenize_record(json_t *record, const char *keys, struct tokenizer *tokenizer,
                                  ebb_error *error)
{
    if (!json_is_object(record))
        return fail(error, EBB_INVALID, "it is not a JSON object. JSON Lines has one a line");
    bool has_begun = false;
    for (const char *end = keys; *end; keys = end + 1) {
        end = strchrnul(keys, ',');
        char key[256];
        snprintf(key, sizeof key, "%.*s", (int)(end - keys), keys);
        const json_t *value = json_object_get(record, key);
        struct text text = json_text_of(value);
        if (!text.bytes && !json_is_null(value))
            return fail_no_text(record, (struct text){key, strlen(key)}, error);
        if (!text.length)
            continue;
        TRY(has_begun ? tokenizer_feed(tokenizer, (struct text){"\n", 1}, error)
                      : tokenizer_begin(tokenizer, error));
        TRY(tokenizer_feed(tokenizer, text, error));
        has_begun = true;
    }
    return has_begun ? tokenizer_end(tokenizer, error) : EBB_OK;
}

static uint64_t bytes_to_parse(struct text line)
{
    uint64_t values = 0;
    bool is_in_string = false;
    for (size_t i = 0; i < line.length; i += 1 + (line.bytes[i] == '\\')) {
        is_in_string ^= line.bytes[i] == '"';
        values += !is_in_string && strchr(",[{", line.bytes[i]);
    }
    return COPIES_OF_A_LINE * line.length + VALUE_BYTES * values;
}

static ebb_status visit_line(struct text line, unsigned long long number,
                             struct tokenizer *tokenizer, record_visitor *visit, void *context,
                             ebb_error *error)
{
    TRY(tokenizer_lend(tokenizer, bytes_to_parse(line), "so long a line", error));
    json_error_t outcome;
    json_mend((char *)line.bytes, line.length); /* in the reader's window, which has passed it */
    json_t *record = json_loadb(line.bytes, line.length, JSON_ALLOW_NUL, &outcome);
    if (!record)
        return fail(error, EBB_INVALID, "%s. JSON Lines has one whole object a line", outcome.text);
    ebb_status status = visit(context, record, number, error);
    json_decref(record);
    return status;
}

/* Grows the window to hold a line. One that the budget cannot parse is only measured, and refused.
 */
static ebb_status make_room_for_line(struct text_reader *reader, struct tokenizer *tokenizer,
                                     ebb_error *error)
{
    size_t dropped = 0, length = 0;
    for (bool is_whole = false; !is_whole && dropped + length <= MAX_LINE_BYTES;) {
        if (tokenizer_lend(tokenizer, COPIES_OF_A_LINE * (dropped + length), "", NULL) != EBB_OK) {
            text_reader_take(reader, length);
            dropped += length;
            length = 0;
        }
        struct text text;
        TRY(text_reader_peek(reader, length + 1, &text, error));
        const char *end = memchr(text.bytes + length, '\n', text.length - length);
        is_whole = end || text.length == length;
        length = end ? (size_t)(end - text.bytes) : text.length;
    }
    return place(
        tokenizer_lend(tokenizer, COPIES_OF_A_LINE * (dropped + length), "so long a line", error),
        reader, 0, error);
}

ebb_status documents_visit_records(struct text_reader *reader, struct tokenizer *tokenizer,
                                   record_visitor *visit, void *context, ebb_error *error)
{
    for (unsigned long long number = 1;; number++) {
        struct text line;
        TRY(make_room_for_line(reader, tokenizer, error));
        TRY(text_reader_line(reader, MAX_LINE_BYTES, &line, error));
        if (!line.length)
            return EBB_OK;
        line = text_without_bom(line);
        if (text_trimmed_left(line).length)
            TRY(place(visit_line(line, number, tokenizer, visit, context, error), reader, number,
                      error));
    }
}

struct chooser {
    struct record_choice *choice;
    struct tokenizer *tokenizer;
};

static ebb_status tokenize_if_chosen(void *context, json_t *record, unsigned long long line,
                                     ebb_error *error)
{
    (void)line;
    const struct chooser *chooser = context;
    const char *keys = chooser->choice->keys ? chooser->choice->keys : "text";
    return is_in_part(record, keys, chooser->choice)
               ? tokenize_record(record, keys, chooser->tokenizer, error)
               : EBB_OK;
}

ebb_status documents_tokenize(const char *path, struct record_choice *choice,
                              struct tokenizer *tokenizer, ebb_error *error)
{
    struct text_reader reader;
    ebb_status status = text_reader_open(&reader, path, error);
    if (status == EBB_OK)
        status = path_has_suffix(path, RECORD_SUFFIXES)
                     ? documents_visit_records(&reader, tokenizer, tokenize_if_chosen,
                                               &(struct chooser){choice, tokenizer}, error)
                     : tokenize_text(&reader, tokenizer, error);
    text_reader_close(&reader);
    return status;
}
