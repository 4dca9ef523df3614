/* DistilBERT: BERT under other names, without token types. Sinusoidal positions are in its files.
 */
#include "model/architectures/families/families.h"

#include "model/architectures/encoder.h"

static const struct encoder_modules modules = {
    "transformer.layer.", {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
    "attention.out_lin",  "sa_layer_norm",
    "ffn.lin1",           "ffn.lin2",
    "output_layer_norm",
};

void family_distilbert(struct net *net)
{
    struct encoder encoder = {&modules, net_config_size(net, "vocab_size", 30522),
                              .epsilon = 1e-12};
    encoder.width = net_config_size(net, "dim", 768);
    encoder.inner_width = net_config_size(net, "hidden_dim", 3072);
    encoder.layers = net_config_integer(net, "n_layers", 6, 1, MAX_LAYERS);
    encoder.heads = net_config_size(net, "n_heads", 12);
    encoder.positions = net_config_size(net, "max_position_embeddings", 512);
    encoder.padding_row = net_config_padding_row(net, 0, encoder.vocabulary);
    encoder.activation = net_config_text(net, "activation", "gelu");
    encoder.dropout = net_config_ratio(net, "dropout", 0.1f);
    encoder.attention_dropout = net_config_ratio(net, "attention_dropout", 0.1f);
    encoder.classifier_dropout = net_config_ratio(net, "seq_classif_dropout", 0.2f);

    struct flow x = encoder_build(net, &encoder);
    if (encoder_classify_tokens(net, x, encoder.dropout))
        return;
    int64_t classes = encoder_begin_classifier(net, "classifier.weight");
    x = net_classifier(net, "pre_classifier", net_first_token(net, x), x.width);
    x = net_dropout(net, net_apply(net, "Relu", NULL, x), encoder.classifier_dropout);
    net_class_output(net, net_classifier(net, "classifier", x, classes));
}
