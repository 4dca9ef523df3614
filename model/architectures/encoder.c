#include "model/architectures/encoder.h"

#include "base/sizes.h"

static const struct encoder_modules bert_modules = {
    "encoder.layer.",
    {"attention.self.query", "attention.self.key", "attention.self.value"},
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
};

struct encoder encoder_read_bert(struct net *net, int64_t vocabulary, int64_t padding_row)
{
    net_config_expect(net, "position_embedding_type", "absolute");
    net_config_refuse_if_set(net, "is_decoder");
    struct encoder encoder = {&bert_modules, net_config_size(net, "vocab_size", vocabulary)};
    encoder.width = net_config_size(net, "hidden_size", 768);
    encoder.inner_width = net_config_size(net, "intermediate_size", 3072);
    encoder.layers = net_config_integer(net, "num_hidden_layers", 12, 1, MAX_LAYERS);
    encoder.heads = net_config_size(net, "num_attention_heads", 12);
    encoder.positions = net_config_size(net, "max_position_embeddings", 512);
    encoder.token_types = net_config_size(net, "type_vocab_size", 2);
    encoder.padding_row = net_config_padding_row(net, padding_row, encoder.vocabulary);
    encoder.activation = net_config_text(net, "hidden_act", "gelu");
    encoder.epsilon = net_config_real(net, "layer_norm_eps", 1e-12);
    encoder.dropout = net_config_ratio(net, "hidden_dropout_prob", 0.1f);
    encoder.attention_dropout = net_config_ratio(net, "attention_probs_dropout_prob", 0.1f);
    encoder.attention_output_dropout = encoder.dropout;
    encoder.classifier_dropout = net_config_ratio(net, "classifier_dropout", encoder.dropout);
    return encoder;
}

/* ---- Embeddings ---- */

static const char *positions_after_padding(struct net *net, const char *ids, int64_t padding_row)
{
    const char *padding = net_int(net, padding_row);
    const char *counts = NODE(net, "Not", NULL, NODE(net, "Equal", NULL, ids, padding));
    counts = NODE(net, "Cast", "to=7", counts);
    const char *places = NODE(net, "CumSum", NULL, counts, net_int(net, 1));
    return NODE(net, "Add", NULL, NODE(net, "Mul", NULL, places, counts), padding);
}

static struct flow embeddings(struct net *net, const struct encoder *encoder,
                              const struct tokens *tokens)
{
    int64_t width = encoder->width;
    struct flow x = net_embedding(net, "word_embeddings", tokens->ids,
                                  SHAPE(encoder->vocabulary, width), encoder->padding_row);
    if (encoder->token_types) {
        const char *types =
            encoder->token_types > 1 ? net_token_input(net, "token_type_ids") : net_int(net, 0);
        x = net_add(net, x,
                    net_embedding(net, "token_type_embeddings", types,
                                  SHAPE(encoder->token_types, width), NO_ROW));
    }
    int64_t padding_row = encoder->counts_from_padding ? encoder->padding_row : NO_ROW;
    const char *positions = encoder->counts_from_padding
                                ? positions_after_padding(net, tokens->ids, padding_row)
                                : tokens->positions;
    x = net_add(net, x,
                net_embedding(net, "position_embeddings", positions,
                              SHAPE(encoder->positions, width), padding_row));
    return net_dropout(net, net_layer_norm(net, "LayerNorm", x, encoder->epsilon),
                       encoder->dropout);
}

/* ---- Layers ---- */

static struct flow layer(struct net *net, const struct encoder *encoder,
                         const struct attention_settings *attention, struct flow x)
{
    const struct encoder_modules *modules = encoder->modules;
    struct flow y = net_self_attention(net, attention, modules->heads, x, true);
    y = net_project(net, modules->attention_output, y, x.width, true);
    x = net_add(net, x, net_dropout(net, y, encoder->attention_output_dropout));
    x = net_layer_norm(net, modules->attention_norm, x, encoder->epsilon);
    y = net_project(net, modules->widening, x, encoder->inner_width, true);
    y = net_project(net, modules->narrowing, net_activate(net, encoder->activation, y), x.width,
                    true);
    x = net_add(net, x, net_dropout(net, y, encoder->dropout));
    return net_layer_norm(net, modules->output_norm, x, encoder->epsilon);
}

struct flow encoder_build(struct net *net, const struct encoder *encoder)
{
    int64_t reserved = encoder->counts_from_padding ? encoder->padding_row + 1 : 0;
    net_require(net, reserved < encoder->positions,
                "its pad_token_id leaves no position for a token");
    struct tokens tokens = net_tokens(net, encoder->positions - reserved);
    struct attention_settings attention =
        net_even_heads(net, encoder->width, encoder->heads, encoder->attention_dropout);
    attention.added = net_padding_mask(net, net_token_input(net, "attention_mask"));
    net_ignore(net, "*embeddings.position_ids");
    net_ignore(net, "*embeddings.token_type_ids");

    net->scope = net_text(net, "%sembeddings.", net->base_prefix);
    struct flow x = embeddings(net, encoder, &tokens);
    for (int index = 0; index < encoder->layers && net_is_good(net); index++) {
        net->scope = net_text(net, "%s%s%d.", net->base_prefix, encoder->modules->layers, index);
        x = layer(net, encoder, &attention, x);
    }
    net->scope = "";
    return x;
}

/* ---- Heads ---- */

bool encoder_classify_tokens(struct net *net, struct flow x, float dropout)
{
    if (!net_config_saved_as(net, "ForTokenClassification"))
        return false;
    net_ignore(net, "*pooler.dense.*");
    x = net_dropout(net, x, dropout);
    net_token_output(net, net_project(net, "classifier", x, net_config_classes(net), true));
    return true;
}

int64_t encoder_begin_classifier(struct net *net, const char *last_weight)
{
    static const char *const other_heads[] = {
        "cls.*", "lm_head.*", "vocab_*", "qa_outputs.*", "classifier.*", "pre_classifier.*",
    };
    bool has_classifier = json_array_size(net_config(net, "architectures"))
                              ? net_config_saved_as(net, "ForSequenceClassification")
                              : !net->files || net_find(net, last_weight);
    if (has_classifier)
        return net_config_classes(net);
    for (size_t i = 0; i < COUNT_OF(other_heads); i++)
        net_ignore(net, other_heads[i]);
    net_begin_missing_head(net);
    return PLACEHOLDER_CLASSES;
}
