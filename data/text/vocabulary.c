#include "data/text/vocabulary.h"

#include "base/random.h"

#include <ctype.h>
#include <stdio.h>

#define JOINABLE_BYTES (256 * KIB)

/* The 16 bits in front of a spelling are its length, and above that its kind. */
#define KIND_SHIFT 14

/* A table or vector that grows is there twice for a moment. */
static ebb_status check_growth(const struct tokenizer *tokenizer, bool grows, uint64_t bytes,
                               ebb_error *error)
{
    return grows ? tokenizer_check_room(tokenizer, bytes, "the tokenizer", error) : EBB_OK;
}

static ebb_status check_table(const struct tokenizer *tokenizer, const struct table *table,
                              ebb_error *error)
{
    bool grows = 4 * (table->count + 1) > 3 * table->capacity;
    return check_growth(tokenizer, grows, 2 * table_bytes(table), error);
}

static size_t joinable_bit(int32_t left, int32_t right)
{
    return random_mix(pair_key((uint32_t)left, (uint32_t)right)) % (8 * JOINABLE_BYTES);
}

bool vocabulary_may_join(const struct tokenizer *tokenizer, int32_t left, int32_t right)
{
    size_t bit = joinable_bit(left, right);
    return tokenizer->joinable && tokenizer->joinable[bit / 8] >> bit % 8 & 1;
}

static ebb_status note_joined(struct tokenizer *tokenizer, struct text token, ebb_error *error)
{
    if (!tokenizer->joinable && !(tokenizer->joinable = calloc(JOINABLE_BYTES, 1)))
        return fail_memory(error);
    int32_t left = 0;
    for (size_t at = 0; at < token.length;) {
        bool is_first = at == 0;
        int32_t right = character_after(token.bytes, &at);
        size_t bit = joinable_bit(left, right);
        tokenizer->joinable[bit / 8] |= (uint8_t)(!is_first << bit % 8);
        left = right;
    }
    return EBB_OK;
}

ebb_status vocabulary_name(struct tokenizer *tokenizer, struct text spelling, uint32_t id,
                           enum token_kind kind, ebb_error *error)
{
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    if (spelling.length > MAX_TOKEN_BYTES)
        return fail(error, EBB_INVALID, "token %u is longer than %d bytes", id, MAX_TOKEN_BYTES);
    uint16_t header = (uint16_t)(spelling.length | (unsigned)kind << KIND_SHIFT);
    size_t place = vocabulary->spellings.count + sizeof header, end = place + spelling.length + 1;
    size_t count = MAX(vocabulary->places.count, (size_t)id + 1);
    TRY(check_growth(tokenizer, end > vocabulary->spellings.capacity, end + end / 2, error));
    TRY(check_growth(tokenizer, count > vocabulary->places.capacity,
                     (count + count / 2) * sizeof(uint32_t), error));
    if (!vector_reserve(&vocabulary->spellings, end) || !vector_reserve(&vocabulary->places, count))
        return fail_memory(error);
    char *start = vocabulary->spellings.items + place;
    memcpy(start - sizeof header, &header, sizeof header);
    *(char *)mempcpy(start, spelling.bytes, spelling.length) = 0;
    vocabulary->spellings.count = end;
    while (vocabulary->places.count < count)
        vocabulary->places.items[vocabulary->places.count++] = 0;
    vocabulary->places.items[id] = (uint32_t)place;
    return EBB_OK;
}

ebb_status vocabulary_add(struct tokenizer *tokenizer, struct text spelling, uint32_t id,
                          uint32_t rank, ebb_error *error)
{
    struct table *ids = &tokenizer->vocabulary.ids;
    if (!tokenizer_spelling(tokenizer, id).length) /* as an added token has it already */
        TRY(vocabulary_name(tokenizer, spelling, id, TOKEN_SPELLED, error));
    if (tokenizer->merges_by_score)
        TRY(note_joined(tokenizer, spelling, error));
    TRY(check_table(tokenizer, ids, error));
    return table_put(ids, fingerprint(spelling.bytes, spelling.length, 0), pair_key(rank, id))
               ? EBB_OK
               : fail_memory(error);
}

