/* Tokenizes each sentence into the cache, and notes its label. */
#include "base/sizes.h"
#include "data/sentences/rows.h"
#include "data/sentences/sentences.h"
#include "data/sentences/texts.h"
#include "data/table/cells.h"
#include "data/text/documents.h"

#include <stdio.h>

#define MAX_CLASS_NAMES 4096

struct preparer {
    const struct sentence_set *set;
    struct cache_writer *writer;
    struct sentence_reader reader;
    char *keys; /* which the reader's point into */
    size_t file;
    VECTOR(char) joined;
    struct table classes; /* their places, by folded name */
    struct sentence_entry entry;
    struct sentence_summary summary;
};

static void skip_rows(void *context, uint64_t rows, unsigned long long first_line)
{
    struct preparer *preparer = context;
    struct sentence_summary *summary = &preparer->summary;
    if (rows && !summary->skipped_rows) {
        summary->first_skipped_file = preparer->file;
        summary->first_skipped_line = first_line;
    }
    summary->skipped_rows += rows;
}

/* A spreadsheet may save the class 1 as 1.0 or 1,0, and pandas a column with gaps likewise. */
static ebb_status spell_class(const char *column, const char *label, char name[MAX_KEY_BYTES + 1],
                              ebb_error *error)
{
    struct text text = text_trimmed_left(text_trimmed_right((struct text){label, strlen(label)}));
    if (text.length > MAX_KEY_BYTES)
        return fail(error, EBB_INVALID,
                    "the label is longer than %d bytes. --label names the column of classes",
                    MAX_KEY_BYTES);
    snprintf(name, MAX_KEY_BYTES + 1, "%.*s", (int)text.length, text.bytes);
    if (!*name || (*name == '#' && cell_kind(name) == CELL_MISSING) || !strcasecmp(name, "nan"))
        return fail(error, EBB_INVALID, "'%s' has no value%s%s. Correct the row", column,
                    *name ? ", but " : "", name);
    size_t digits = (*name == '-') + strspn(name + (*name == '-'), "0123456789");
    bool has_fraction = digits && (name[digits] == '.' || name[digits] == ',') && name[digits + 1];
    if (has_fraction && !name[digits + 1 + strspn(name + digits + 1, "0")])
        name[digits] = 0;
    return EBB_OK;
}

static ebb_status find_class(struct preparer *preparer, const char *label, ebb_error *error)
{
    char name[MAX_KEY_BYTES + 1];
    TRY(spell_class(preparer->set->label, label, name, error));
    uint64_t key = fingerprint_text(name_key(name).text, 0), place = preparer->classes.count;
    if (!table_get(&preparer->classes, key, &place)) {
        if (place == MAX_CLASS_NAMES)
            return fail(error, EBB_INVALID,
                        "'%s' is one label too many: a column names at most %d classes", name,
                        MAX_CLASS_NAMES);
        if (!table_put(&preparer->classes, key, place))
            return fail_memory(error);
        TRY(cache_append(preparer->writer, SENTENCE_CLASSES, name, strlen(name) + 1, error));
    }
    preparer->entry.label = (uint32_t)place;
    return EBB_OK;
}

/* The texts of several keys are joined by line ends. */
static ebb_status join(struct preparer *preparer, const struct sentence_row *row,
                       struct text *whole, ebb_error *error)
{
    *whole = (struct text){"", 0};
    for (size_t i = 0; i < preparer->reader.key_count; i++) {
        struct text text = text_trimmed_left(text_trimmed_right(row->texts[i]));
        if (!text.length || !whole->length) {
            *whole = text.length ? text : *whole;
            continue;
        }
        bool is_joined = whole->bytes == preparer->joined.items;
        if (!vector_reserve(&preparer->joined, whole->length + 1 + text.length))
            return fail_memory(error);
        char *joined = preparer->joined.items;
        if (!is_joined)
            memcpy(joined, whole->bytes, whole->length);
        joined[whole->length] = '\n';
        memcpy(joined + whole->length + 1, text.bytes, text.length);
        *whole = (struct text){joined, whole->length + 1 + text.length};
    }
    return EBB_OK;
}

static ebb_status put_id(void *context, uint32_t id, size_t first, size_t end, ebb_error *error)
{
    (void)first, (void)end;
    struct preparer *preparer = context;
    if (preparer->entry.length++ >= preparer->set->most_length)
        return EBB_OK;
    preparer->entry.key = fingerprint(&id, sizeof id, preparer->entry.key);
    return cache_append(preparer->writer, SENTENCE_IDS, &id, sizeof id, error);
}

