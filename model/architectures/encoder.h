/* The text encoder of BERT and its descendants, whose norms follow the residual sums. */
#ifndef MODEL_ARCHITECTURES_ENCODER_H
#define MODEL_ARCHITECTURES_ENCODER_H

#include "model/architectures/transformer.h"

struct encoder_modules {
    const char *layers; /* in front of a layer's number */
    const char *heads[3], *attention_output, *attention_norm;
    const char *widening, *narrowing, *output_norm;
};

struct encoder {
    const struct encoder_modules *modules;
    int64_t vocabulary, width, inner_width, layers, heads, positions;
    int64_t token_types; /* 0 leaves their table out */
    int64_t padding_row;
    bool
        counts_from_padding; /* positions begin after the padding row, which padding itself takes */
    const char *activation;
    double epsilon;
    float dropout, attention_dropout, attention_output_dropout, classifier_dropout;
};

/* From the keys and with the modules of BERT, which RoBERTa shares. */
struct encoder encoder_read_bert(struct net *net, int64_t vocabulary, int64_t padding_row);

/* Adds the inputs, the embeddings and the layers under the net's base prefix. */
struct flow encoder_build(struct net *net, const struct encoder *encoder);

/* Adds the head of a model that was saved as a token classifier. False for any other. */
bool encoder_classify_tokens(struct net *net, struct flow x, float dropout);

/*
 * The classes of a sequence classifier, whose last weight is `last_weight`. Any other model's head
 * is left out, and the weights that follow are fresh.
 */
int64_t encoder_begin_classifier(struct net *net, const char *last_weight);

#endif
