/*
 * Positions come from net_tokens() alone, and tokens meet only in net_attend(). Generating and
 * packed batches rely on both: see model/decoding/marks.h.
 */
#include "model/architectures/decoder.h"

#include "base/sizes.h"
#include "model/architectures/transformer.h"

#include <math.h>

#define MAX_HEADS 1024

static const struct rotary_keys usual_rotary = {"rope_parameters", "rope_scaling", "rope_theta",
                                                1e4};

/* What the global layers share, or the local ones. */
struct reach {
    int64_t window;
    const char *blocked;
    struct rotary rotary;
};

struct stack {
    struct net *net;
    const struct decoder *decoder;
    struct tokens tokens;
    float epsilon, attention_dropout;
    struct reach global, local; /* each is made when its first layer is */
};

/* ---- The configuration ---- */

void decoder_read_sizes(struct net *net, struct decoder *decoder)
{
    decoder->vocabulary = net_config_size(net, "vocab_size", decoder->vocabulary);
    decoder->width = net_config_size(net, "hidden_size", decoder->width);
    decoder->inner_width = net_config_size(net, "intermediate_size", decoder->inner_width);
    decoder->layers = net_config_integer(net, "num_hidden_layers", decoder->layers, 1, MAX_LAYERS);
    int64_t heads = net_config_integer(net, "num_attention_heads", decoder->heads, 1, MAX_HEADS);
    decoder->heads = heads;
    decoder->key_heads = net_config_size(net, "num_key_value_heads",
                                         decoder->key_heads ? decoder->key_heads : heads);
    decoder->head_width =
        net_config_size(net, "head_dim",
                        decoder->head_width ? decoder->head_width : MAX(decoder->width / heads, 1));
    decoder->padding_row = net_config_padding_row(net, decoder->padding_row, decoder->vocabulary);
    if (heads % decoder->key_heads != 0)
        net_fail(net, "its %lld heads are no multiple of its %lld heads of keys and values",
                 (long long)heads, (long long)decoder->key_heads);
    if (!net_config_flag(net, "is_causal", true))
        net_config_refuse(net, "is_causal");
    net_config_refuse_if_set(net, "use_bidirectional_attention");
    net_config_refuse_if_set(net, "attn_logit_softcapping");
    net_config_refuse_if_set(net, "rope_interleaved");
}

void decoder_read_optional_window(struct net *net, struct decoder *decoder)
{
    if (!net_config_flag(net, "use_sliding_window", false))
        return;
    decoder->window = net_config_size(net, "sliding_window", 4096);
    decoder->first_local_layer = net_config_integer(net, "max_window_layers", 28, 0, MAX_LAYERS);
}

static bool is_local(struct net *net, const struct decoder *decoder, int64_t layer)
{
    const json_t *types = net_config(net, "layer_types");
    if (!types)
        return decoder->window && layer >= decoder->first_local_layer &&
               (!decoder->global_period || (layer + 1) % decoder->global_period != 0);
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    bool slides = type && decoder->window && strcmp(type, "sliding_attention") == 0;
    if (!slides && (!type || strcmp(type, "full_attention") != 0))
        net_fail(
            net,
            "its configuration's layer_types has '%.60s' for layer %lld, which is not implemented",
            type ? type : "", (long long)layer);
    return slides;
}

/* ---- Layers ---- */

static const struct reach *reach_of(struct stack *stack, int64_t layer)
{
    struct net *net = stack->net;
    const struct decoder *decoder = stack->decoder;
    bool slides = is_local(net, decoder, layer);
    struct reach *reach = slides ? &stack->local : &stack->global;
    if (reach->blocked)
        return reach;
    const struct rotary_keys *keys = slides ? decoder->local_rotary : decoder->global_rotary;
    const char *positions = stack->tokens.positions;
    reach->window = slides ? decoder->window : 0;
    reach->blocked = net_causal_mask(net, positions, reach->window);
    reach->rotary = net_rotary(net, keys ? keys : &usual_rotary, positions, decoder->head_width);
    return reach;
}

static struct flow rms_norm(const struct stack *stack, const char *module, struct flow x)
{
    struct net *net = stack->net;
    bool adds_one = stack->decoder->norms_add_one;
    const char *scale = net_weight(net, module, "weight", SHAPE(x.width), FILLED(adds_one ? 0 : 1));
    if (adds_one)
        scale = NODE(net, "Add", NULL, scale, net_float(net, 1));
    const char *y = NODE(net, "Pow", NULL, x.name, net_float(net, 2));
    y = NODE(net, "ReduceMean", "keepdims=1", y, net_ints(net, SHAPE(-1)));
    y = NODE(net, "Sqrt", NULL, NODE(net, "Add", NULL, y, net_float(net, stack->epsilon)));
    y = NODE(net, "Mul", NULL, x.name, NODE(net, "Reciprocal", NULL, y));
    return (struct flow){NODE(net, "Mul", NULL, scale, y), x.width};
}

