/*
 * The last step: byte-pair encoding of one word. The pair of lowest rank merges first, the leftmost
 * among equals. A tournament tree over the pairs finds it, so a word of n bytes takes n log n.
 */
#include "data/text/steps.h"

#define NO_RANK UINT32_MAX

struct word {
    const struct table *merges;
    uint32_t *ids;   /* a token's id is at its first byte, and NO_ID at its others */
    uint32_t *ranks; /* leaf `leaves + i` is for the pair that starts at i; the root is node 1 */
    size_t length, leaves;
};

/* The vocabulary spells a visible Latin-1 byte as itself, and numbers the others from U+0100. */
static unsigned spelling_of(uint8_t byte)
{
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

uint32_t vocabulary_find(const struct tokenizer *tokenizer, struct text bytes)
{
    uint8_t spelled[MAX_TOKEN_BYTES + 2];
    size_t length = 0;
    for (size_t i = 0; i < bytes.length; i++) {
        if (length > MAX_TOKEN_BYTES)
            return NO_ID;
        unsigned character = spelling_of((uint8_t)bytes.bytes[i]);
        if (character >= 0x80)
            spelled[length++] = (uint8_t)(0xc0 | character >> 6);
        spelled[length++] = (uint8_t)(character < 0x80 ? character : 0x80 | (character & 0x3f));
    }
    uint64_t id = NO_ID;
    table_get(&tokenizer->vocabulary, fingerprint(spelled, length, 0), &id);
    return (uint32_t)id;
}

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
    if (next < word->length)
        table_get(word->merges, pair_key(word->ids[at], word->ids[next]), &merge);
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

ebb_status cut_word(struct step *step, struct text text, bool ends, size_t *used, ebb_error *error)
{
    struct tokenizer *tokenizer = step->tokenizer;
    *used = ends ? text.length : 0;
    if (!*used)
        return EBB_OK;
    uint32_t whole = tokenizer->prefers_whole_words ? vocabulary_find(tokenizer, text) : NO_ID;
    if (whole != NO_ID)
        return tokenizer_put(tokenizer, whole, error);

    struct word word = {&tokenizer->merges, .leaves = floor_power_of_two(2 * text.length - 1)};
    size_t count = text.length + 2 * word.leaves;
    if (count > tokenizer->scratch.capacity) {
        vector_free(&tokenizer->scratch);
        TRY(tokenizer_check_room(tokenizer, count * sizeof(uint32_t), "a very long word", error));
        if (!vector_reserve(&tokenizer->scratch, count))
            return fail_memory(error);
    }
    word.ids = tokenizer->scratch.items;
    word.ranks = word.ids + text.length;
    for (size_t i = 0; i < text.length; i++) {
        word.ids[word.length] = tokenizer->byte_ids[(uint8_t)text.bytes[i]];
        word.length += word.ids[word.length] != NO_ID;
    }
    merge_all(&word);
    for (size_t at = 0; at < word.length; at = next_token(&word, at))
        TRY(tokenizer_put(tokenizer, word.ids[at], error));
    return EBB_OK;
}
