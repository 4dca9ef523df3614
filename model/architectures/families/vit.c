/* The Vision Transformer: a token for each patch, after one that the classifier reads. */
#include "model/architectures/families/families.h"

#include "model/architectures/transformer.h"

#define MAX_IMAGE_SIDE (1 << 16)

struct vit {
    int64_t inner_width;
    const char *activation;
    double epsilon;
    float dropout;
    bool biases_heads;
    struct attention_settings attention;
};

struct sides {
    int height, width;
};

/* One number, or a list of two. */
static struct sides read_sides(struct net *net, const char *key, int absent)
{
    struct sides sides;
    json_t *list = (json_t *)net_config(net, key);
    if (json_is_array(list) && !json_unpack(list, "[ii!]", &sides.height, &sides.width) &&
        sides.height >= 1 && sides.height <= MAX_IMAGE_SIDE && sides.width >= 1 &&
        sides.width <= MAX_IMAGE_SIDE)
        return sides;
    int side = (int)net_config_integer(net, key, absent, 1, MAX_IMAGE_SIDE);
    return (struct sides){side, side};
}

static struct flow embeddings(struct net *net, int64_t width)
{
    static const char projection[] = "embeddings.patch_embeddings.projection";
    struct sides image = read_sides(net, "image_size", 224),
                 patch = read_sides(net, "patch_size", 16);
    int64_t channels = net_config_size(net, "num_channels", 3);
    int64_t patches = (int64_t)(image.height / patch.height) * (image.width / patch.width);
    net_require(net, patches > 0, "its images are smaller than a patch");
    const char *x = net_input(net, "pixel_values", DTYPE_F32,
                              SHAPE(OPEN_DIM, channels, image.height, image.width),
                              &(struct open_dims){.names = {"batch"}});
    const char *batch = NODE(net, "Shape", "end=1", x);

    struct payload start = NORMAL(TRANSFORMER_DEVIATION);
    const char *weight = net_weight(net, projection, "weight",
                                    SHAPE(width, channels, patch.height, patch.width), start);
    const char *bias = net_weight(net, projection, "bias", SHAPE(width), FILLED(0));
    x = NODE(net, "Conv", net_text(net, "strides=[%d,%d]", patch.height, patch.width), x, weight,
             bias);
    x = NODE(net, "Transpose", "perm=[0,2,1]", net_reshape(net, x, SHAPE(0, width, patches)));

    const char *token = net_weight(net, "embeddings", "cls_token", SHAPE(1, 1, width), start);
    const char *repeats = NODE(net, "Concat", "axis=0", batch, net_ints(net, SHAPE(1, 1)));
    x = NODE(net, "Concat", "axis=1", NODE(net, "Expand", NULL, token, repeats), x);
    const char *positions =
        net_weight(net, "embeddings", "position_embeddings", SHAPE(1, patches + 1, width), start);
    return (struct flow){NODE(net, "Add", NULL, x, positions), width};
}

static struct flow layer(struct net *net, const struct vit *vit, struct flow x)
{
    static const char *const heads[] = {"attention.attention.query", "attention.attention.key",
                                        "attention.attention.value"};
    struct flow y = net_layer_norm(net, "layernorm_before", x, vit->epsilon);
    y = net_self_attention(net, &vit->attention, heads, y, vit->biases_heads);
    y = net_project(net, "attention.output.dense", y, x.width, true);
    x = net_add(net, x, net_dropout(net, y, vit->dropout));
    y = net_layer_norm(net, "layernorm_after", x, vit->epsilon);
    y = net_project(net, "intermediate.dense", y, vit->inner_width, true);
    y = net_project(net, "output.dense", net_activate(net, vit->activation, y), x.width, true);
    return net_add(net, x, net_dropout(net, y, vit->dropout));
}

void family_vit(struct net *net)
{
    int64_t width = net_config_size(net, "hidden_size", 768);
    int64_t layers = net_config_integer(net, "num_hidden_layers", 12, 1, MAX_LAYERS);
    struct vit vit = {net_config_size(net, "intermediate_size", 3072)};
    vit.activation = net_config_text(net, "hidden_act", "gelu");
    vit.epsilon = net_config_real(net, "layer_norm_eps", 1e-12);
    vit.dropout = net_config_ratio(net, "hidden_dropout_prob", 0);
    vit.biases_heads = net_config_flag(net, "qkv_bias", true);
    vit.attention = net_even_heads(net, width, net_config_size(net, "num_attention_heads", 12),
                                   net_config_ratio(net, "attention_probs_dropout_prob", 0));
    net_ignore(net, "*pooler.dense.*");
    net_ignore(net, "*embeddings.mask_token"); /* with "decoder", from masked pretraining */
    net_ignore(net, "decoder.*");

    net->scope = "vit.";
    struct flow x = net_dropout(net, embeddings(net, width), vit.dropout);
    for (int index = 0; index < layers && net_is_good(net); index++) {
        net->scope = net_text(net, "vit.encoder.layer.%d.", index);
        x = layer(net, &vit, x);
    }
    net->scope = "";
    x = net_first_token(net, net_layer_norm(net, "vit.layernorm", x, vit.epsilon));
    if (net->files && !net_config_saved_as(net, "ForImageClassification") &&
        !net_find(net, "classifier.weight"))
        net_begin_missing_head(net);
    int64_t classes = net->adds_head ? PLACEHOLDER_CLASSES : net_config_classes(net);
    net_class_output(net, net_classifier(net, "classifier", x, classes));
}
