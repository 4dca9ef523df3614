/* Sentences as JSON objects, one a line or in an array; and as the plain lines of a text file. */
#include "base/sizes.h"
#include "data/sentences/rows.h"
#include "data/text/documents.h"
#include "data/text/json_walk.h"

#define MAX_SENTENCE_BYTES (256 * KIB)
#define MAX_LISTED_KEYS 12

static ebb_status fail_no_member(json_t *record, const char *key, const char *kind,
                                 const char *flag, ebb_error *error)
{
    if (json_object_get(record, key))
        return fail(error, EBB_INVALID, "its '%s' is not %s", key, kind);
    error_set(error, EBB_INVALID, "it has no '%s'. Its keys are:", key);
    const char *name;
    const json_t *value;
    size_t listed = 0;
    json_object_foreach (record, name, value)
        if (listed < MAX_LISTED_KEYS)
            error_append(error, "%s %.40s", listed++ ? "," : "", name);
    error_append(error, "%s. Choose with %s", listed ? "" : " none", flag);
    return EBB_INVALID;
}

static ebb_status take_record(void *context, json_t *record, unsigned long long line,
                              ebb_error *error)
{
    const struct sentence_reader *reader = context;
    if (!json_is_object(record))
        return fail(error, EBB_INVALID, "it is not a JSON object. JSON Lines has one a line");
    struct sentence_row row = {.label = "", .line = line};
    for (size_t i = 0; i < reader->key_count; i++) {
        const json_t *value = json_object_get(record, reader->keys[i]);
        if (!json_is_string(value) && !json_is_null(value))
            return fail_no_member(record, reader->keys[i], "a string", SPELLED("--text-key"),
                                  error);
        row.texts[i] = json_text_of(value);
    }
    char number[32];
    const json_t *label = reader->label ? json_object_get(record, reader->label) : json_null();
    if (json_is_number(label))
        snprintf(number, sizeof number, "%.15g", json_number_value(label));
    row.label = json_is_string(label)    ? json_string_value(label)
                : json_is_number(label)  ? number
                : json_is_boolean(label) ? (json_is_true(label) ? "true" : "false")
                : json_is_null(label)    ? ""
                                         : NULL;
    if (!row.label)
        return fail_no_member(record, reader->label, "the name or the number of one class",
                              SPELLED("--label"), error);
    return reader->take(reader->context, &row, error);
}

struct array_walk {
    const struct sentence_reader *reader;
    struct text_reader *file;
};

/* Finding a line's number takes a scan, so only a failure gets one. */
static ebb_status visit_element(void *context, const json_t *key, ebb_error *error)
{
    (void)key;
    const struct array_walk *walk = context;
    json_t *record;
    TRY(json_walk_value(walk->file, &record, error));
    ebb_status status = take_record((void *)walk->reader, record, 0, error);
    json_decref(record);
    if (status != EBB_OK)
        error_prefix(error, "the object that ends on line %llu",
                     text_reader_line_number(walk->file));
    return status;
}

static ebb_status read_json(struct text_reader *file, const struct sentence_reader *reader,
                            ebb_error *error)
{
    struct text start;
    TRY(text_reader_peek(file, KIB, &start, error));
    start = text_trimmed_left(start);
    if (!start.length || *start.bytes != '[')
        return documents_visit_records(file, reader->tokenizer, take_record, (void *)reader, error);
    char after = 0;
    ebb_status status =
        json_walk(file, '[', visit_element, &(struct array_walk){reader, file}, error);
    if (status == EBB_OK && (status = json_walk_peek(file, &after, error)) == EBB_OK && after)
        status = fail(error, EBB_INVALID, "line %llu follows the end of its array",
                      text_reader_line_number(file));
    if (status != EBB_OK)
        error_prefix(error, "%s", file->file.name);
    return status;
}

static ebb_status read_lines(struct text_reader *file, const struct sentence_reader *reader,
                             ebb_error *error)
{
    for (struct sentence_row row = {.label = "", .line = 1};; row.line++) {
        struct text line;
        TRY(text_reader_line(file, MAX_SENTENCE_BYTES, &line, error));
        if (!line.length)
            return EBB_OK;
        row.texts[0] = text_trimmed_left(text_without_bom(line));
        ebb_status status = EBB_OK;
        if (memchr(line.bytes, 0, line.length))
            status = fail(error, EBB_INVALID, "it holds a zero byte. Save it as UTF-8 text");
        else if (row.texts[0].length)
            status = reader->take(reader->context, &row, error);
        if (status != EBB_OK) {
            error_prefix(error, "%s, line %llu", file->file.name, row.line);
            return status;
        }
    }
}

static ebb_status read_file(const char *path, const struct sentence_reader *reader,
                            ebb_status (*read)(struct text_reader *, const struct sentence_reader *,
                                               ebb_error *),
                            ebb_error *error)
{
    struct text_reader file;
    ebb_status status = text_reader_open(&file, path, error);
    if (status == EBB_OK)
        status = read(&file, reader, error);
    text_reader_close(&file);
    return status;
}

ebb_status sentences_read_json(const char *path, const struct sentence_reader *reader,
                               ebb_error *error)
{
    return read_file(path, reader, read_json, error);
}

ebb_status sentences_read_lines(const char *path, const struct sentence_reader *reader,
                                ebb_error *error)
{
    return read_file(path, reader, read_lines, error);
}
