/*
 * A language model in the form that generates: it takes a few more tokens of one sequence, keeps
 * their keys and values in caches, and scores the token that follows one of them.
 */
#ifndef MODEL_DECODING_DECODING_H
#define MODEL_DECODING_DECODING_H

#include "model/decoding/marks.h"

/*
 * The caller looks the embeddings up. A step's plan is fixed, and so would have to bring in the
 * whole table for any one row.
 */
enum decoding_input {
    DECODING_EMBEDDINGS, /* F32 [1, tokens, width] */
    DECODING_POSITIONS,  /* I64 [1, tokens]; NO_TOKEN where the chunk is not full */
    DECODING_SCORED,     /* I64 [1]: which of the tokens the logits follow */
};

/* Fails, with advice, for a model that is not such a one. Else gives its table of embeddings. */
ebb_status decoding_find_table(const struct model *source, const struct model_tensor **table,
                               ebb_error *error);

/*
 * The inputs take `chunk_tokens`, and the caches `capacity`. It borrows the files and the constants
 * of `source`, which has a table. Free it whatever happens.
 */
ebb_status decoding_model_make(const struct model *source, int64_t chunk_tokens, int64_t capacity,
                               struct model *model, ebb_error *error);
void decoding_model_free(struct model *model);

/* What the caches take for each token. */
uint64_t decoding_token_bytes(const struct model *source);

#endif
