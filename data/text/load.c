/*
 * Reads tokenizer.json in two passes: the vocabulary, added tokens and settings; then the merges,
 * which need the vocabulary and may stand before it. Tokens are kept as fingerprints, not as text.
 */
#include "data/text/settings.h"

#include <string.h>

#define MAX_FILE_BYTES (256 * MIB)
#define MAX_SETTINGS 64

struct loader {
    struct tokenizer *tokenizer;
    struct text_reader reader;
    bool is_second_pass;
    json_t *file, *model; /* their small members */
    uint64_t merge_count;
};

typedef ebb_status entry_reader(struct loader *loader, const json_t *key, const json_t *value,
                                ebb_error *error);

static bool is_key(const json_t *key, const char *name)
{
    return !strcmp(json_string_value(key), name);
}

static ebb_status read_entry(struct loader *loader, const json_t *key, entry_reader *read,
                             ebb_error *error)
{
    json_t *value;
    TRY(json_walk_value(&loader->reader, &value, error));
    ebb_status status = read(loader, key, value, error);
    json_decref(value);
    return status;
}

/* A table that grows is there twice for a moment. */
static ebb_status check_growth(const struct loader *loader, const struct table *table,
                               ebb_error *error)
{
    bool grows = 4 * (table->count + 1) > 3 * table->capacity;
    return grows ? tokenizer_check_room(loader->tokenizer, 2 * table_bytes(table), "the tokenizer",
                                        error)
                 : EBB_OK;
}

static ebb_status read_token(struct loader *loader, const json_t *key, const json_t *value,
                             ebb_error *error)
{
    struct text token = json_text_of(key);
    struct table *vocabulary = &loader->tokenizer->vocabulary;
    uint32_t id;
    TRY(token_id_of(value, &id, error));
    if (token.length > MAX_TOKEN_BYTES)
        return fail(error, EBB_INVALID, "token %u is longer than %d bytes", id, MAX_TOKEN_BYTES);
    TRY(check_growth(loader, vocabulary, error));
    return table_put(vocabulary, fingerprint(token.bytes, token.length, 0), id)
               ? EBB_OK
               : fail_memory(error);
}

static ebb_status read_added_token(struct loader *loader, const json_t *key, const json_t *value,
                                   ebb_error *error)
{
    (void)key;
    struct text token = json_text_of(json_object_get(value, "content"));
    uint32_t id;
    TRY(token_id_of(json_object_get(value, "id"), &id, error));
    if (!token.length || token.length > MAX_TOKEN_BYTES)
        return fail(error, EBB_INVALID, "added token %u is empty, or longer than %d bytes", id,
                    MAX_TOKEN_BYTES);
    if (json_is_true(json_object_get(value, "single_word")))
        return fail(error, EBB_INVALID, "added token %u is single_word, which is not supported",
                    id);
    uint64_t entry = id | (json_is_true(json_object_get(value, "lstrip")) ? STRIPS_LEFT : 0) |
                     (json_is_true(json_object_get(value, "rstrip")) ? STRIPS_RIGHT : 0);
    struct added_tokens *added = json_is_true(json_object_get(value, "normalized"))
                                     ? &loader->tokenizer->normalized_tokens
                                     : &loader->tokenizer->raw_tokens;
    TRY(check_growth(loader, &added->tokens, error));
    return added_tokens_put(added, token, entry, error);
}

/* A merge is "left right", or ["left", "right"]. False if it is neither. */
static bool split_merge(const json_t *merge, struct text *left, struct text *right)
{
    *left = json_text_of(json_array_get(merge, 0));
    *right = json_text_of(json_array_get(merge, 1));
    struct text both = json_text_of(merge);
    const char *space = both.bytes ? memchr(both.bytes, ' ', both.length) : NULL;
    if (space) {
        *left = (struct text){both.bytes, (size_t)(space - both.bytes)};
        *right = (struct text){space + 1, both.length - left->length - 1};
    }
    return left->length && right->length && left->length + right->length <= MAX_TOKEN_BYTES;
}

