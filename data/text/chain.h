/* Puts a tokenizer's steps together, for the readers of each kind of file. */
#ifndef DATA_TEXT_CHAIN_H
#define DATA_TEXT_CHAIN_H

#include "data/text/steps.h"

/* What GPT-2 cuts words at, and with it Hugging Face's ByteLevel step. */
#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

#define BERT_CONTINUATION "##"
#define BERT_WORD_CHARACTERS 100

struct bert_normalizer {
    bool cleans, spaces_chinese, strips_accents, lowers;
};

ebb_status chain_add(struct tokenizer *tokenizer, struct step step, ebb_error *error);
ebb_status chain_add_map(struct tokenizer *tokenizer, character_map *map, ebb_error *error);
ebb_status chain_add_pattern(struct tokenizer *tokenizer, const char *pattern, bool is_literal,
                             enum gaps gaps, ebb_error *error);
ebb_status chain_add_prefix(struct tokenizer *tokenizer, const char *prefix,
                            enum prefixing prefixing, ebb_error *error);

/* Both are single characters. */
ebb_status chain_add_replace(struct tokenizer *tokenizer, struct text replaced,
                             struct text replacement, ebb_error *error);

/* Adds nothing if there are none. */
ebb_status chain_add_tokens(struct tokenizer *tokenizer, const struct added_tokens *added,
                            ebb_error *error);

ebb_status chain_add_bert_normalizer(struct tokenizer *tokenizer, struct bert_normalizer settings,
                                     ebb_error *error);
ebb_status chain_add_bert_words(struct tokenizer *tokenizer, ebb_error *error);

/* Adds the last step, by the tokenizer's kind. The vocabulary has been read. */
ebb_status chain_finish(struct tokenizer *tokenizer, ebb_error *error);

/* Puts a token through the steps from `first` on, and adds the result to the normalized tokens. */
ebb_status chain_add_normalized_token(struct tokenizer *tokenizer, size_t first, struct text token,
                                      uint64_t entry, ebb_error *error);

/* The whole chain of BERT, for a file that has its vocabulary and no description of steps. */
ebb_status chain_make_bert(struct tokenizer *tokenizer, struct bert_normalizer settings,
                           ebb_error *error);

#endif
