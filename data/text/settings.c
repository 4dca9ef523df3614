#include "data/text/settings.h"

#include "data/text/chain.h"
#include "data/text/vocabulary.h"

#include <stdio.h>

#define MAX_WORD_CHARACTERS (MAX_TOKEN_BYTES / 4)

typedef ebb_status part_reader(struct tokenizer *tokenizer, const json_t *part, ebb_error *error);

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool is_set(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static bool has_type(const json_t *part, const char *type)
{
    return !strcmp(text_at(part, "type"), type);
}

static ebb_status fail_type(const char *role, const json_t *part, ebb_error *error)
{
    return fail(error, EBB_INVALID, "its %s '%.40s' is not supported", role, text_at(part, "type"));
}

ebb_status token_id_of(const json_t *number, uint32_t *id, ebb_error *error)
{
    json_int_t value = json_is_integer(number) ? json_integer_value(number) : -1;
    if (value < 0 || value >= MAX_ID)
        return fail(error, EBB_INVALID, "a token's id is not a whole number below %d", MAX_ID);
    *id = (uint32_t)value;
    return EBB_OK;
}

/* A part is null, one step, or a Sequence of parts under `list_key`. */
static ebb_status read_parts(struct tokenizer *tokenizer, const json_t *part, const char *list_key,
                             part_reader *read, ebb_error *error)
{
    if (!part || json_is_null(part))
        return EBB_OK;
    if (!has_type(part, "Sequence"))
        return read(tokenizer, part, error);
    const json_t *list = json_object_get(part, list_key);
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(read_parts(tokenizer, json_array_get(list, i), list_key, read, error));
    return EBB_OK;
}

static bool is_not_unset(const json_t *object, const char *key)
{
    return !json_is_false(json_object_get(object, key));
}

static ebb_status read_bert_normalizer(struct tokenizer *tokenizer, const json_t *part,
                                       ebb_error *error)
{
    struct bert_normalizer settings = {.cleans = is_not_unset(part, "clean_text"),
                                       .spaces_chinese = is_not_unset(part, "handle_chinese_chars"),
                                       .lowers = is_not_unset(part, "lowercase")};
    const json_t *strips = json_object_get(part, "strip_accents");
    settings.strips_accents = json_is_boolean(strips) ? json_is_true(strips) : settings.lowers;
    return chain_add_bert_normalizer(tokenizer, settings, error);
}

static ebb_status read_normalizer(struct tokenizer *tokenizer, const json_t *part, ebb_error *error)
{
    if (has_type(part, "NFC") || has_type(part, "NFD"))
        return chain_add(tokenizer, (struct step){cut_canonical, .composes = has_type(part, "NFC")},
                         error);
    if (has_type(part, "BertNormalizer"))
        return read_bert_normalizer(tokenizer, part, error);
    if (has_type(part, "Lowercase"))
        return chain_add_map(tokenizer, map_lower, error);
    if (has_type(part, "StripAccents"))
        return chain_add_map(tokenizer, map_drop_marks, error);
    if (has_type(part, "Prepend"))
        return chain_add_prefix(tokenizer, text_at(part, "prepend"), PREFIX_EACH_RUN, error);
    if (!has_type(part, "Replace"))
        return fail_type("normalizer", part, error);
    const char *replaced = text_at(json_object_get(part, "pattern"), "String");
    return chain_add_replace(tokenizer, TEXT(replaced), TEXT(text_at(part, "content")), error);
}

static ebb_status read_split(struct tokenizer *tokenizer, const json_t *part, ebb_error *error)
{
    const char *behavior = text_at(part, "behavior");
    enum gaps gaps = GAPS_ISOLATED;
    if (!strcmp(behavior, "Removed") && is_set(part, "invert"))
        gaps = GAPS_DROPPED;
    else if (!strcmp(behavior, "MergedWithPrevious") && !is_set(part, "invert"))
        gaps = GAPS_JOINED;
    else if (strcmp(behavior, "Isolated") != 0)
        return fail(error, EBB_INVALID, "its Split behavior '%.40s' is not supported", behavior);
    const json_t *pattern = json_object_get(part, "pattern");
    bool is_literal = json_object_get(pattern, "String");
    return chain_add_pattern(tokenizer, text_at(pattern, is_literal ? "String" : "Regex"),
                             is_literal, gaps, error);
}

static ebb_status read_metaspace(struct tokenizer *tokenizer, const json_t *part, ebb_error *error)
{
    const char *scheme = text_at(part, "prepend_scheme");
    if (strcmp(text_at(part, "replacement"), SPACE_MARK) != 0)
        return fail(error, EBB_INVALID, "its Metaspace has another mark than " SPACE_MARK);
    TRY(chain_add_replace(tokenizer, TEXT(" "), TEXT(SPACE_MARK), error));
    if (strcmp(scheme, "never") != 0 && is_not_unset(part, "add_prefix_space"))
        TRY(chain_add_prefix(
            tokenizer, SPACE_MARK,
            strcmp(scheme, "first") ? PREFIX_WHERE_MISSING : PREFIX_FIRST_WHERE_MISSING, error));
    if (!is_not_unset(part, "split"))
        return EBB_OK;
    return chain_add_pattern(tokenizer, SPACE_MARK "[^" SPACE_MARK "]*", false, GAPS_ISOLATED,
                             error);
}

static ebb_status read_pre_tokenizer(struct tokenizer *tokenizer, const json_t *part,
                                     ebb_error *error)
{
    if (tokenizer->kind == BYTE_LEVEL_BPE)
        return fail(error, EBB_INVALID, "it has a pre-tokenizer after ByteLevel");
    if (has_type(part, "Split"))
        return read_split(tokenizer, part, error);
    if (has_type(part, "Metaspace"))
        return read_metaspace(tokenizer, part, error);
    if (has_type(part, "BertPreTokenizer"))
        return chain_add_bert_words(tokenizer, error);
    if (has_type(part, "WhitespaceSplit"))
        return chain_add_pattern(tokenizer, "\\S+", false, GAPS_DROPPED, error);
    if (has_type(part, "Digits"))
        return chain_add_pattern(tokenizer,
                                 is_set(part, "individual_digits") ? "\\p{N}" : "\\p{N}+", false,
                                 GAPS_ISOLATED, error);
    if (!has_type(part, "ByteLevel") || tokenizer->kind == WORD_PIECE)
        return fail_type("pre-tokenizer", part, error);
    tokenizer->kind = BYTE_LEVEL_BPE;
    if (is_set(part, "add_prefix_space"))
        TRY(chain_add_prefix(tokenizer, " ", PREFIX_WHERE_MISSING, error));
    if (!is_not_unset(part, "use_regex"))
        return EBB_OK;
    return chain_add_pattern(tokenizer, GPT2_PATTERN, false, GAPS_ISOLATED, error);
}

static ebb_status append_id(id_list *list, const json_t *number, ebb_error *error)
{
    uint32_t id;
    TRY(token_id_of(number, &id, error));
    return vector_push(list, id) ? EBB_OK : fail_memory(error);
}

static ebb_status read_template(struct tokenizer *tokenizer, const json_t *part, ebb_error *error)
{
    const json_t *items = json_object_get(part, "single");
    size_t texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        texts += !special;
        const json_t *token =
            json_object_get(json_object_get(part, "special_tokens"), text_at(special, "id"));
        const json_t *ids = json_object_get(token, "ids");
        for (size_t k = 0; k < json_array_size(ids); k++)
            TRY(append_id(texts ? &tokenizer->closing : &tokenizer->opening, json_array_get(ids, k),
                          error));
    }
    return texts == 1 ? EBB_OK : fail(error, EBB_INVALID, "its template has no one place for text");
}

