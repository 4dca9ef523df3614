/*
 * Reads tokenizer.json in two passes: the vocabulary, added tokens and settings; then the merges,
 * which need the vocabulary and may stand before it.
 */
#include "data/text/load.h"
#include "data/text/settings.h"
#include "data/text/vocabulary.h"

#include <string.h>

#define MAX_SETTINGS 64

struct loader {
    struct tokenizer *tokenizer;
    struct text_reader reader;
    bool is_second_pass;
    json_t *file, *model; /* their small members */
    normalized_list normalized;
    uint32_t merge_count;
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

static ebb_status read_token(struct loader *loader, const json_t *key, const json_t *value,
                             ebb_error *error)
{
    uint32_t id;
    TRY(token_id_of(value, &id, error));
    return vocabulary_add(loader->tokenizer, json_text_of(key), id, 0, error);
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
    struct tokenizer *tokenizer = loader->tokenizer;
    bool is_special = json_is_true(json_object_get(value, "special"));
    TRY(vocabulary_name(tokenizer, token, id, is_special ? TOKEN_SPECIAL : TOKEN_LITERAL, error));
    if (!json_is_true(json_object_get(value, "normalized")))
        return vocabulary_add_whole(tokenizer, &tokenizer->raw_tokens, token, entry, error);
    return vector_push(&loader->normalized, entry) ? EBB_OK : fail_memory(error);
}

/* A merge is "left right", or ["left", "right"]. */
static ebb_status read_merge(struct loader *loader, const json_t *key, const json_t *value,
                             ebb_error *error)
{
    (void)key;
    struct text left = json_text_of(json_array_get(value, 0));
    struct text right = json_text_of(json_array_get(value, 1));
    if (json_is_string(value))
        merge_split(json_text_of(value), &left, &right);
    return vocabulary_add_merge(loader->tokenizer, left, right, loader->merge_count++, error);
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
    if (is_key(key, "vocab")) {
        char sign;
        TRY(json_walk_peek(&loader->reader, &sign, error));
        return sign == '[' ? fail(error, EBB_INVALID, "its model is Unigram")
                           : json_walk(&loader->reader, '{', visit_token, loader, error);
    }
    TRY(keep_setting(loader, loader->model, key, error));
    const char *type = json_string_value(json_object_get(loader->model, "type"));
    if (type && strcmp(type, "BPE") != 0 && strcmp(type, "WordPiece") != 0)
        return fail(error, EBB_INVALID, "its model is %.40s", type);
    return EBB_OK;
}

/* This normalizer is a table too long to read as a value, and it stands before the model's type. */
static ebb_status refuse_precompiled(struct loader *loader, ebb_error *error)
{
    struct text ahead;
    TRY(text_reader_peek(&loader->reader, KIB, &ahead, error));
    if (!memmem(ahead.bytes, MIN(ahead.length, KIB), "\"Precompiled\"", strlen("\"Precompiled\"")))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "its normalizer 'Precompiled', as Unigram tokenizers have, is not supported");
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
    if (is_key(key, "normalizer"))
        TRY(refuse_precompiled(loader, error));
    return keep_setting(loader, loader->file, key, error);
}

static ebb_status read_pass(struct loader *loader, const struct file_part *file, ebb_error *error)
{
    text_reader_close(&loader->reader);
    TRY(text_reader_open_part(&loader->reader, file->path, file->offset, file->bytes, error));
    if (file->bytes > TOKENIZER_MAX_FILE_BYTES)
        return fail(error, EBB_INVALID, "it is larger than %s",
                    format_bytes(TOKENIZER_MAX_FILE_BYTES).text);
    return json_walk(&loader->reader, '{', visit_file_member, loader, error);
}

static ebb_status load(struct loader *loader, const struct file_part *file, ebb_error *error)
{
    if (!loader->file || !loader->model)
        return fail_memory(error);
    TRY(read_pass(loader, file, error));
    if (!loader->tokenizer->vocabulary.ids.count)
        return fail(error, EBB_INVALID, "it has no model with a vocabulary");
    TRY(tokenizer_apply_settings(loader->tokenizer, loader->file, loader->model,
                                 &loader->normalized, error));
    loader->is_second_pass = true;
    return loader->tokenizer->kind == WORD_PIECE ? EBB_OK : read_pass(loader, file, error);
}

ebb_status tokenizer_load_json(struct tokenizer *tokenizer, const struct file_part *file,
                               ebb_error *error)
{
    struct loader loader = {tokenizer, .file = json_object(), .model = json_object()};
    ebb_status status = load(&loader, file, error);
    vector_free(&loader.normalized);
    text_reader_close(&loader.reader);
    json_decref(loader.file);
    json_decref(loader.model);
    return status;
}
