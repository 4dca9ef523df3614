#include "data/text/chain.h"

#include "data/text/vocabulary.h"

/* Unicode's punctuation, and every sign of ASCII. */
#define BERT_SIGNS "\\p{P}!-/:-@\\[-`{-~"

ebb_status chain_add(struct tokenizer *tokenizer, struct step step, ebb_error *error)
{
    if (tokenizer->step_count == MAX_STEPS)
        return fail(error, EBB_INVALID, "it has more than %d steps", MAX_STEPS);
    step.tokenizer = tokenizer;
    tokenizer->steps[tokenizer->step_count++] = step;
    return EBB_OK;
}

ebb_status chain_add_map(struct tokenizer *tokenizer, character_map *map, ebb_error *error)
{
    return chain_add(tokenizer, (struct step){cut_characters, .map = map}, error);
}

ebb_status chain_add_pattern(struct tokenizer *tokenizer, const char *pattern, bool is_literal,
                             enum gaps gaps, ebb_error *error)
{
    TRY(chain_add(tokenizer, (struct step){cut_pattern, .gaps = gaps}, error));
    return step_set_pattern(&tokenizer->steps[tokenizer->step_count - 1], pattern, is_literal,
                            error);
}

ebb_status chain_add_prefix(struct tokenizer *tokenizer, const char *prefix,
                            enum prefixing prefixing, ebb_error *error)
{
    struct step step = {cut_prefix, .prefixing = prefixing};
    if (strlen(prefix) >= sizeof step.prefix)
        return fail(error, EBB_INVALID, "it puts more than %zu bytes in front of a text",
                    sizeof step.prefix - 1);
    memcpy(step.prefix, prefix, strlen(prefix));
    tokenizer->adds_first_space |= !strcmp(prefix, SPACE_MARK);
    return chain_add(tokenizer, step, error);
}

/* -1 unless the text is one character. */
static int32_t only_character(struct text text)
{
    size_t end = 0;
    int32_t character = text.length ? character_after(text.bytes, &end) : -1;
    return end == text.length ? character : -1;
}

ebb_status chain_add_replace(struct tokenizer *tokenizer, struct text replaced,
                             struct text replacement, ebb_error *error)
{
    struct step step = {cut_characters, .map = map_replace, .replaced = only_character(replaced),
                        .replacement = only_character(replacement)};
    if (step.replaced < 0 || step.replacement < 0)
        return fail(error, EBB_INVALID,
                    "its Replace of anything but one character by another is not supported");
    return chain_add(tokenizer, step, error);
}

ebb_status chain_add_tokens(struct tokenizer *tokenizer, const struct added_tokens *added,
                            ebb_error *error)
{
    if (added->has_strip && added->has_leading_space)
        return fail(error, EBB_INVALID, "some of its added tokens strip the spaces of others");
    return added->tokens.count
               ? chain_add(tokenizer, (struct step){cut_added, .added = added}, error)
               : EBB_OK;
}

ebb_status chain_add_bert_normalizer(struct tokenizer *tokenizer, struct bert_normalizer settings,
                                     ebb_error *error)
{
    if (settings.cleans)
        TRY(chain_add_map(tokenizer, map_clean, error));
    if (settings.spaces_chinese)
        TRY(chain_add_map(tokenizer, map_space_chinese, error));
    if (settings.strips_accents) {
        TRY(chain_add(tokenizer, (struct step){cut_canonical}, error));
        TRY(chain_add_map(tokenizer, map_drop_accents, error));
    }
    return settings.lowers ? chain_add_map(tokenizer, map_lower, error) : EBB_OK;
}

ebb_status chain_add_bert_words(struct tokenizer *tokenizer, ebb_error *error)
{
    return chain_add_pattern(tokenizer, "[" BERT_SIGNS "]|[^\\s" BERT_SIGNS "]+", false,
                             GAPS_DROPPED, error);
}

ebb_status chain_finish(struct tokenizer *tokenizer, ebb_error *error)
{
    static step_cut *const cuts[] = {[BYTE_LEVEL_BPE] = cut_byte_word,
                                     [CHARACTER_BPE] = cut_character_word,
                                     [WORD_PIECE] = cut_word_pieces};
    if (tokenizer->kind == WORD_PIECE && tokenizer->unknown_id == NO_ID)
        return fail(error, EBB_INVALID, "its vocabulary has no token for an unknown word");
    vocabulary_find_byte_tokens(tokenizer);
    return chain_add(tokenizer, (struct step){cuts[tokenizer->kind]}, error);
}

/* As a last step, it keeps the text that it is fed. */
static ebb_status cut_nothing(struct step *step, struct text text, bool ends, size_t *used,
                              ebb_error *error)
{
    (void)step, (void)text, (void)ends, (void)error;
    *used = 0;
    return EBB_OK;
}

ebb_status chain_add_normalized_token(struct tokenizer *tokenizer, size_t first, struct text token,
                                      uint64_t entry, ebb_error *error)
{
    TRY(chain_add(tokenizer, (struct step){cut_nothing}, error));
    struct step *keeper = &tokenizer->steps[tokenizer->step_count - 1];
    ebb_status status = step_feed(&tokenizer->steps[first], token, true, error);
    if (status == EBB_OK)
        status = vocabulary_add_whole(tokenizer, &tokenizer->normalized_tokens,
                                      (struct text){keeper->held.items, keeper->held.count}, entry,
                                      error);
    vector_free(&keeper->held);
    tokenizer->step_count--;
    return status;
}

ebb_status chain_make_bert(struct tokenizer *tokenizer, struct bert_normalizer settings,
                           ebb_error *error)
{
    tokenizer->kind = WORD_PIECE;
    memcpy(tokenizer->continuation, BERT_CONTINUATION, sizeof BERT_CONTINUATION);
    tokenizer->most_word_characters = BERT_WORD_CHARACTERS;
    tokenizer->unknown_id = vocabulary_find(tokenizer, TEXT("[UNK]"));
    uint32_t opening = vocabulary_find(tokenizer, TEXT("[CLS]"));
    uint32_t closing = vocabulary_find(tokenizer, TEXT("[SEP]"));
    if (opening == NO_ID || closing == NO_ID)
        return fail(error, EBB_INVALID, "its vocabulary lacks BERT's [CLS] or [SEP]");
    if (!vector_push(&tokenizer->opening, opening) || !vector_push(&tokenizer->closing, closing))
        return fail_memory(error);
    TRY(chain_add_tokens(tokenizer, &tokenizer->raw_tokens, error));
    TRY(chain_add_bert_normalizer(tokenizer, settings, error));
    TRY(chain_add_bert_words(tokenizer, error));
    return chain_finish(tokenizer, error);
}