ebb_status vocabulary_add_whole(struct tokenizer *tokenizer, struct added_tokens *added,
                                struct text token, uint64_t entry, ebb_error *error)
{
    TRY(check_table(tokenizer, &added->tokens, error));
    return token.length ? added_tokens_put(added, token, entry, error) : EBB_OK;
}

void merge_split(struct text both, struct text *left, struct text *right)
{
    const char *space = both.length ? memchr(both.bytes, ' ', both.length) : NULL;
    *left = *right = (struct text){"", 0};
    if (space) {
        *left = (struct text){both.bytes, (size_t)(space - both.bytes)};
        *right = (struct text){space + 1, both.length - left->length - 1};
    }
}

ebb_status vocabulary_add_merge(struct tokenizer *tokenizer, struct text left, struct text right,
                                uint32_t rank, ebb_error *error)
{
    char joined[MAX_TOKEN_BYTES];
    if (!left.length || !right.length || left.length + right.length > sizeof joined)
        return fail(error, EBB_INVALID, "merge %u is not two tokens", rank);
    memcpy(mempcpy(joined, left.bytes, left.length), right.bytes, right.length);
    struct text whole = {joined, left.length + right.length};
    uint32_t ids[] = {vocabulary_find(tokenizer, left), vocabulary_find(tokenizer, right),
                      vocabulary_find(tokenizer, whole)};
    if (ids[0] == NO_ID || ids[1] == NO_ID || ids[2] == NO_ID)
        return fail(error, EBB_INVALID, "merge %u has a token that is not in the vocabulary", rank);
    if (tokenizer->kind == CHARACTER_BPE)
        TRY(note_joined(tokenizer, whole, error));
    TRY(check_table(tokenizer, &tokenizer->merges, error));
    return table_put(&tokenizer->merges, pair_key(ids[0], ids[1]), pair_key(rank, ids[2]))
               ? EBB_OK
               : fail_memory(error);
}

static uint32_t find_in(const struct table *table, struct text text)
{
    uint64_t entry = NO_ID;
    table_get(table, fingerprint(text.bytes, text.length, 0), &entry);
    return (uint32_t)entry;
}

uint32_t vocabulary_find(const struct tokenizer *tokenizer, struct text spelling)
{
    return find_in(&tokenizer->vocabulary.ids, spelling);
}

uint32_t vocabulary_find_added(const struct tokenizer *tokenizer, struct text token)
{
    uint32_t id = find_in(&tokenizer->raw_tokens.tokens, token);
    return id == NO_ID ? find_in(&tokenizer->normalized_tokens.tokens, token) : id;
}

/* A byte-level vocabulary spells a visible Latin-1 byte as itself, and the others from U+0100. */
static unsigned spelling_of(uint8_t byte)
{
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

/* -1 for a character that spells no byte. */
static int byte_of(int32_t character)
{
    int byte = character < 0x100   ? character
               : character < 0x121 ? character - 0x100
               : character < 0x143 ? character - 0x121 + 0x7f
                                   : 0xad;
    return spelling_of((uint8_t)byte) == (unsigned)character ? byte : -1;
}

uint32_t vocabulary_find_bytes(const struct tokenizer *tokenizer, struct text bytes)
{
    char spelled[MAX_TOKEN_BYTES + 2];
    size_t length = 0;
    for (size_t i = 0; i < bytes.length; i++) {
        if (length > MAX_TOKEN_BYTES)
            return NO_ID;
        unsigned character = spelling_of((uint8_t)bytes.bytes[i]);
        if (character >= 0x80)
            spelled[length++] = (char)(0xc0 | character >> 6);
        spelled[length++] = (char)(character < 0x80 ? character : 0x80 | (character & 0x3f));
    }
    return vocabulary_find(tokenizer, (struct text){length ? spelled : "", length});
}

void vocabulary_find_byte_tokens(struct tokenizer *tokenizer)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        tokenizer->byte_ids[byte] =
            tokenizer->kind == BYTE_LEVEL_BPE
                ? vocabulary_find_bytes(tokenizer, (struct text){&(char){(char)byte}, 1})
                : vocabulary_find(tokenizer, TEXT(name));
    }
}

/* ---- From ids to text ---- */

static uint16_t header_of(const struct vocabulary *vocabulary, uint32_t id)
{
    uint16_t header = 0;
    if (id < vocabulary->places.count && vocabulary->places.items[id])
        memcpy(&header, vocabulary->spellings.items + vocabulary->places.items[id] - sizeof header,
               sizeof header);
    return header;
}