/* A row without text teaches nothing. It still gets a prediction, to keep the others in place. */
static ebb_status take_row(void *context, const struct sentence_row *row, ebb_error *error)
{
    struct preparer *preparer = context;
    struct sentence_entry *entry = &preparer->entry;
    struct sentence_summary *summary = &preparer->summary;
    struct text text;
    TRY(join(preparer, row, &text, error));
    if (preparer->set->label && !text.length) {
        skip_rows(preparer, 1, row->line);
        return EBB_OK;
    }
    *entry = (struct sentence_entry){summary->total_length};
    if (preparer->set->label)
        TRY(find_class(preparer, row->label, error));
    else
        TRY(texts_append(preparer->writer, SENTENCE_TEXTS, text, error));
    TRY(tokenizer_encode(preparer->reader.tokenizer, text, (struct span_sink){put_id, preparer},
                         error));
    summary->count++;
    summary->longest = MAX(summary->longest, entry->length);
    summary->total_length += MIN(entry->length, preparer->set->most_length);
    return cache_append(preparer->writer, SENTENCE_ENTRIES, entry, sizeof *entry, error);
}

static ebb_status split_keys(struct preparer *preparer, ebb_error *error)
{
    struct sentence_reader *reader = &preparer->reader;
    if (!(preparer->keys = strdup(preparer->set->text_keys)))
        return fail_memory(error);
    for (char *rest = preparer->keys, *key; (key = strsep(&rest, ","));) {
        if (reader->key_count == MAX_TEXT_KEYS)
            return fail(error, EBB_INVALID, "--text-key takes at most %d names", MAX_TEXT_KEYS);
        if (reader->label && !strcmp(name_key(key).text, name_key(reader->label).text))
            return fail(error, EBB_INVALID,
                        "'%s' cannot be both the text and the label. --label names the column of "
                        "classes, and --text-key that of the text",
                        key);
        reader->keys[reader->key_count++] = key;
    }
    return EBB_OK;
}

static ebb_status take_frame(struct preparer *preparer, ebb_error *error)
{
    const struct special_tokens *specials = tokenizer_specials(preparer->reader.tokenizer);
    struct sentence_frame *frame = &preparer->summary.frame;
    if (MAX(specials->opening_count, specials->closing_count) > MAX_FRAME_IDS)
        return fail(error, EBB_INVALID, "%s puts more than %d tokens on one side of a text",
                    preparer->set->tokenizer, MAX_FRAME_IDS);
    for (; frame->opening_count < specials->opening_count; frame->opening_count++)
        frame->opening[frame->opening_count] = specials->opening_ids[frame->opening_count];
    for (; frame->closing_count < specials->closing_count; frame->closing_count++)
        frame->closing[frame->closing_count] = specials->closing_ids[frame->closing_count];
    frame->pad_id = (uint32_t)MAX(specials->pad_id, 0);
    preparer->summary.vocabulary = tokenizer_fingerprint(preparer->reader.tokenizer);
    return EBB_OK;
}

static ebb_status read_file(const char *path, const struct sentence_reader *reader,
                            ebb_error *error)
{
    if (path_has_suffix(path, RECORD_SUFFIXES))
        return sentences_read_json(path, reader, error);
    /* Spreadsheets save tab-separated text as .txt. */
    if (path_has_suffix(path, TABLE_SUFFIXES) || reader->label)
        return sentences_read_csv(path, reader, error);
    return sentences_read_lines(path, reader, error);
}

static ebb_status prepare(struct preparer *preparer, ebb_error *error)
{
    const struct sentence_set *set = preparer->set;
    const struct source_request *request = set->request;
    TRY(split_keys(preparer, error));
    TRY(tokenizer_open(set->tokenizer,
                       request->room_bytes - MIN(request->room_bytes, SENTENCE_READING_BYTES),
                       (struct id_sink){0}, &preparer->reader.tokenizer, error));
    TRY(take_frame(preparer, error));
    const char *text = request->options->text;
    if (text)
        TRY(take_row(preparer, &(struct sentence_row){{{text, strlen(text)}}, ""}, error));
    for (; preparer->file < set->files.paths.count; preparer->file++)
        TRY(read_file(set->files.paths.items[preparer->file], &preparer->reader, error));
    if (!preparer->summary.count)
        return fail(error, EBB_INVALID, "%s has no sentences", request->path);
    preparer->summary.class_count = preparer->classes.count;
    return cache_append(preparer->writer, SENTENCE_SUMMARY, &preparer->summary,
                        sizeof preparer->summary, error);
}

ebb_status sentences_prepare(void *context, struct cache_writer *writer, ebb_error *error)
{
    struct preparer preparer = {context, writer};
    preparer.reader = (struct sentence_reader){
        .label = preparer.set->label, .take = take_row, .skip = skip_rows, .context = &preparer};
    ebb_status status = prepare(&preparer, error);
    tokenizer_close(preparer.reader.tokenizer);
    table_free(&preparer.classes);
    vector_free(&preparer.joined);
    free(preparer.keys);
    return status;
}
