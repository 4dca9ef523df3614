/* A tokenizer's tables: its tokens by spelling and by id, and its merges. */
#ifndef DATA_TEXT_VOCABULARY_H
#define DATA_TEXT_VOCABULARY_H

#include "data/text/steps.h"

/* Of two pairs that each spell a token, the one of lower `rank` is joined first, if by score. */
ebb_status vocabulary_add(struct tokenizer *tokenizer, struct text spelling, uint32_t id,
                          uint32_t rank, ebb_error *error);

/* Says how the id is decoded, in place of what was said before. */
ebb_status vocabulary_name(struct tokenizer *tokenizer, struct text spelling, uint32_t id,
                           enum token_kind kind, ebb_error *error);

/* `entry` is an id with STRIPS_LEFT and STRIPS_RIGHT. */
ebb_status vocabulary_add_whole(struct tokenizer *tokenizer, struct added_tokens *added,
                                struct text token, uint64_t entry, ebb_error *error);

/* Merges come in the order of their ranks, after all tokens. */
ebb_status vocabulary_add_merge(struct tokenizer *tokenizer, struct text left, struct text right,
                                uint32_t rank, ebb_error *error);

/* "left right" as its two parts, which are empty if it has no space. */
void merge_split(struct text both, struct text *left, struct text *right);

/* Fills `byte_ids`, after all tokens. */
void vocabulary_find_byte_tokens(struct tokenizer *tokenizer);

/* These three return NO_ID for what is not there. The second is for a byte-level vocabulary. */
uint32_t vocabulary_find(const struct tokenizer *tokenizer, struct text spelling);
uint32_t vocabulary_find_bytes(const struct tokenizer *tokenizer, struct text bytes);
uint32_t vocabulary_find_added(const struct tokenizer *tokenizer, struct text token);

/* False only if no token holds these two characters side by side. */
bool vocabulary_may_join(const struct tokenizer *tokenizer, int32_t left, int32_t right);

uint64_t vocabulary_bytes(const struct tokenizer *tokenizer);
void vocabulary_free(struct tokenizer *tokenizer);

#endif
