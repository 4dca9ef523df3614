/* Finds each row by its brackets, so that jansson never holds more than one. */
#include "data/chat/rows.h"

#include "base/sizes.h"
#include "data/text/json_mend.h"
#include "data/text/reader.h"

#define MAX_ROW_BYTES (16 * MIB)

/* A row is in the reader's window, in jansson's buffer and in its values; the first two double. */
#define COPIES_OF_A_ROW 6
#define VALUE_BYTES 256

/* Of a row that is only looked at for its keys. */
#define MAX_KEY_BYTES 32
#define MAX_KEYS 256

struct row_reader {
    struct text_reader reader;
    uint64_t line; /* of the next byte */
    bool is_in_array, follows_row;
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
    return COPIES_OF_A_ROW * scan->length + VALUE_BYTES * scan->values;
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

static ebb_status take_row(struct text text, uint64_t line, chat_row_taker *take, void *context,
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
    struct chat_row row = {json_array(), json_object(), .line = line};
    ebb_status status =
        row.messages && row.variables ? chat_row_convert(record, &row, error) : fail_memory(error);
    json_decref(record);
    if (status == EBB_OK)
        status = take(context, &row, error);
    json_decref(row.messages);
    json_decref(row.variables);
    return status;
}

/* Without `take`, it only sets the sizes. */
static ebb_status read_rows(struct row_reader *rows, struct chat_file_sizes *sizes,
                            chat_row_taker *take, void *context, ebb_error *error)
{
    for (struct row_scan scan;; rows->line += scan.lines) {
        bool has_row;
        struct text text;
        TRY(find_row(rows, &has_row, error));
        if (!has_row)
            return EBB_OK;
        TRY(scan_row(rows, take ? sizes->room_bytes : 0, &scan, &text, error));
        sizes->row_bytes = MAX(sizes->row_bytes, scan.length);
        if (!take)
            sizes->room_bytes = MAX(sizes->room_bytes, room_for(&scan));
        else if (room_for(&scan) > sizes->room_bytes)
            return fail(error, EBB_NO_PLAN, "a chat of %s does not fit the budget. Raise --budget",
                        format_bytes(scan.length).text);
        else
            TRY(take_row(text, rows->line, take, context, error));
    }
}

static ebb_status read_file(const char *path, struct chat_file_sizes *sizes, chat_row_taker *take,
                            void *context, ebb_error *error)
{
    struct row_reader rows = {.line = 1};
    ebb_status status = text_reader_open(&rows.reader, path, error);
    if (status == EBB_OK && (status = read_rows(&rows, sizes, take, context, error)) != EBB_OK &&
        !(error && !strncmp(error->message, path, strlen(path)))) /* as the reader's own do */
        error_prefix(error, "%s, line %llu", path, (unsigned long long)rows.line);
    text_reader_close(&rows.reader);
    return status;
}

ebb_status chat_file_read(const char *path, uint64_t room_bytes, chat_row_taker *take,
                          void *context, ebb_error *error)
{
    return read_file(path, &(struct chat_file_sizes){.room_bytes = room_bytes}, take, context,
                     error);
}

ebb_status chat_file_measure(const char *path, struct chat_file_sizes *sizes, ebb_error *error)
{
    *sizes = (struct chat_file_sizes){0};
    return read_file(path, sizes, NULL, NULL, error);
}

/* Adds the keys of the next row to an object. Only one of them is held at a time. */
static void list_keys(struct row_reader *rows, json_t *keys)
{
    struct row_scan scan = {0};
    char key[MAX_KEY_BYTES];
    size_t length = 0;
    for (struct text text;
         !scan.is_done && scan.length < MAX_ROW_BYTES && json_object_size(keys) < MAX_KEYS &&
         text_reader_peek(&rows->reader, 1, &text, NULL) == EBB_OK && text.length;
         text_reader_take(&rows->reader, 1)) {
        bool was_in_string = scan.is_in_string;
        scan_byte(&scan, text.bytes[0]);
        if (scan.is_in_string && !was_in_string)
            length = 0;
        else if (scan.is_in_string && length < sizeof key)
            key[length++] = text.bytes[0];
        else if (!scan.is_in_string && text.bytes[0] == ':' && scan.depth == 1)
            json_object_setn_new(keys, key, length, json_true());
    }
}

enum chat_evidence chat_file_evidence(const char *path)
{
    struct row_reader rows = {0};
    json_t *keys = json_object();
    bool has_row = false;
    if (text_reader_open(&rows.reader, path, NULL) == EBB_OK &&
        find_row(&rows, &has_row, NULL) == EBB_OK && has_row)
        list_keys(&rows, keys);
    text_reader_close(&rows.reader);
    enum chat_evidence evidence = chat_keys_evidence(keys);
    if (rows.is_in_array && has_row && !json_object_size(keys))
        evidence = CHATS_LIKELY; /* an array of lists of messages */
    json_decref(keys);
    return evidence;
}
