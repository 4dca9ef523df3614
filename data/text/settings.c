#include "data/text/settings.h"

#include <string.h>

/* What the ByteLevel step cuts at, as GPT-2 defined it. */
#define WORD_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

#define MAX_ID (1 << 24)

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

static struct step *last_step(struct tokenizer *tokenizer)
{
    return &tokenizer->steps[MAX(tokenizer->step_count, 1) - 1];
}

static ebb_status add_step(struct tokenizer *tokenizer, struct step step, ebb_error *error)
{
    if (last_step(tokenizer)->cut == cut_word)
        return fail(error, EBB_INVALID, "it has a pre-tokenizer after ByteLevel");
    if (tokenizer->step_count == MAX_STEPS)
        return fail(error, EBB_INVALID, "it has more than %d steps", MAX_STEPS);
    step.tokenizer = tokenizer;
    tokenizer->steps[tokenizer->step_count++] = step;
    return EBB_OK;
}

static ebb_status add_pattern(struct tokenizer *tokenizer, const char *pattern, bool is_literal,
                              ebb_error *error)
{
    TRY(add_step(tokenizer, (struct step){cut_pattern}, error));
    return step_set_pattern(last_step(tokenizer), pattern, is_literal, error);
}

static ebb_status add_tokens(struct tokenizer *tokenizer, const struct added_tokens *added,
                             ebb_error *error)
{
    if (added->has_strip && added->has_leading_space)
        return fail(error, EBB_INVALID, "some of its added tokens strip the spaces of others");
    return added->tokens.count
               ? add_step(tokenizer, (struct step){cut_added, .added = added}, error)
               : EBB_OK;
}

static ebb_status read_normalizer(struct tokenizer *tokenizer, const json_t *part, ebb_error *error)
{
    return has_type(part, "NFC") ? add_step(tokenizer, (struct step){cut_nfc}, error)
                                 : fail_type("normalizer", part, error);
}

static ebb_status read_split(struct tokenizer *tokenizer, const json_t *part, ebb_error *error)
{
    const char *behavior = text_at(part, "behavior");
    bool drops_gaps = !strcmp(behavior, "Removed") && is_set(part, "invert");
    if (!drops_gaps && strcmp(behavior, "Isolated") != 0)
        return fail(error, EBB_INVALID, "its Split behavior '%.40s' is not supported", behavior);
    const json_t *pattern = json_object_get(part, "pattern");
    bool is_literal = json_object_get(pattern, "String");
    TRY(add_pattern(tokenizer, text_at(pattern, is_literal ? "String" : "Regex"), is_literal,
                    error));
    last_step(tokenizer)->drops_gaps = drops_gaps;
    return EBB_OK;
}

static ebb_status read_pre_tokenizer(struct tokenizer *tokenizer, const json_t *part,
                                     ebb_error *error)
{
    if (has_type(part, "Split"))
        return read_split(tokenizer, part, error);
    if (has_type(part, "Digits"))
        return add_pattern(tokenizer, is_set(part, "individual_digits") ? "\\p{N}" : "\\p{N}+",
                           false, error);
    if (!has_type(part, "ByteLevel"))
        return fail_type("pre-tokenizer", part, error);
    if (is_set(part, "add_prefix_space"))
        TRY(add_step(tokenizer, (struct step){cut_prefix_space}, error));
    if (!json_is_false(json_object_get(part, "use_regex")))
        TRY(add_pattern(tokenizer, WORD_PATTERN, false, error));
    return add_step(tokenizer, (struct step){cut_word}, error);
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

/* tokenizer.json does not say which token ends a text, so it is known by its name. */
static ebb_status close_with_end_of_text(struct tokenizer *tokenizer, ebb_error *error)
{
    static const char *const names[] = {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>",
                                        "<｜end▁of▁sentence｜>"};
    for (size_t i = 0; i < COUNT_OF(names) && !tokenizer->closing.count; i++) {
        uint64_t key = fingerprint(names[i], strlen(names[i]), 0), entry;
        if ((table_get(&tokenizer->raw_tokens.tokens, key, &entry) ||
             table_get(&tokenizer->normalized_tokens.tokens, key, &entry)) &&
            !vector_push(&tokenizer->closing, (uint32_t)entry))
            return fail_memory(error);
    }
    return EBB_OK;
}

static ebb_status read_model(struct tokenizer *tokenizer, const json_t *model, ebb_error *error)
{
    if (*text_at(model, "continuing_subword_prefix") || *text_at(model, "end_of_word_suffix"))
        return fail(error, EBB_INVALID, "it marks the parts of words with a prefix or suffix");
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return fail(error, EBB_INVALID, "it drops merges at random");
    tokenizer->prefers_whole_words = is_set(model, "ignore_merges");
    bool has_stand_in = *text_at(model, "unk_token") || is_set(model, "byte_fallback");
    for (int byte = 0; byte < 256; byte++) {
        tokenizer->byte_ids[byte] = vocabulary_find(tokenizer, (struct text){&(char){byte}, 1});
        bool occurs = byte < 0xc0 || (byte >= 0xc2 && byte <= 0xf4); /* in UTF-8 */
        if (tokenizer->byte_ids[byte] == NO_ID && has_stand_in && occurs)
            return fail(error, EBB_INVALID, "its vocabulary lacks the byte 0x%02x", byte);
    }
    return EBB_OK;
}

ebb_status tokenizer_apply_settings(struct tokenizer *tokenizer, const json_t *file,
                                    const json_t *model, ebb_error *error)
{
    TRY(add_tokens(tokenizer, &tokenizer->raw_tokens, error));
    TRY(read_parts(tokenizer, json_object_get(file, "normalizer"), "normalizers", read_normalizer,
                   error));
    TRY(add_tokens(tokenizer, &tokenizer->normalized_tokens, error));
    TRY(read_parts(tokenizer, json_object_get(file, "pre_tokenizer"), "pretokenizers",
                   read_pre_tokenizer, error));
    if (last_step(tokenizer)->cut != cut_word)
        return fail(error, EBB_INVALID, "it has no ByteLevel pre-tokenizer");
    TRY(read_model(tokenizer, model, error));
    TRY(read_parts(tokenizer, json_object_get(file, "post_processor"), "processors",
                   read_post_processor, error));
    return close_with_end_of_text(tokenizer, error);
}
