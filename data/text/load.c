/* Finds a tokenizer's file, and reads the small files beside it, which name its special tokens. */
#include "data/text/load.h"

#include "data/sources/cache.h"
#include "data/text/chain.h"
#include "data/text/json_walk.h"
#include "data/text/vocabulary.h"
#include "model/formats/gguf/container.h"
#include "model/model.h"

#include <stdio.h>

static const char *const config_names[] = {"special_tokens_map.json", TOKENIZER_CONFIG,
                                           "generation_config.json"};

bool tokenizer_find_file(const char *path, char file[PATH_MAX])
{
    struct file_part part;
    bool has_file = tokenizer_files_find(path, TOKENIZER_JSON, &part) ||
                    tokenizer_files_find(path, TOKENIZER_WORD_LIST, &part);
    snprintf(file, PATH_MAX, "%s", has_file ? part.path : path);
    return has_file || gguf_has_magic(path);
}

ebb_status tokenizer_stamp(const char *path, uint64_t *stamp, ebb_error *error)
{
    struct file_part part;
    tokenizer_find_file(path, part.path);
    TRY(cache_stamp(part.path, stamp, error));
    for (size_t i = 0; i < COUNT_OF(config_names); i++)
        if (tokenizer_files_find(path, config_names[i], &part))
            TRY(cache_stamp(part.path, stamp, error));
    return EBB_OK;
}

const char *tokenizer_path_of(const struct model *model)
{
    if (model->tokenizer)
        return model->tokenizer;
    return model->location && model_find(model, "input_ids") ? model->location : NULL;
}

void tokenizer_add_stop(struct tokenizer *tokenizer, uint32_t id)
{
    struct special_tokens *specials = &tokenizer->specials;
    bool is_new = id != NO_ID && specials->stop_count < MAX_STOP_IDS;
    for (size_t i = 0; i < specials->stop_count; i++)
        is_new &= specials->stop_ids[i] != id;
    if (is_new)
        specials->stop_ids[specials->stop_count++] = id;
}

/* ---- The files beside it ---- */

struct config_reader {
    struct text_reader reader;
    json_t *config;
};

/* Gemma 3's file lists thousands of added tokens again, so only these members are kept. */
static ebb_status visit_setting(void *context, const json_t *key, ebb_error *error)
{
    static const char *const kept[] = {
        "bos_token",     "eos_token",     "pad_token",
        "eos_token_id",  "do_lower_case", "tokenize_chinese_chars",
        "strip_accents",
    };
    struct config_reader *reading = context;
    const char *name = json_string_value(key);
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        if (strcmp(name, kept[i]) != 0)
            continue;
        json_t *value;
        TRY(json_walk_value(&reading->reader, &value, error));
        return json_object_set_new(reading->config, name, value) ? fail_memory(error) : EBB_OK;
    }
    return json_walk_past(&reading->reader, error);
}

/* A file that is absent adds nothing, and a later one overrides an earlier. */
static ebb_status read_configs(const char *path, json_t *config, ebb_error *error)
{
    for (size_t i = 0; i < COUNT_OF(config_names); i++) {
        struct file_part file;
        if (!tokenizer_files_find(path, config_names[i], &file))
            continue;
        struct config_reader reading = {.config = config};
        ebb_status status =
            text_reader_open_part(&reading.reader, file.path, file.offset, file.bytes, error);
        if (status == EBB_OK &&
            (status = json_walk(&reading.reader, '{', visit_setting, &reading, error)) != EBB_OK)
            error_prefix(error, "%s", file.path);
        text_reader_close(&reading.reader);
        TRY(status);
    }
    return EBB_OK;
}

/* The member is a token's text, or an object that has it as its "content". */
static uint32_t named_id(const struct tokenizer *tokenizer, const json_t *config, const char *key)
{
    const json_t *value = json_object_get(config, key);
    struct text name =
        json_text_of(json_is_object(value) ? json_object_get(value, "content") : value);
    if (!name.length)
        return NO_ID;
    uint32_t id = vocabulary_find_added(tokenizer, name);
    return id == NO_ID ? vocabulary_find(tokenizer, name) : id;
}

static void take_specials(struct tokenizer *tokenizer, const json_t *config)
{
    struct special_tokens *specials = &tokenizer->specials;
    uint32_t eos = named_id(tokenizer, config, "eos_token");
    uint32_t bos = named_id(tokenizer, config, "bos_token");
    uint32_t pad = named_id(tokenizer, config, "pad_token");
    /* GPT-2's files name no token, and its one special token is both. */
    if (!json_object_get(config, "eos_token"))
        eos = tokenizer->end_of_text;
    if (!json_object_get(config, "bos_token") && tokenizer->kind != WORD_PIECE)
        bos = tokenizer->opening.count ? tokenizer->opening.items[0] : tokenizer->end_of_text;
    if (pad == NO_ID)
        pad = vocabulary_find_added(tokenizer, TEXT("[PAD]"));
    specials->bos = tokenizer_spelling(tokenizer, bos).bytes;
    specials->eos = tokenizer_spelling(tokenizer, eos).bytes;
    specials->pad_id = pad == NO_ID ? -1 : (int64_t)pad;
    tokenizer_add_stop(tokenizer, eos);
    const json_t *stops = json_object_get(config, "eos_token_id");
    for (size_t i = 0; i < MAX(json_array_size(stops), 1); i++) {
        const json_t *stop = json_is_array(stops) ? json_array_get(stops, i) : stops;
        if (json_is_integer(stop) && (uint64_t)json_integer_value(stop) < MAX_ID)
            tokenizer_add_stop(tokenizer, (uint32_t)json_integer_value(stop));
    }
}

