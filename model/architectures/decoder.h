/* The decoder of Llama and its descendants: RMSNorm, rotary positions and a gated feed-forward. */
#ifndef MODEL_ARCHITECTURES_DECODER_H
#define MODEL_ARCHITECTURES_DECODER_H

#include "model/architectures/rotary.h"

struct decoder {
    /* A family gives its defaults for these, and decoder_read_sizes() the configuration's values.
     */
    int64_t vocabulary, width, inner_width, layers, heads;
    int64_t key_heads;  /* 0 is as many as `heads` */
    int64_t head_width; /* 0 is `width` over `heads` */
    int64_t padding_row;

    /* The family sets the rest. All zeros is Llama's way. */
    bool is_tied_by_default;
    const char *activation;
    bool biases_heads, biases_attention_output, biases_feed_forward;
    bool norms_heads;    /* of queries and keys, before they are turned */
    bool norms_branches; /* before they join the residual stream */
    bool norms_add_one;  /* to their weights */
    double embedding_scale, score_scale, logit_cap;

    /* A local layer's query sees `window` keys. `layer_types` says which, or else these two do. */
    int64_t window;
    int64_t first_local_layer;
    int64_t global_period; /* every so many-th layer is not local */
    const struct rotary_keys *global_rotary, *local_rotary;
};

void decoder_read_sizes(struct net *net, struct decoder *decoder);

/* Qwen's keys for local layers. */
void decoder_read_optional_window(struct net *net, struct decoder *decoder);

void decoder_build(struct net *net, const struct decoder *decoder);

#endif
