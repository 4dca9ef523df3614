/* BERT's last step: a word is the longest token that starts it, and so on with what is left. */
#include "data/text/vocabulary.h"

/* The longest piece that starts at `start`, which ends at `*end`; or NO_ID. */
static uint32_t longest_piece(const struct tokenizer *tokenizer, struct text word, size_t start,
                              size_t *end)
{
    char spelled[MAX_MARK_BYTES + MAX_TOKEN_BYTES];
    size_t mark = (size_t)(stpcpy(spelled, start ? tokenizer->continuation : "") - spelled);
    memcpy(spelled + mark, word.bytes + start, word.length - start);
    for (*end = word.length; *end > start; character_before(word.bytes, end)) {
        uint32_t id = vocabulary_find(tokenizer, (struct text){spelled, mark + *end - start});
        if (id != NO_ID)
            return id;
    }
    return NO_ID;
}

ebb_status cut_word_pieces(struct step *step, struct text text, bool ends, size_t *used,
                           ebb_error *error)
{
    struct tokenizer *tokenizer = step->tokenizer;
    *used = ends ? text.length : 0;
    size_t characters = 0;
    for (size_t at = 0; at < *used; characters++)
        character_after(text.bytes, &at);
    if (characters > tokenizer->most_word_characters)
        return step_put(step, tokenizer->unknown_id, text.length, error);

    /* One part that no token spells makes the whole word unknown, so the pieces wait. */
    id_list *pieces = &tokenizer->scratch;
    pieces->count = 0;
    for (size_t start = 0, end; start < *used; start = end) {
        uint32_t id = longest_piece(tokenizer, text, start, &end);
        if (id == NO_ID)
            return step_put(step, tokenizer->unknown_id, text.length, error);
        if (!vector_push(pieces, id) || !vector_push(pieces, (uint32_t)(end - start)))
            return fail_memory(error);
    }
    for (size_t i = 0; i < pieces->count; i += 2)
        TRY(step_put(step, pieces->items[i], pieces->items[i + 1], error));
    return EBB_OK;
}