static ebb_status read_post_processor(struct tokenizer *tokenizer, const json_t *part,
                                      ebb_error *error)
{
    if (has_type(part, "ByteLevel"))
        return EBB_OK;
    if (tokenizer->opening.count || tokenizer->closing.count)
        return fail(error, EBB_INVALID, "it has more than one template");
    if (has_type(part, "TemplateProcessing"))
        return read_template(tokenizer, part, error);
    if (!has_type(part, "RobertaProcessing") && !has_type(part, "BertProcessing"))
        return fail_type("post-processor", part, error);
    TRY(append_id(&tokenizer->opening, json_array_get(json_object_get(part, "cls"), 1), error));
    return append_id(&tokenizer->closing, json_array_get(json_object_get(part, "sep"), 1), error);
}

static ebb_status read_word_piece(struct tokenizer *tokenizer, const json_t *model,
                                  ebb_error *error)
{
    const char *continuation = text_at(model, "continuing_subword_prefix");
    json_int_t most = json_integer_value(json_object_get(model, "max_input_chars_per_word"));
    if (strlen(continuation) >= MAX_MARK_BYTES || most < 1 || most > MAX_WORD_CHARACTERS)
        return fail(error, EBB_INVALID,
                    "its prefix is longer than %d bytes, or max_input_chars_per_word is not from 1 "
                    "to %d",
                    MAX_MARK_BYTES - 1, MAX_WORD_CHARACTERS);
    snprintf(tokenizer->continuation, MAX_MARK_BYTES, "%s", continuation);
    tokenizer->most_word_characters = (size_t)most;
    return chain_finish(tokenizer, error);
}

