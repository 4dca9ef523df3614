/* Chats in JSON. Finds each row by its brackets, so that jansson never holds more than one. */
#include "data/chat/readers.h"

#include "base/sizes.h"
#include "data/text/json_mend.h"
#include "data/text/reader.h"

#define MAX_ROW_BYTES (16 * MIB)

/* Of a row that is only looked at for its keys. */
#define MAX_KEY_BYTES 32
#define MAX_KEYS 256

struct row_reader {
    struct text_reader reader;
    uint64_t line; /* of the next byte */
    bool is_in_array, follows_row;
    bool is_wrapped; /* the array is a member of an object */
};

/* A pass over the bytes of one row. */
struct row_scan {
    uint64_t length, values, lines;
    int depth;
    bool is_in_string, is_escaped, is_done;
    char previous, previous_sign; /* the latter is not a space */
};

static uint64_t room_for(const struct row_scan *scan)
{
    return chat_room_for(scan->length, scan->values);
}

/* A row that is broken ends where the next one plainly starts, and jansson says what is wrong. */
static void scan_byte(struct row_scan *scan, char byte)
{
    bool was_escaped = scan->is_escaped;
    if (byte == '{' && scan->previous == '\n' && !strchr("[:", scan->previous_sign) &&
        (scan->previous_sign != ',' || scan->depth == 1)) {
        scan->is_done = true;
        return;
    }
    scan->length++;
    scan->lines += byte == '\n';
    scan->is_escaped = scan->is_in_string && !was_escaped && byte == '\\';
    scan->is_in_string ^= !was_escaped && byte == '"';
    scan->previous = byte;
    if (scan->is_in_string) {
        scan->is_done = byte == '\n';
    } else if (byte != ' ' && byte != '\t' && byte != '\n') {
        scan->previous_sign = byte;
        scan->values += byte == ',' || byte == '[' || byte == '{';
        scan->depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
        scan->is_done = scan->depth <= 0;
    }
}

/* Passes over the rest of the object around the rows, from the end of their array. */
static ebb_status leave_wrapper(struct row_reader *rows, ebb_error *error)
{
    rows->is_wrapped = rows->is_in_array = false;
    for (struct row_scan scan = {.depth = 2}; scan.depth > 0; text_reader_take(&rows->reader, 1)) {
        struct text text;
        TRY(text_reader_peek(&rows->reader, 1, &text, error));
        if (!text.length)
            return fail(error, EBB_INVALID, "the object has no end. The file may be cut short");
        scan_byte(&scan, text.bytes[0]);
        rows->line += text.bytes[0] == '\n';
    }
    return EBB_OK;
}

/* Passes over what lies between rows. `*has_row` is false at the end of the file. */
static ebb_status find_row(struct row_reader *rows, bool *has_row, ebb_error *error)
{
    for (struct text text;; text_reader_take(&rows->reader, 1)) {
        TRY(text_reader_peek(&rows->reader, 4, &text, error));
        text_reader_take(&rows->reader, text.length - text_without_bom(text).length);
        text = text_without_bom(text);
        *has_row = text.length;
        if (!text.length)
            return rows->is_in_array ? fail(error, EBB_INVALID,
                                            "the array has no end. The file "
                                            "may be cut short")
                                     : EBB_OK;
        char byte = text.bytes[0];
        if (byte == ']' && rows->is_wrapped) {
            TRY(leave_wrapper(rows, error));
            return find_row(rows, has_row, error);
        }
        if (byte == '{' || (byte == '[' && rows->is_in_array)) {
            rows->follows_row = true;
            return EBB_OK;
        }
        if (byte == (rows->is_in_array ? ']' : '[')) {
            rows->is_in_array = !rows->is_in_array;
            rows->follows_row = false;
        } else if (byte == ',' && rows->follows_row) {
            rows->follows_row = false;
        } else if (byte != ' ' && byte != '\t' && byte != '\n') {
            return fail(error, EBB_INVALID,
                        "it is not a JSON object. Chats come one a line, or in one array");
        }
        rows->line += byte == '\n';
    }
}

/* Leaves the row in the window if it fits the room. One that does not is only measured. */
static ebb_status scan_row(struct row_reader *rows, uint64_t room_bytes, struct row_scan *scan,
                           struct text *row, ebb_error *error)
{
    *scan = (struct row_scan){0};
    for (size_t held = 0; !scan->is_done;) {
        if (room_for(scan) > room_bytes) {
            text_reader_take(&rows->reader, held);
            held = 0;
        }
        TRY(text_reader_peek(&rows->reader, held + 1, row, error));
        uint64_t dropped = scan->length - held;
        scan->is_done = row->length == held;
        for (; held < row->length && !scan->is_done; held = scan->length - dropped)
            scan_byte(scan, row->bytes[held]);
        row->length = held;
        if (scan->length > MAX_ROW_BYTES)
            return fail(error, EBB_INVALID, "the chat is longer than %s",
                        format_bytes(MAX_ROW_BYTES).text);
    }
    text_reader_take(&rows->reader, row->length);
    return EBB_OK;
}