static ebb_status read_merge(struct loader *loader, const json_t *key, const json_t *value,
                             ebb_error *error)
{
    (void)key;
    struct tokenizer *tokenizer = loader->tokenizer;
    uint64_t rank = loader->merge_count++, ids[3];
    struct text parts[3];
    if (!split_merge(value, &parts[0], &parts[1]))
        return fail(error, EBB_INVALID, "merge %llu is not two tokens", (unsigned long long)rank);
    char joined[MAX_TOKEN_BYTES];
    memcpy(mempcpy(joined, parts[0].bytes, parts[0].length), parts[1].bytes, parts[1].length);
    parts[2] = (struct text){joined, parts[0].length + parts[1].length};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (!table_get(&tokenizer->vocabulary, fingerprint(parts[i].bytes, parts[i].length, 0),
                       &ids[i]))
            return fail(error, EBB_INVALID, "merge %llu has a token that is not in the vocabulary",
                        (unsigned long long)rank);
    TRY(check_growth(loader, &tokenizer->merges, error));
    uint64_t pair = pair_key((uint32_t)ids[0], (uint32_t)ids[1]);
    return table_put(&tokenizer->merges, pair, rank << 32 | ids[2]) ? EBB_OK : fail_memory(error);
}

static ebb_status visit_token(void *loader, const json_t *key, ebb_error *error)
{
    return read_entry(loader, key, read_token, error);
}

static ebb_status visit_added_token(void *loader, const json_t *key, ebb_error *error)
{
    return read_entry(loader, key, read_added_token, error);
}

static ebb_status visit_merge(void *loader, const json_t *key, ebb_error *error)
{
    return read_entry(loader, key, read_merge, error);
}

static ebb_status keep_setting(struct loader *loader, json_t *settings, const json_t *key,
                               ebb_error *error)
{
    if (json_object_size(settings) == MAX_SETTINGS)
        return fail(error, EBB_INVALID, "it has no model, and may be a vocab.json");
    json_t *value;
    TRY(json_walk_value(&loader->reader, &value, error));
    return json_object_set_new(settings, json_string_value(key), value) ? fail_memory(error)
                                                                        : EBB_OK;
}

static ebb_status visit_model_member(void *context, const json_t *key, ebb_error *error)
{
    struct loader *loader = context;
    if (is_key(key, "merges") && loader->is_second_pass)
        return json_walk(&loader->reader, '[', visit_merge, loader, error);
    if (is_key(key, "merges") || loader->is_second_pass)
        return json_walk_past(&loader->reader, error);
    if (is_key(key, "vocab"))
        return json_walk(&loader->reader, '{', visit_token, loader, error);
    TRY(keep_setting(loader, loader->model, key, error));
    const char *type = json_string_value(json_object_get(loader->model, "type"));
    if (type && strcmp(type, "BPE") != 0)
        return fail(error, EBB_INVALID, "its model is %.40s", type);
    return EBB_OK;
}

static ebb_status visit_file_member(void *context, const json_t *key, ebb_error *error)
{
    struct loader *loader = context;
    if (is_key(key, "model"))
        return json_walk(&loader->reader, '{', visit_model_member, loader, error);
    if (loader->is_second_pass)
        return json_walk_past(&loader->reader, error);
    if (is_key(key, "added_tokens"))
        return json_walk(&loader->reader, '[', visit_added_token, loader, error);
    return keep_setting(loader, loader->file, key, error);
}

static ebb_status read_pass(struct loader *loader, const char *path, ebb_error *error)
{
    text_reader_close(&loader->reader);
    TRY(text_reader_open(&loader->reader, path, error));
    if (loader->reader.file.bytes > MAX_FILE_BYTES)
        return fail(error, EBB_INVALID, "it is larger than %s", format_bytes(MAX_FILE_BYTES).text);
    return json_walk(&loader->reader, '{', visit_file_member, loader, error);
}

static ebb_status load(struct loader *loader, const char *path, ebb_error *error)
{
    if (!loader->file || !loader->model)
        return fail_memory(error);
    TRY(read_pass(loader, path, error));
    if (!loader->tokenizer->vocabulary.count)
        return fail(error, EBB_INVALID, "it has no model with a vocabulary");
    TRY(tokenizer_apply_settings(loader->tokenizer, loader->file, loader->model, error));
    loader->is_second_pass = true;
    return read_pass(loader, path, error);
}

ebb_status tokenizer_load(struct tokenizer *tokenizer, const char *path, ebb_error *error)
{
    struct loader loader = {tokenizer, .file = json_object(), .model = json_object()};
    ebb_status status = load(&loader, path, error);
    if (status != EBB_OK && loader.reader.file.name && error && !strstr(error->message, path))
        error_prefix(error, "%s", path);
    if (status == EBB_INVALID && loader.reader.file.name)
        error_append(error, ". --tokenizer takes the tokenizer.json of a byte-level BPE. For any "
                            "other, tokenize the text beforehand, and give --data the ready token "
                            "file: numpy.save(\"tokens.npy\", ids), with --seq-len");
    text_reader_close(&loader.reader);
    json_decref(loader.file);
    json_decref(loader.model);
    return status;
}