static ebb_status read_bpe(struct tokenizer *tokenizer, const json_t *model, ebb_error *error)
{
    if (*text_at(model, "continuing_subword_prefix") || *text_at(model, "end_of_word_suffix"))
        return fail(error, EBB_INVALID, "it marks the parts of words with a prefix or suffix");
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return fail(error, EBB_INVALID, "it drops merges at random");
    tokenizer->prefers_whole_words = is_set(model, "ignore_merges");
    tokenizer->falls_back_to_bytes = is_set(model, "byte_fallback");
    tokenizer->fuses_unknowns = is_set(model, "fuse_unk");
    TRY(chain_finish(tokenizer, error));
    bool is_byte_level = tokenizer->kind == BYTE_LEVEL_BPE;
    bool needs_all_bytes =
        tokenizer->falls_back_to_bytes || (is_byte_level && *text_at(model, "unk_token"));
    for (int byte = 0; byte < 256; byte++) {
        bool occurs = byte < 0xc0 || (byte >= 0xc2 && byte <= 0xf4); /* in UTF-8 */
        /* Gemma has the tab as a token of its own, and none for its byte. */
        if (!is_byte_level && byte < 0x80)
            occurs = vocabulary_find(tokenizer, (struct text){&(char){(char)byte}, 1}) == NO_ID;
        if (tokenizer->byte_ids[byte] == NO_ID && needs_all_bytes && occurs)
            return fail(error, EBB_INVALID, "its vocabulary lacks the byte 0x%02x", byte);
    }
    return EBB_OK;
}

ebb_status tokenizer_apply_settings(struct tokenizer *tokenizer, const json_t *file,
                                    const json_t *model, const normalized_list *normalized,
                                    ebb_error *error)
{
    /* Old files give the model no type. A BPE is of characters until a ByteLevel step is met. */
    bool is_word_piece =
        has_type(model, "WordPiece") ||
        (!has_type(model, "BPE") && json_object_get(model, "max_input_chars_per_word"));
    tokenizer->kind = is_word_piece ? WORD_PIECE : CHARACTER_BPE;
    if (*text_at(model, "unk_token"))
        tokenizer->unknown_id = vocabulary_find(tokenizer, TEXT(text_at(model, "unk_token")));

    TRY(chain_add_tokens(tokenizer, &tokenizer->raw_tokens, error));
    size_t first_normalizer = tokenizer->step_count;
    TRY(read_parts(tokenizer, json_object_get(file, "normalizer"), "normalizers", read_normalizer,
                   error));
    FOR_EACH (entry, normalized)
        TRY(chain_add_normalized_token(tokenizer, first_normalizer,
                                       tokenizer_spelling(tokenizer, (uint32_t)*entry), *entry,
                                       error));
    TRY(chain_add_tokens(tokenizer, &tokenizer->normalized_tokens, error));
    TRY(read_parts(tokenizer, json_object_get(file, "pre_tokenizer"), "pretokenizers",
                   read_pre_tokenizer, error));
    TRY(is_word_piece ? read_word_piece(tokenizer, model, error)
                      : read_bpe(tokenizer, model, error));
    return read_parts(tokenizer, json_object_get(file, "post_processor"), "processors",
                      read_post_processor, error);
}
