/* GPT-2: learned positions, LayerNorm before each branch, and matrices stored as [in, out]. */
#include "model/architectures/families/families.h"

#include "model/architectures/transformer.h"

#include <math.h>

struct gpt2 {
    int64_t layers, inner_width;
    const char *activation;
    double epsilon;
    float residual_dropout;
};

static struct flow dense(struct net *net, const char *module, struct flow x, int64_t width,
                         float deviation)
{
    const char *weight =
        net_weight(net, module, "weight", SHAPE(x.width, width), NORMAL(deviation));
    return net_add_bias(net, module,
                        (struct flow){NODE(net, "MatMul", NULL, x.name, weight), width});
}

/* One product makes the queries, the keys and the values, side by side. */
static struct flow attention(struct net *net, const struct attention_settings *settings,
                             struct flow x)
{
    int64_t width = x.width;
    x = dense(net, "attn.c_attn", x, 3 * width, TRANSFORMER_DEVIATION);
    struct flow parts[3];
    for (int i = 0; i < 3; i++) {
        const char *first = net_ints(net, SHAPE(i * width));
        const char *end = net_ints(net, SHAPE((i + 1) * width));
        const char *part = NODE(net, "Slice", NULL, x.name, first, end, net_ints(net, SHAPE(-1)));
        parts[i] = net_split_heads(net, (struct flow){part, width}, settings->head_width);
    }
    return net_attend(net, settings, parts[0], parts[1], parts[2]);
}

static struct flow layer(struct net *net, const struct gpt2 *gpt2,
                         const struct attention_settings *settings, struct flow x)
{
    float residual_deviation = TRANSFORMER_DEVIATION / sqrtf(2 * (float)gpt2->layers);
    struct flow y = attention(net, settings, net_layer_norm(net, "ln_1", x, gpt2->epsilon));
    y = dense(net, "attn.c_proj", y, x.width, residual_deviation);
    x = net_add(net, x, net_dropout(net, y, gpt2->residual_dropout));
    y = net_layer_norm(net, "ln_2", x, gpt2->epsilon);
    y = dense(net, "mlp.c_fc", y, gpt2->inner_width, TRANSFORMER_DEVIATION);
    y = dense(net, "mlp.c_proj", net_activate(net, gpt2->activation, y), x.width,
              residual_deviation);
    return net_add(net, x, net_dropout(net, y, gpt2->residual_dropout));
}

void family_gpt2(struct net *net)
{
    int64_t vocabulary = net_config_size(net, "vocab_size", 50257);
    int64_t width = net_config_size(net, "n_embd", 768);
    int64_t positions = net_config_size(net, "n_positions", 1024);
    struct gpt2 gpt2 = {net_config_integer(net, "n_layer", 12, 1, MAX_LAYERS)};
    gpt2.inner_width = net_config_size(net, "n_inner", 4 * width);
    gpt2.activation = net_config_text(net, "activation_function", "gelu_new");
    gpt2.epsilon = net_config_real(net, "layer_norm_epsilon", 1e-5);
    gpt2.residual_dropout = net_config_ratio(net, "resid_pdrop", 0.1f);
    struct attention_settings settings = net_even_heads(
        net, width, net_config_size(net, "n_head", 12), net_config_ratio(net, "attn_pdrop", 0.1f));
    double scale = net_config_flag(net, "scale_attn_weights", true) ? settings.scale : 1;
    bool scales_by_layer = net_config_flag(net, "scale_attn_by_inverse_layer_idx", false);
    net_ignore(net, "*.attn.bias"); /* the causal mask, in older files */
    net_ignore(net, "*.attn.masked_bias");

    struct tokens tokens = net_tokens(net, positions);
    settings.blocked = net_causal_mask(net, tokens.positions, 0);
    net->scope = "transformer.";
    struct flow x = net_embedding(net, "wte", tokens.ids, SHAPE(vocabulary, width), NO_ROW);
    x = net_add(net, x,
                net_embedding(net, "wpe", tokens.positions, SHAPE(positions, width), NO_ROW));
    x = net_dropout(net, x, net_config_ratio(net, "embd_pdrop", 0.1f));
    for (int index = 0; index < gpt2.layers && net_is_good(net); index++) {
        net->scope = net_text(net, "transformer.h.%d.", index);
        settings.scale = scales_by_layer ? scale / (index + 1) : scale;
        x = layer(net, &gpt2, &settings, x);
    }
    net->scope = "transformer.";
    struct decoder_head head = {"transformer.wte.weight", vocabulary, .is_tied_by_default = true};
    net_decoder_head(net, &head, &tokens, net_layer_norm(net, "ln_f", x, gpt2.epsilon));
}
