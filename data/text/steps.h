/*
 * The inside of a tokenizer: a chain of steps. Each cuts the runs of text that it is fed into
 * shorter runs for the next, and the last merges the bytes of each run, a word, into ids. A step
 * holds back text only while what follows could change how it is cut.
 */
#ifndef DATA_TEXT_STEPS_H
#define DATA_TEXT_STEPS_H

#include "base/sizes.h"
#include "base/table.h"
#include "data/text/tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MAX_STEPS 16
#define MAX_TOKEN_BYTES 4096
#define NO_ID UINT32_MAX

/* Tokens that are found in the text as they stand. */
struct added_tokens {
    struct table tokens;     /* by the fingerprint of the text: an id, and the flags below */
    VECTOR(size_t) lengths;  /* those that occur, the longest first */
    bool is_first_byte[256]; /* of any */
    bool has_strip, has_leading_space;
};
#define STRIPS_LEFT ((uint64_t)1 << 32)
#define STRIPS_RIGHT ((uint64_t)1 << 33)

struct step;

/* Passes on a leading part of `text` and sets `used` to its length: all, if the run `ends` here. */
typedef ebb_status step_cut(struct step *step, struct text text, bool ends, size_t *used,
                            ebb_error *error);

struct step {
    step_cut *cut;
    struct tokenizer *tokenizer;
    VECTOR(char) held;
    size_t retry_bytes; /* twice what the last cut left, so that a long run is scanned few times */

    const struct added_tokens *added; /* for cut_added */
    pcre2_code *pattern;              /* this and the next two for cut_pattern */
    pcre2_match_data *match;
    bool drops_gaps;
    bool is_in_run; /* for cut_prefix_space */
};

typedef VECTOR(uint32_t) id_list;

struct tokenizer {
    struct id_sink sink;
    uint64_t room_bytes, lent_bytes;
    struct step steps[MAX_STEPS];
    size_t step_count;
    struct added_tokens raw_tokens, normalized_tokens; /* found before and after normalizing */
    id_list opening, closing;                          /* around a document */

    struct table vocabulary; /* ids, by the fingerprint of the token as the file spells it */
    struct table merges;     /* rank << 32 | id, by pair_key() */
    uint32_t byte_ids[256];  /* NO_ID for a byte that is left out */
    bool prefers_whole_words;
    id_list scratch;
};

static inline uint64_t pair_key(uint32_t left, uint32_t right)
{
    return (uint64_t)left << 32 | right;
}

static inline ebb_status tokenizer_put(const struct tokenizer *tokenizer, uint32_t id,
                                       ebb_error *error)
{
    return tokenizer->sink.put(tokenizer->sink.context, id, error);
}

/* Fails unless the room holds `more_bytes` beside what the tokenizer has. */
ebb_status tokenizer_check_room(const struct tokenizer *tokenizer, uint64_t more_bytes,
                                const char *purpose, ebb_error *error);

/* Fills the tables and makes the steps. */
ebb_status tokenizer_load(struct tokenizer *tokenizer, const char *path, ebb_error *error);

/* Feeds the step after `step`. */
ebb_status step_pass_on(struct step *step, struct text text, bool ends, ebb_error *error);

step_cut cut_added, cut_nfc, cut_pattern, cut_prefix_space, cut_word;

ebb_status added_tokens_put(struct added_tokens *added, struct text token, uint64_t entry,
                            ebb_error *error);

/* Takes Oniguruma's syntax, as far as PCRE2 can be made to agree with it. */
ebb_status step_set_pattern(struct step *step, const char *pattern, bool is_literal,
                            ebb_error *error);

/* The id of the token for these bytes, or NO_ID. */
uint32_t vocabulary_find(const struct tokenizer *tokenizer, struct text bytes);

#endif