struct text tokenizer_spelling(const struct tokenizer *tokenizer, uint32_t id)
{
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    size_t length = header_of(vocabulary, id) & ((1U << KIND_SHIFT) - 1);
    return (struct text){length ? vocabulary->spellings.items + vocabulary->places.items[id] : "",
                         length};
}

uint64_t tokenizer_fingerprint(const struct tokenizer *tokenizer)
{
    uint64_t value = 0;
    for (uint32_t id = 0; id < tokenizer->vocabulary.places.count; id++)
        value = fingerprint_text(tokenizer_spelling(tokenizer, id).bytes, value);
    return value;
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, uint32_t id)
{
    return header_of(&tokenizer->vocabulary, id) >> KIND_SHIFT == TOKEN_SPECIAL;
}

static struct text decode_bytes(struct text token, char *decoded)
{
    size_t length = 0;
    for (size_t at = 0; at < token.length;) {
        int byte = byte_of(character_after(token.bytes, &at));
        if (byte < 0)
            return token;
        decoded[length++] = (char)byte;
    }
    return (struct text){decoded, length};
}

static struct text decode_characters(struct text token, char *decoded)
{
    if (token.length == strlen("<0x00>") && !memcmp(token.bytes, "<0x", 3) &&
        isxdigit((uint8_t)token.bytes[3]) && isxdigit((uint8_t)token.bytes[4]) &&
        token.bytes[5] == '>') {
        *decoded = (char)strtol(token.bytes + 3, NULL, 16);
        return (struct text){decoded, 1};
    }
    size_t length = 0;
    for (size_t at = 0; at < token.length; length++) {
        bool is_mark = !strncmp(token.bytes + at, SPACE_MARK, strlen(SPACE_MARK));
        decoded[length] = (char)(is_mark ? ' ' : token.bytes[at]);
        at += is_mark ? strlen(SPACE_MARK) : 1;
    }
    return (struct text){decoded, length};
}

/* A word's first piece follows a space, unless it is one of the signs that close a phrase. */
static struct text decode_word_piece(const char *continuation, struct text token, bool is_first,
                                     char *decoded)
{
    size_t mark = strlen(continuation);
    if (is_first || strchr(".,?!", *token.bytes))
        return token;
    if (!strncmp(token.bytes, continuation, mark))
        return (struct text){token.bytes + mark, token.length - mark};
    *decoded = ' ';
    memcpy(decoded + 1, token.bytes, token.length);
    return (struct text){decoded, token.length + 1};
}

ebb_status tokenizer_decode(struct tokenizer *tokenizer, uint32_t id, bool is_first,
                            struct text *piece, ebb_error *error)
{
    (void)error;
    enum token_kind kind = header_of(&tokenizer->vocabulary, id) >> KIND_SHIFT;
    *piece = kind == TOKEN_SPECIAL ? TEXT("") : tokenizer_spelling(tokenizer, id);
    if (!piece->length)
        return EBB_OK;
    if (tokenizer->kind == WORD_PIECE)
        *piece = decode_word_piece(tokenizer->continuation, *piece, is_first, tokenizer->decoded);
    else if (tokenizer->kind == CHARACTER_BPE)
        *piece = decode_characters(*piece, tokenizer->decoded);
    else if (kind == TOKEN_SPELLED)
        *piece = decode_bytes(*piece, tokenizer->decoded);
    if (is_first && tokenizer->adds_first_space && *piece->bytes == ' ')
        *piece = (struct text){piece->bytes + 1, piece->length - 1};
    return EBB_OK;
}

uint64_t vocabulary_bytes(const struct tokenizer *tokenizer)
{
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    return table_bytes(&vocabulary->ids) + vector_bytes(&vocabulary->spellings) +
           vector_bytes(&vocabulary->places) + table_bytes(&tokenizer->merges) +
           (tokenizer->joinable ? JOINABLE_BYTES : 0);
}

void vocabulary_free(struct tokenizer *tokenizer)
{
    table_free(&tokenizer->vocabulary.ids);
    vector_free(&tokenizer->vocabulary.spellings);
    vector_free(&tokenizer->vocabulary.places);
    table_free(&tokenizer->merges);
    free(tokenizer->joinable);
}
