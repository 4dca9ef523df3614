/*
 * The layers that all transformers share, with Hugging Face's names and first weights. Activations
 * are [batch, length, width], or [batch, length, heads, head width] once they are split.
 */
#ifndef MODEL_ARCHITECTURES_TRANSFORMER_H
#define MODEL_ARCHITECTURES_TRANSFORMER_H

#include "model/architectures/config.h"

#define TRANSFORMER_DEVIATION 0.02f

/* ---- Sequences ---- */

struct tokens {
    const char *ids;
    const char *positions; /* [length]: 0, 1, 2 and so on */
};

/* Adds the input `input_ids`. `most_positions` is 0 unless a table of positions limits them. */
struct tokens net_tokens(struct net *net, int64_t most_positions);

/* Another integer input of that shape. */
const char *net_token_input(struct net *net, const char *name);

/* ---- Layers ---- */

/* Looks `indices` up in a new table. `padding_row`, which may be NO_ROW, gets no gradient. */
struct flow net_embedding(struct net *net, const char *module, const char *indices,
                          struct shape table, int64_t padding_row);

/* nn.Linear on a sequence. */
struct flow net_project(struct net *net, const char *module, struct flow x, int64_t width,
                        bool has_bias);
struct flow net_add_bias(struct net *net, const char *module, struct flow x);
struct flow net_scale(struct net *net, struct flow x, double factor);
struct flow net_layer_norm(struct net *net, const char *module, struct flow x, double epsilon);
const char *net_reshape(struct net *net, const char *x, struct shape shape);

/* ---- Attention ---- */

struct attention_settings {
    int64_t heads, head_width;
    int64_t key_heads; /* each serves a group of consecutive heads; 0 is as many as `heads` */
    double scale;      /* of the scores */
    float dropout;
    const char *blocked; /* [queries, keys]: true where a query may not see a key; or NULL */
    int64_t window;      /* that `blocked` was made with */
    const char *added;   /* to the scores; or NULL */
};

/* For heads that split `width` evenly, with the usual scale and no mask. */
struct attention_settings net_even_heads(struct net *net, int64_t width, int64_t heads,
                                         float dropout);

/* For `blocked`: a query sees the last `window` keys up to its own, or with 0 all of those. */
const char *net_causal_mask(struct net *net, const char *positions, int64_t window);

/* For `added`, from an input that is 0 where a sequence is padding. */
const char *net_padding_mask(struct net *net, const char *attended);

/* The result's width is a head's. */
struct flow net_split_heads(struct net *net, struct flow x, int64_t head_width);

/* Takes split heads, and gives them joined. */
struct flow net_attend(struct net *net, const struct attention_settings *settings,
                       struct flow queries, struct flow keys, struct flow values);

/* The same on three projections of `x` with the given modules. */
struct flow net_self_attention(struct net *net, const struct attention_settings *settings,
                               const char *const modules[3], struct flow x, bool has_bias);

/* ---- Heads ---- */

/* [batch, width] */
struct flow net_first_token(struct net *net, struct flow x);

/* nn.Linear on that. */
struct flow net_classifier(struct net *net, const char *module, struct flow x, int64_t width);

/* Makes `x` the output, with scores for each token. */
void net_token_output(struct net *net, struct flow x);

/* What follows a decoder's last norm. */
struct decoder_head {
    const char *table; /* the full name of the embedding's weight */
    int64_t vocabulary;
    bool is_tied_by_default;
    double logit_cap; /* 0 is none */
};

/* Scores the next token, or classifies the last one if the model was saved as a classifier. */
void net_decoder_head(struct net *net, const struct decoder_head *head, const struct tokens *tokens,
                      struct flow x);

#endif
