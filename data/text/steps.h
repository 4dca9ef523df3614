/*
 * The inside of a tokenizer: a chain of steps. Each changes the runs of text that it is fed, or
 * cuts them into shorter runs for the next, and the last turns each run, a word, into ids. A step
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
#define MAX_MARK_BYTES 16
#define MAX_ID (1 << 24)
#define NO_ID UINT32_MAX

/* SentencePiece's stand-in for a space, U+2581. */
#define SPACE_MARK "\xe2\x96\x81"

#define TEXT(string) ((struct text){string, strlen(string)})

/* Tokens that are found in the text as they stand. */
struct added_tokens {
    struct table tokens;     /* by the fingerprint of the text: an id, and the flags below */
    VECTOR(size_t) lengths;  /* those that occur, the longest first */
    bool is_first_byte[256]; /* of any */
    bool has_strip, has_leading_space;
};
#define STRIPS_LEFT ((uint64_t)1 << 32)
#define STRIPS_RIGHT ((uint64_t)1 << 33)

/* Bytes [from, to) of a step's input became [new_from, new_to) of its output. */
struct edit {
    size_t from, to, new_from, new_to;
};

/* Leads from a place in what a step has passed on back to the place in what it was fed. */
struct alignment {
    size_t taken, passed;
    VECTOR(struct edit) edits; /* that change a length; kept only while spans are wanted */
    size_t next;               /* the first that no token has passed */
    struct edit last;          /* the one before that */
};

enum gaps {
    GAPS_ISOLATED, /* what lies between two matches is a run of its own */
    GAPS_DROPPED,
    GAPS_JOINED, /* to the match that follows */
};

enum prefixing {
    PREFIX_EACH_RUN,
    PREFIX_WHERE_MISSING,
    PREFIX_FIRST_WHERE_MISSING, /* to the text's first run alone */
};

struct step;

/* Passes on a leading part of `text` and sets `used` to its length: all, if the run `ends` here. */
typedef ebb_status step_cut(struct step *step, struct text text, bool ends, size_t *used,
                            ebb_error *error);

/* Writes what one character becomes, which is at most MAX_MAPPED others, and returns how many. */
#define MAX_MAPPED 3
typedef size_t character_map(const struct step *step, int32_t character, int32_t *mapped);

struct step {
    step_cut *cut;
    struct tokenizer *tokenizer;
    VECTOR(char) held;
    size_t retry_bytes; /* twice what the last cut left, so that a long run is scanned few times */
    struct alignment alignment;

    const struct added_tokens *added; /* for cut_added */
    pcre2_code *pattern;              /* this and the next two for cut_pattern */
    pcre2_match_data *match;
    enum gaps gaps;
    char prefix[MAX_MARK_BYTES]; /* this and the next two for cut_prefix */
    enum prefixing prefixing;
    bool is_in_run;
    character_map *map;            /* for cut_characters */
    int32_t replaced, replacement; /* for map_replace */
    bool composes;                 /* for cut_canonical */
};

typedef VECTOR(uint32_t) id_list;

enum tokenizer_kind {
    BYTE_LEVEL_BPE,
    CHARACTER_BPE, /* SentencePiece's */
    WORD_PIECE,
};

enum token_kind {
    TOKEN_SPELLED, /* in the manner of the tokenizer's kind */
    TOKEN_LITERAL,
    TOKEN_SPECIAL,
};

struct vocabulary {
    struct table ids;       /* by the fingerprint of the spelling: rank << 32 | id */
    VECTOR(char) spellings; /* each behind 16 bits that hold its length and kind */
    id_list places;         /* by id: where its spelling starts, or 0 */
};

struct tokenizer {
    struct id_sink sink;
    struct span_sink spans; /* takes the ids instead, while it has a function */
    uint64_t room_bytes, lent_bytes;
    struct step steps[MAX_STEPS];
    size_t step_count;
    bool has_started;                                  /* the text's first run is past */
    struct added_tokens raw_tokens, normalized_tokens; /* found before and after normalizing */
    id_list opening, closing;                          /* the template's */
    uint32_t end_of_text;                              /* closes a document if that does not */
    struct special_tokens specials;

    enum tokenizer_kind kind;
    struct vocabulary vocabulary;
    struct table merges;    /* rank << 32 | id, by pair_key() */
    bool merges_by_score;   /* there are none: any two tokens that spell a third are joined */
    uint8_t *joinable;      /* a Bloom filter of the pairs of characters that a merge joins */
    uint32_t byte_ids[256]; /* NO_ID for a byte that is left out */
    uint32_t unknown_id;
    bool prefers_whole_words, falls_back_to_bytes, fuses_unknowns;
    bool adds_first_space;
    char continuation[MAX_MARK_BYTES]; /* in front of a word's later pieces, as "##" */
    size_t most_word_characters;
    id_list scratch;
    char decoded[MAX_TOKEN_BYTES + 1];
};

static inline uint64_t pair_key(uint32_t left, uint32_t right)
{
    return (uint64_t)left << 32 | right;
}

/* Fails unless the room holds `more_bytes` beside what the tokenizer has. */
ebb_status tokenizer_check_room(const struct tokenizer *tokenizer, uint64_t more_bytes,
                                const char *purpose, ebb_error *error);

/* Fills the tables and makes the steps. */
ebb_status tokenizer_load(struct tokenizer *tokenizer, const char *path, ebb_error *error);

/* ---- What a step does with its text. Each byte that it uses is counted once. ---- */

ebb_status step_feed(struct step *step, struct text text, bool ends, ebb_error *error);

/* Counts `bytes` of its input as having become `new_bytes`, which it feeds the next step itself. */
ebb_status step_count_edit(struct step *step, size_t bytes, size_t new_bytes, ebb_error *error);

/* Feeds the next step with text that is unchanged. */
ebb_status step_pass_on(struct step *step, struct text text, bool ends, ebb_error *error);

/* Gives out the id of the next `bytes` of its input. */
ebb_status step_put(struct step *step, uint32_t id, size_t bytes, ebb_error *error);

step_cut cut_added, cut_canonical, cut_characters, cut_pattern, cut_prefix;
step_cut cut_byte_word, cut_character_word, cut_word_pieces; /* the last, by the tokenizer's kind */

character_map map_clean, map_space_chinese, map_drop_accents, map_drop_marks, map_lower,
    map_replace;

ebb_status added_tokens_put(struct added_tokens *added, struct text token, uint64_t entry,
                            ebb_error *error);

/* Takes Oniguruma's syntax, as far as PCRE2 can be made to agree with it. */
ebb_status step_set_pattern(struct step *step, const char *pattern, bool is_literal,
                            ebb_error *error);

#endif