/* ---- BERT's vocab.txt: a token a line ---- */

static bool is_bert_special(struct text token)
{
    static const char *const names[] = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (token.length == strlen(names[i]) && !memcmp(token.bytes, names[i], token.length))
            return true;
    return false;
}

static ebb_status read_lines(struct tokenizer *tokenizer, struct text_reader *reader,
                             ebb_error *error)
{
    for (uint32_t id = 0; id < MAX_ID; id++) {
        struct text token;
        TRY(text_reader_line(reader, MAX_TOKEN_BYTES, &token, error));
        if (!token.length)
            return EBB_OK;
        token.length -= token.bytes[token.length - 1] == '\n';
        TRY(vocabulary_add(tokenizer, token, id, 0, error));
        if (is_bert_special(token)) {
            TRY(vocabulary_name(tokenizer, token, id, TOKEN_SPECIAL, error));
            TRY(vocabulary_add_whole(tokenizer, &tokenizer->raw_tokens, token, id, error));
        }
    }
    return fail(error, EBB_INVALID, "it has more than %d tokens", MAX_ID);
}

static ebb_status load_word_list(struct tokenizer *tokenizer, const struct file_part *file,
                                 const json_t *config, ebb_error *error)
{
    struct text_reader reader;
    ebb_status status =
        text_reader_open_part(&reader, file->path, file->offset, file->bytes, error);
    if (status == EBB_OK)
        status = read_lines(tokenizer, &reader, error);
    text_reader_close(&reader);
    TRY(status);
    const json_t *strips = json_object_get(config, "strip_accents");
    struct bert_normalizer settings = {
        .cleans = true,
        .spaces_chinese = !json_is_false(json_object_get(config, "tokenize_chinese_chars")),
        .lowers = !json_is_false(json_object_get(config, "do_lower_case")),
    };
    settings.strips_accents = json_is_boolean(strips) ? json_is_true(strips) : settings.lowers;
    return chain_make_bert(tokenizer, settings, error);
}

/* ---- Any of them ---- */

/* No file says which token ends a text, so it is known by its name. */
static uint32_t find_end_of_text(const struct tokenizer *tokenizer)
{
    static const char *const names[] = {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>",
                                        "<｜end▁of▁sentence｜>"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint32_t id = vocabulary_find_added(tokenizer, TEXT(names[i]));
        if (id == NO_ID &&
            tokenizer_is_special(tokenizer, vocabulary_find(tokenizer, TEXT(names[i]))))
            id = vocabulary_find(tokenizer, TEXT(names[i]));
        if (id != NO_ID)
            return id;
    }
    return NO_ID;
}

static ebb_status load_hub_files(struct tokenizer *tokenizer, const char *path, json_t *config,
                                 ebb_error *error)
{
    struct file_part file;
    TRY(read_configs(path, config, error));
    if (tokenizer_files_find(path, TOKENIZER_JSON, &file))
        return tokenizer_load_json(tokenizer, &file, error);
    if (tokenizer_files_find(path, TOKENIZER_WORD_LIST, &file))
        return load_word_list(tokenizer, &file, config, error);
    return fail(error, EBB_INVALID, "%s has no " TOKENIZER_JSON, path);
}

static ebb_status load_file(struct tokenizer *tokenizer, const char *path, json_t *config,
                            ebb_error *error)
{
    bool is_gguf = gguf_has_magic(path) || path_has_suffix(path, ".gguf");
    TRY(is_gguf ? tokenizer_load_gguf(tokenizer, path, error)
                : load_hub_files(tokenizer, path, config, error));
    tokenizer->end_of_text = find_end_of_text(tokenizer);
    if (!is_gguf)
        take_specials(tokenizer, config);
    struct special_tokens *specials = &tokenizer->specials;
    specials->adds_bos = tokenizer->opening.count > 0;
    specials->opening_ids = tokenizer->opening.items;
    specials->opening_count = tokenizer->opening.count;
    specials->closing_ids = tokenizer->closing.items;
    specials->closing_count = tokenizer->closing.count;
    return EBB_OK;
}

ebb_status tokenizer_load(struct tokenizer *tokenizer, const char *path, ebb_error *error)
{
    char file[PATH_MAX];
    bool is_there = tokenizer_find_file(path, file);
    json_t *config = json_object();
    tokenizer->unknown_id = NO_ID;
    ebb_status status = config ? load_file(tokenizer, path, config, error) : fail_memory(error);
    json_decref(config);
    if (status != EBB_OK && error && !strstr(error->message, path))
        error_prefix(error, "%s", file);
    if (status == EBB_INVALID && is_there)
        error_append(error, ". The tokenizers that work are BPE and WordPiece. For any other, "
                            "tokenize the text beforehand, and give --data the ready token file: "
                            "numpy.save(\"tokens.npy\", ids), with --seq-len");
    return status;
}
