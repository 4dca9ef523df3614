/* What a language model's architecture notes as it is built, for its cache and packed batches. */
#ifndef MODEL_DECODING_MARKS_H
#define MODEL_DECODING_MARKS_H

#include "model/model.h"

struct attention_mark {
    const struct model_tensor *queries, *keys, *values; /* [batch, length, heads, head width] */
    const struct model_tensor *result;                  /* with its heads joined */
    int64_t key_heads, head_width, window;
    float scale, dropout;
    const struct attention_mark *earlier;
};

/*
 * But for `positions` and the attentions, no node lets one token's result depend on another token,
 * or on its place.
 */
struct decoder_marks {
    const struct model_tensor *positions; /* [length] */
    const struct model_tensor *hidden; /* what the head reads; NULL unless it scores next tokens */
    int64_t context_tokens;            /* that the model was made for; 0 if it does not say */
    const struct attention_mark *last_attention;
};

#endif
