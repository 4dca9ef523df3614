/*
 * A tokenizer: byte-level BPE, SentencePiece's BPE or WordPiece. It gives the same ids as Hugging
 * Face's for their files, and as llama.cpp for a GGUF file, and refuses a file for which it could
 * not. Text passes through in pieces of any size.
 */
#ifndef DATA_TEXT_TOKENIZER_H
#define DATA_TEXT_TOKENIZER_H

#include "data/text/reader.h"

#include <limits.h>

#define MAX_STOP_IDS 8

struct model;
struct tokenizer;

struct id_sink {
    ebb_status (*put)(void *context, uint32_t id, ebb_error *error);
    void *context;
};

/* Each id comes with the bytes [first, end) of the text that it covers. */
struct span_sink {
    ebb_status (*put)(void *context, uint32_t id, size_t first, size_t end, ebb_error *error);
    void *context;
};

/* From tokenizer_config.json and generation_config.json, or from the keys of a GGUF file. */
struct special_tokens {
    const char *bos, *eos; /* their text, which is empty if the model has none */
    uint32_t stop_ids[MAX_STOP_IDS];
    size_t stop_count;
    int64_t pad_id; /* -1 if there is none */
    bool adds_bos;  /* a text starts with `opening_ids` */
    /* What the tokenizer's template puts around a text, such as [CLS] and [SEP]. */
    const uint32_t *opening_ids, *closing_ids;
    size_t opening_count, closing_count;
};

/* The path of the tokenizer that came with the model, or NULL. */
const char *tokenizer_path_of(const struct model *model);

/* The file that holds the vocabulary: `path` itself, or one in that folder. False if none does. */
bool tokenizer_find_file(const char *path, char file[PATH_MAX]);

/* Mixes the sizes and times of its files into `stamp`, as cache_stamp() does. */
ebb_status tokenizer_stamp(const char *path, uint64_t *stamp, ebb_error *error);

/*
 * `path` is a tokenizer.json, BERT's vocab.txt, a folder or an ONNX file with either, or a GGUF
 * file. The tokenizer holds at most `room_bytes`, and fails with EBB_NO_PLAN where it would need
 * more.
 */
ebb_status tokenizer_open(const char *path, uint64_t room_bytes, struct id_sink sink,
                          struct tokenizer **tokenizer, ebb_error *error);
void tokenizer_close(struct tokenizer *tokenizer);

void tokenizer_set_sink(struct tokenizer *tokenizer, struct id_sink sink);
const struct special_tokens *tokenizer_specials(const struct tokenizer *tokenizer);

/* Changes with any token or its id, whatever file they come from. */
uint64_t tokenizer_fingerprint(const struct tokenizer *tokenizer);

/* What it holds of the heap, with room for text on its way through. */
uint64_t tokenizer_bytes(const struct tokenizer *tokenizer);

/*
 * A document is its beginning, any number of pieces, and its end. The first and last add the
 * special tokens of the file's template. Where that closes with none, the end adds the end-of-text
 * token.
 */
ebb_status tokenizer_begin(struct tokenizer *tokenizer, ebb_error *error);
ebb_status tokenizer_feed(struct tokenizer *tokenizer, struct text piece, ebb_error *error);
ebb_status tokenizer_end(struct tokenizer *tokenizer, ebb_error *error);

/* A whole text, in which special tokens are recognised and to which none is added. */
ebb_status tokenizer_encode(struct tokenizer *tokenizer, struct text text, struct span_sink sink,
                            ebb_error *error);

/*
 * The bytes of one id in a stream, which last until the next call and may end inside a character.
 * A special token, or an id that the vocabulary lacks, has none. `is_first` leaves out the space
 * that the tokenizer puts in front of a text.
 */
ebb_status tokenizer_decode(struct tokenizer *tokenizer, uint32_t id, bool is_first,
                            struct text *piece, ebb_error *error);

/* The token as the vocabulary spells it, special or not. It is empty for an id that is not there.
 */
struct text tokenizer_spelling(const struct tokenizer *tokenizer, uint32_t id);

/* Whether the token is one of those that decode to nothing, such as the end of a turn. */
bool tokenizer_is_special(const struct tokenizer *tokenizer, uint32_t id);

/* Sets aside that much of the room for the caller, in place of what was set aside before. */
ebb_status tokenizer_lend(struct tokenizer *tokenizer, uint64_t bytes, const char *purpose,
                          ebb_error *error);

#endif