static ebb_status take_row(const struct chat_pass *pass, struct text text, uint64_t line,
                           ebb_error *error)
{
    json_error_t outcome;
    json_t *record = json_loadb(text.bytes, text.length, JSON_ALLOW_NUL, &outcome);
    if (!record) {
        json_mend((char *)text.bytes, text.length); /* in the window, which has passed it */
        record = json_loadb(text.bytes, text.length, JSON_ALLOW_NUL, &outcome);
    }
    if (!record && (json_error_code(&outcome) == json_error_out_of_memory || !*outcome.text))
        return fail_memory(error);
    if (!record)
        return fail(error, EBB_INVALID, "it is not valid JSON: %s", outcome.text);
    return chat_pass_take(pass, record, line, error);
}

static ebb_status read_rows(struct row_reader *rows, struct chat_pass *pass, ebb_error *error)
{
    for (struct row_scan scan;; rows->line += scan.lines) {
        bool has_row;
        struct text text;
        TRY(find_row(rows, &has_row, error));
        if (!has_row)
            return EBB_OK;
        TRY(scan_row(rows, pass->take ? pass->sizes.room_bytes : 0, &scan, &text, error));
        TRY(chat_pass_admit(pass, scan.length, scan.values, error));
        if (pass->take)
            TRY(take_row(pass, text, rows->line, error));
    }
}

/* ---- Opening ---- */

static bool is_wrapper_key(const char *key, size_t length)
{
    static const char *const names[] = {"data", "rows", "records", "examples", "items", "chats"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (length == strlen(names[i]) && !memcmp(key, names[i], length))
            return true;
    return false;
}

/*
 * Adds the keys of the next row to an object, and holds only one of them at a time. Returns whether
 * the row has an array under a wrapper's key. With no object, it stops inside that array.
 */
static bool list_keys(struct row_reader *rows, json_t *keys)
{
    struct row_scan scan = {0};
    char key[MAX_KEY_BYTES];
    size_t length = 0;
    bool wraps = false;
    for (struct text text; !scan.is_done && scan.length < MAX_ROW_BYTES &&
                           json_object_size(keys) < MAX_KEYS && (keys || !wraps) &&
                           text_reader_peek(&rows->reader, 1, &text, NULL) == EBB_OK && text.length;
         text_reader_take(&rows->reader, 1)) {
        bool was_in_string = scan.is_in_string, is_value = scan.previous_sign == ':';
        scan_byte(&scan, text.bytes[0]);
        if (scan.is_in_string && !was_in_string)
            length = 0;
        else if (scan.is_in_string && length < sizeof key)
            key[length++] = text.bytes[0];
        else if (!scan.is_in_string && text.bytes[0] == ':' && scan.depth == 1 && keys)
            json_object_setn_new(keys, key, length, json_true());
        else if (!scan.is_in_string && text.bytes[0] == '[' && scan.depth == 2)
            wraps |= is_value && is_wrapper_key(key, length);
    }
    rows->line += scan.lines;
    return wraps;
}

/* Reads the first row. Sets whether that is no chat, but holds the array of the rows. */
static enum chat_evidence first_row_evidence(struct row_reader *rows, bool *is_wrapper)
{
    json_t *keys = json_object();
    bool has_row = false;
    *is_wrapper = find_row(rows, &has_row, NULL) == EBB_OK && has_row && list_keys(rows, keys) &&
                  !rows->is_in_array && !chat_keys_are_whole(keys) &&
                  !json_object_get(keys, "text");
    enum chat_evidence evidence = chat_keys_evidence(keys);
    if (rows->is_in_array && has_row && !json_object_size(keys))
        evidence = CHATS_LIKELY; /* an array of lists of messages */
    json_decref(keys);
    return evidence;
}

/* Leaves the reader before the first row. The caller closes it whatever happens. */
static ebb_status open_rows(const char *path, struct row_reader *rows, ebb_error *error)
{
    bool is_wrapper, has_row;
    TRY(text_reader_open(&rows->reader, path, error));
    first_row_evidence(rows, &is_wrapper);
    text_reader_close(&rows->reader);
    *rows = (struct row_reader){.line = 1};
    TRY(text_reader_open(&rows->reader, path, error));
    if (is_wrapper) {
        TRY(find_row(rows, &has_row, error));
        rows->is_wrapped = rows->is_in_array = list_keys(rows, NULL);
        rows->follows_row = false;
    }
    return EBB_OK;
}

ebb_status chat_json_read(const char *path, struct chat_pass *pass, ebb_error *error)
{
    struct row_reader rows = {0};
    ebb_status status = open_rows(path, &rows, error);
    if (status == EBB_OK && (status = read_rows(&rows, pass, error)) != EBB_OK &&
        !(error && !strncmp(error->message, path, strlen(path)))) /* as the reader's own do */
        error_prefix(error, "%s, line %llu", path, (unsigned long long)rows.line);
    text_reader_close(&rows.reader);
    return status;
}

enum chat_evidence chat_json_evidence(const char *path)
{
    struct row_reader rows = {0};
    enum chat_evidence evidence = open_rows(path, &rows, NULL) == EBB_OK
                                      ? first_row_evidence(&rows, &(bool){false})
                                      : CHATS_UNLIKELY;
    text_reader_close(&rows.reader);
    return evidence;
}
