/*
 * A byte-level BPE tokenizer, read from Hugging Face's tokenizer.json. It gives the same ids as
 * theirs, and refuses a file for which it could not. Text passes through in pieces of any size.
 */
#ifndef DATA_TEXT_TOKENIZER_H
#define DATA_TEXT_TOKENIZER_H

#include "data/text/reader.h"

struct tokenizer;

struct id_sink {
    ebb_status (*put)(void *context, uint32_t id, ebb_error *error);
    void *context;
};

/* It holds at most `room_bytes`, and fails with EBB_NO_PLAN where it would need more. */
ebb_status tokenizer_open(const char *path, uint64_t room_bytes, struct id_sink sink,
                          struct tokenizer **tokenizer, ebb_error *error);
void tokenizer_close(struct tokenizer *tokenizer);

/*
 * A document is its beginning, any number of pieces, and its end. The first and last add the
 * special tokens of the file's template. Where that closes with none, the end adds the end-of-text
 * token.
 */
ebb_status tokenizer_begin(struct tokenizer *tokenizer, ebb_error *error);
ebb_status tokenizer_feed(struct tokenizer *tokenizer, struct text piece, ebb_error *error);
ebb_status tokenizer_end(struct tokenizer *tokenizer, ebb_error *error);

/* Sets aside that much of the room for the caller, in place of what was set aside before. */
ebb_status tokenizer_lend(struct tokenizer *tokenizer, uint64_t bytes, const char *purpose,
                          ebb_error *error);

#endif
