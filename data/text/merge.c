/*
 * The last step: byte-pair encoding of one word. The pair of lowest rank merges first, the leftmost
 * among equals. A tournament tree over the pairs finds it, so a word of n bytes takes n log n.
 */
#include "data/text/vocabulary.h"

#define NO_RANK UINT32_MAX

/* Of a character that is no token, but may still become part of one by score. */
#define NO_TOKEN_YET (NO_ID - 1)

struct word {
    const struct tokenizer *tokenizer;
    const char *bytes;
    uint32_t *ids;   /* a token's id is at its first byte, and NO_ID at its others */
    uint32_t *ranks; /* leaf `leaves + i` is for the pair that starts at i; the root is node 1 */
    size_t length, leaves;
};

static size_t next_token(const struct word *word, size_t at)
{
    do
        at++;
    while (at < word->length && word->ids[at] == NO_ID);
    return at;
}

/* rank << 32 | id, of the token at `at` and the one after it. */
static uint64_t merge_at(const struct word *word, size_t at)
{
    uint64_t merge = UINT64_MAX;
    size_t next = word->ids[at] == NO_ID ? word->length : next_token(word, at);
    if (next == word->length)
        return merge;
    if (word->tokenizer->merges_by_score)
        table_get(&word->tokenizer->vocabulary.ids,
                  fingerprint(word->bytes + at, next_token(word, next) - at, 0), &merge);
    else
        table_get(&word->tokenizer->merges, pair_key(word->ids[at], word->ids[next]), &merge);
    return merge;
}

static void settle(const struct word *word, size_t node)
{
    word->ranks[node] = MIN(word->ranks[2 * node], word->ranks[2 * node + 1]);
}

static void rank_again(const struct word *word, size_t at)
{
    word->ranks[word->leaves + at] = (uint32_t)(merge_at(word, at) >> 32);
    for (size_t node = (word->leaves + at) / 2; node; node /= 2)
        settle(word, node);
}

static void merge_all(const struct word *word)
{
    for (size_t at = 0; at < word->leaves; at++)
        word->ranks[word->leaves + at] =
            at < word->length ? (uint32_t)(merge_at(word, at) >> 32) : NO_RANK;
    for (size_t node = word->leaves - 1; node; node--)
        settle(word, node);

    while (word->ranks[1] != NO_RANK) {
        size_t node = 1;
        while (node < word->leaves)
            node = 2 * node + (word->ranks[2 * node] != word->ranks[node]);
        size_t at = node - word->leaves, next = next_token(word, at);
        word->ids[at] = (uint32_t)merge_at(word, at);
        word->ids[next] = NO_ID;
        rank_again(word, next);
        rank_again(word, at);
        while (at && word->ids[--at] == NO_ID)
            continue;
        rank_again(word, at);
    }
}

/* The caller fills the ids. */
static ebb_status start_word(struct tokenizer *tokenizer, struct text text, struct word *word,
                             ebb_error *error)
{
    *word = (struct word){tokenizer, text.bytes, .length = text.length,
                          .leaves = floor_power_of_two(2 * text.length - 1)};
    size_t count = text.length + 2 * word->leaves;
    if (count > tokenizer->scratch.capacity) {
        vector_free(&tokenizer->scratch);
        TRY(tokenizer_check_room(tokenizer, count * sizeof(uint32_t), "a very long word", error));
        if (!vector_reserve(&tokenizer->scratch, count))
            return fail_memory(error);
    }
    word->ids = tokenizer->scratch.items;
    word->ranks = word->ids + text.length;
    return EBB_OK;
}

