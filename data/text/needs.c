/* What tokenizing takes: the tokenizer's tables, and the longest line and word of the text. */
#include "data/sources/needs.h"

#include "base/sizes.h"
#include "data/text/documents.h"
#include "model/formats/gguf/container.h"
#include "model/formats/tokenizer_files.h"

#include <ctype.h>
#include <errno.h>
#include <fts.h>
#include <limits.h>

#define WORKING_BYTES (2 * MIB)
#define TABLE_ENTRY_BYTES 16
#define SPELLING_BYTES 48 /* of a token and its place, in vectors that grow */

/* A word is held by several steps, normalized, and merged in a tree of 32-bit numbers. */
#define COPIES_OF_A_WORD 40
#define COPIES_OF_A_LINE 6
#define JSON_VALUE_BYTES 256

/* The tables of tokenizer.json lie at this depth: the file, its model, and their own brackets. */
#define TABLE_DEPTH 3

/* One pass over a file's bytes. Any file is counted as all three: text, JSON, and JSON Lines. */
struct scan {
    bool is_in_string, is_escaped, was_space;
    int depth;
    bool is_in_list;            /* at TABLE_DEPTH */
    uint64_t members, elements; /* there: the vocabulary and added tokens, and the merges */
    uint64_t lines;
    uint64_t line_bytes, word_bytes; /* what the current ones take */
    uint64_t most_line_bytes, most_word_bytes;
};

static void scan_json(struct scan *scan, char byte)
{
    bool was_escaped = scan->is_escaped;
    scan->is_escaped = !was_escaped && byte == '\\';
    scan->is_in_string ^= !was_escaped && byte == '"';
    if (scan->is_in_string)
        return;
    if (byte == ',' && scan->depth == TABLE_DEPTH)
        ++*(scan->is_in_list ? &scan->elements : &scan->members);
    if ((byte == '[' || byte == '{') && ++scan->depth == TABLE_DEPTH)
        scan->is_in_list = byte == '[';
    scan->depth -= (byte == ']' || byte == '}') && scan->depth > 0;
    scan->line_bytes += byte == ',' || byte == '[' || byte == '{' ? JSON_VALUE_BYTES : 0;
}

static void scan_byte(struct scan *scan, char byte)
{
    scan_json(scan, byte);
    bool is_space = isspace((unsigned char)byte);
    scan->word_bytes = (is_space == scan->was_space ? scan->word_bytes : 0) + COPIES_OF_A_WORD;
    scan->was_space = is_space;
    scan->lines += byte == '\n';
    scan->line_bytes = byte == '\n' ? 0 : scan->line_bytes + COPIES_OF_A_LINE;
    scan->most_word_bytes = MAX(scan->most_word_bytes, scan->word_bytes);
    scan->most_line_bytes = MAX(scan->most_line_bytes, scan->line_bytes);
}

static ebb_status scan_file(const char *path, uint64_t offset, uint64_t bytes, struct scan *scan,
                            ebb_error *error)
{
    struct text_reader reader;
    struct text piece = {0};
    *scan = (struct scan){0};
    ebb_status status = text_reader_open_part(&reader, path, offset, bytes, error);
    while (status == EBB_OK && (status = text_reader_peek(&reader, 1, &piece, error)) == EBB_OK &&
           piece.length) {
        for (size_t i = 0; i < piece.length; i++)
            scan_byte(scan, piece.bytes[i]);
        text_reader_take(&reader, piece.length);
    }
    text_reader_close(&reader);
    return status;
}

/* A table is a power of two and at most three quarters full. Those that it outgrew add as much. */
static uint64_t grown_table_bytes(uint64_t entries)
{
    return 2 * TABLE_ENTRY_BYTES * (2 * floor_power_of_two(entries * 4 / 3 + 16));
}

static ebb_status count_in_gguf(const char *path, struct scan *scan, ebb_error *error)
{
    struct gguf gguf;
    ebb_status status = gguf_open(path, &gguf, error);
    const struct gguf_entry *tokens = gguf_find(&gguf, "tokenizer.ggml.tokens");
    const struct gguf_entry *merges = gguf_find(&gguf, "tokenizer.ggml.merges");
    *scan = (struct scan){.members = tokens ? tokens->count : 0,
                          .elements = merges ? merges->count : 0};
    gguf_close(&gguf);
    return status;
}

ebb_status text_add_tokenizer_need(const char *path, uint64_t *bytes, ebb_error *error)
{
    struct file_part file;
    struct scan scan;
    bool is_json = tokenizer_files_find(path, TOKENIZER_JSON, &file);
    bool is_list = !is_json && tokenizer_files_find(path, TOKENIZER_WORD_LIST, &file);
    TRY(is_json || is_list ? scan_file(file.path, file.offset, file.bytes, &scan, error)
                           : count_in_gguf(path, &scan, error));
    uint64_t tokens = is_list ? scan.lines : scan.members;
    *bytes +=
        grown_table_bytes(tokens) + tokens * SPELLING_BYTES + grown_table_bytes(scan.elements);
    return EBB_OK;
}

static ebb_status add_documents(const char *path, uint64_t *bytes, ebb_error *error)
{
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return fail_errno(error, EBB_INVALID, errno, "cannot list %s", path);
    uint64_t most_bytes = 0;
    for (FTSENT *entry; (entry = fts_read(tree));) {
        struct scan scan;
        bool is_document =
            entry->fts_info == FTS_F &&
            (entry->fts_level == 0 || path_has_suffix(entry->fts_name, DOCUMENT_SUFFIXES));
        /* A file that cannot be read is for preparing to name. */
        if (!is_document || scan_file(entry->fts_path, 0, UINT64_MAX, &scan, NULL) != EBB_OK)
            continue;
        bool has_lines = path_has_suffix(entry->fts_path, ".jsonl .ndjson .json");
        most_bytes = MAX(most_bytes, scan.most_word_bytes + (has_lines ? scan.most_line_bytes : 0));
    }
    fts_close(tree);
    *bytes += most_bytes;
    return EBB_OK;
}

ebb_status text_find_needs(const struct source_request *request, struct source_needs *needs,
                           ebb_error *error)
{
    const struct ebb_data_options *options = request->options;
    if (options->sequence_length)
        needs->sample = SHAPE((int64_t)MIN(options->sequence_length, INT64_MAX));
    const char *tokenizer = source_tokenizer(request);
    if (!tokenizer || path_has_suffix(request->path, ".npy .npz"))
        return EBB_OK;
    needs->preparing_bytes = WORKING_BYTES;
    TRY(text_add_tokenizer_need(tokenizer, &needs->preparing_bytes, error));
    return options->text ? EBB_OK : add_documents(request->path, &needs->preparing_bytes, error);
}