static struct flow project_heads(const struct stack *stack, const char *module, struct flow x,
                                 int64_t heads)
{
    const struct decoder *decoder = stack->decoder;
    x = net_project(stack->net, module, x, heads * decoder->head_width, decoder->biases_heads);
    return net_split_heads(stack->net, x, decoder->head_width);
}

static struct flow attention(const struct stack *stack, const struct reach *reach, struct flow x)
{
    struct net *net = stack->net;
    const struct decoder *decoder = stack->decoder;
    struct flow queries = project_heads(stack, "self_attn.q_proj", x, decoder->heads);
    struct flow keys = project_heads(stack, "self_attn.k_proj", x, decoder->key_heads);
    struct flow values = project_heads(stack, "self_attn.v_proj", x, decoder->key_heads);
    if (decoder->norms_heads) {
        queries = rms_norm(stack, "self_attn.q_norm", queries);
        keys = rms_norm(stack, "self_attn.k_norm", keys);
    }
    queries = net_rotate(net, &reach->rotary, queries, decoder->heads);
    keys = net_rotate(net, &reach->rotary, keys, decoder->key_heads);
    struct attention_settings settings = {
        decoder->heads,
        decoder->head_width,
        decoder->key_heads,
        .scale =
            decoder->score_scale ? decoder->score_scale : 1 / sqrtf((float)decoder->head_width),
        .dropout = stack->attention_dropout,
        .blocked = reach->blocked,
        .window = reach->window,
    };
    return net_project(net, "self_attn.o_proj", net_attend(net, &settings, queries, keys, values),
                       x.width, decoder->biases_attention_output);
}

static struct flow feed_forward(const struct stack *stack, struct flow x)
{
    struct net *net = stack->net;
    const struct decoder *decoder = stack->decoder;
    bool has_bias = decoder->biases_feed_forward;
    struct flow gate = net_project(net, "mlp.gate_proj", x, decoder->inner_width, has_bias);
    gate = net_activate(net, decoder->activation, gate);
    struct flow y = net_project(net, "mlp.up_proj", x, decoder->inner_width, has_bias);
    return net_project(net, "mlp.down_proj", net_multiply(net, gate, y), x.width, has_bias);
}

/* With norms on the branches, "post_attention_layernorm" is the attention's, not the next input's.
 */
static struct flow layer(const struct stack *stack, const struct reach *reach, struct flow x)
{
    struct net *net = stack->net;
    struct flow y = attention(stack, reach, rms_norm(stack, "input_layernorm", x));
    if (!stack->decoder->norms_branches) {
        x = net_add(net, x, y);
        return net_add(net, x, feed_forward(stack, rms_norm(stack, "post_attention_layernorm", x)));
    }
    x = net_add(net, x, rms_norm(stack, "post_attention_layernorm", y));
    y = feed_forward(stack, rms_norm(stack, "pre_feedforward_layernorm", x));
    return net_add(net, x, rms_norm(stack, "post_feedforward_layernorm", y));
}

void decoder_build(struct net *net, const struct decoder *decoder)
{
    struct stack stack = {net, decoder, net_tokens(net, 0)};
    stack.epsilon = (float)net_config_real(net, "rms_norm_eps", 1e-6);
    stack.attention_dropout = net_config_ratio(net, "attention_dropout", 0);
    net_ignore(net, "*rotary_emb.inv_freq");

    net->scope = "model.";
    struct flow x = net_embedding(net, "embed_tokens", stack.tokens.ids,
                                  SHAPE(decoder->vocabulary, decoder->width), decoder->padding_row);
    if (decoder->embedding_scale)
        x = net_scale(net, x, decoder->embedding_scale);
    for (int64_t index = 0; index < decoder->layers && net_is_good(net); index++) {
        net->scope = "model.";
        const struct reach *reach = reach_of(&stack, index);
        net->scope = net_text(net, "model.layers.%lld.", (long long)index);
        x = layer(&stack, reach, x);
    }
    net->scope = "model.";
    struct decoder_head head = {"model.embed_tokens.weight", decoder->vocabulary,
                                decoder->is_tied_by_default, decoder->logit_cap};
    net_decoder_head(net, &head, &stack.tokens, rms_norm(&stack, "norm", x));
}