/* Gives the bytes [start, end), a character that is no token, their stand-ins. */
static void stand_in(const struct word *word, size_t start, size_t end, bool *follows_unknown)
{
    const struct tokenizer *tokenizer = word->tokenizer;
    bool has_bytes = tokenizer->falls_back_to_bytes;
    for (size_t at = start; at < end; at++)
        has_bytes &= tokenizer->byte_ids[(uint8_t)word->bytes[at]] != NO_ID;
    for (size_t at = start; at < end; at++)
        word->ids[at] = has_bytes ? tokenizer->byte_ids[(uint8_t)word->bytes[at]] : NO_ID;
    if (!has_bytes && !(*follows_unknown && tokenizer->fuses_unknowns))
        word->ids[start] = tokenizer->unknown_id;
    *follows_unknown = !has_bytes;
}

static ebb_status finish_word(struct step *step, const struct word *word, ebb_error *error)
{
    merge_all(word);
    for (size_t at = 0, next; at < word->length; at = next) {
        if (word->ids[at] == NO_TOKEN_YET)
            stand_in(word, at, next_token(word, at), &(bool){false});
        next = next_token(word, at);
        TRY(word->ids[at] == NO_ID ? step_count_edit(step, next - at, 0, error)
                                   : step_put(step, word->ids[at], next - at, error));
    }
    return EBB_OK;
}

ebb_status cut_byte_word(struct step *step, struct text text, bool ends, size_t *used,
                         ebb_error *error)
{
    struct tokenizer *tokenizer = step->tokenizer;
    *used = ends ? text.length : 0;
    if (!*used)
        return EBB_OK;
    uint32_t id = tokenizer->prefers_whole_words ? vocabulary_find_bytes(tokenizer, text) : NO_ID;
    if (id != NO_ID)
        return step_put(step, id, text.length, error);
    struct word word;
    TRY(start_word(tokenizer, text, &word, error));
    for (size_t i = 0; i < text.length; i++)
        word.ids[i] = tokenizer->byte_ids[(uint8_t)text.bytes[i]];
    return finish_word(step, &word, error);
}

static ebb_status merge_characters(struct step *step, struct text text, ebb_error *error)
{
    struct tokenizer *tokenizer = step->tokenizer;
    struct word word;
    TRY(start_word(tokenizer, text, &word, error));
    bool follows_unknown = false;
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        character_after(text.bytes, &end);
        uint32_t id = vocabulary_find(tokenizer, (struct text){text.bytes + start, end - start});
        if (id == NO_ID && !tokenizer->merges_by_score) {
            stand_in(&word, start, end, &follows_unknown);
            continue;
        }
        follows_unknown = false;
        word.ids[start] = id == NO_ID ? NO_TOKEN_YET : id;
        for (size_t at = start + 1; at < end; at++)
            word.ids[at] = NO_ID;
    }
    return finish_word(step, &word, error);
}

/*
 * To SentencePiece a whole text is one word. It is still merged in short parts, since no merge
 * crosses between two characters that are tokens, and that no token holds side by side.
 */
ebb_status cut_character_word(struct step *step, struct text text, bool ends, size_t *used,
                              ebb_error *error)
{
    struct tokenizer *tokenizer = step->tokenizer;
    *used = 0;
    if (tokenizer->prefers_whole_words) {
        if (!ends || !text.length)
            return EBB_OK;
        uint32_t id = vocabulary_find(tokenizer, text);
        if (id != NO_ID)
            return step_put(step, id, *used = text.length, error);
    }
    int32_t left = 0;
    for (size_t before = 0, at = 0, after = 0; at < text.length; before = at, at = after) {
        int32_t right = character_after(text.bytes, &after);
        if (at && !vocabulary_may_join(tokenizer, left, right) &&
            vocabulary_find(tokenizer, (struct text){text.bytes + before, at - before}) != NO_ID &&
            vocabulary_find(tokenizer, (struct text){text.bytes + at, after - at}) != NO_ID) {
            TRY(merge_characters(step, (struct text){text.bytes + *used, at - *used}, error));
            *used = at;
        }
        left = right;
    }
    if (!ends || !text.length)
        return EBB_OK;
    struct text rest = {text.bytes + *used, text.length - *used};
    *used = text.length;
    return merge_characters(step, rest, error);
}
