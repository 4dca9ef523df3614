#include "model/architectures/convolution.h"

#include "base/sizes.h"
#include "model/architectures/config.h"

#include <math.h>

#define MAX_IMAGE_SIDE (1 << 16)

static struct flow add_images(struct net *net, int64_t channels, int64_t height, int64_t width,
                              bool any_size)
{
    struct open_dims open = {{"batch", NULL, "height", "width"}, {0, 0, height, width}};
    const char *name =
        any_size ? net_input(net, "input", DTYPE_F32, SHAPE(OPEN_DIM, channels, OPEN_DIM, OPEN_DIM),
                             &open)
                 : net_input(net, "input", DTYPE_F32, SHAPE(OPEN_DIM, channels, height, width),
                             &(struct open_dims){.names = {"batch"}});
    return (struct flow){name, channels};
}

struct flow net_images(struct net *net, bool any_size)
{
    return add_images(net, net->options.channels, net->options.size, net->options.size, any_size);
}

/* Starts as He et al. propose, scaled by the fan-out. */
struct flow net_conv(struct net *net, const char *module, struct flow x, struct conv layer)
{
    int kernel = layer.kernel, stride = MAX(layer.stride, 1), pad = kernel / 2;
    int64_t groups = MAX(layer.groups, 1);
    const char *weight =
        net_weight(net, module, "weight", SHAPE(layer.width, x.width / groups, kernel, kernel),
                   NORMAL(sqrtf(2.0f / (float)(layer.width * kernel * kernel))));
    const char *bias =
        net_weight(net, module, "bias", SHAPE(layer.width), layer.has_bias ? FILLED(0) : ABSENT);
    const char *attributes =
        net_text(net, "kernel_shape=[%d,%d] strides=[%d,%d] pads=[%d,%d,%d,%d] group=%lld", kernel,
                 kernel, stride, stride, pad, pad, pad, pad, (long long)groups);
    return (struct flow){NODE(net, "Conv", attributes, x.name, weight, bias), layer.width};
}

struct flow net_conv_norm(struct net *net, int number, struct flow x, struct conv layer)
{
    x = net_conv(net, net_text(net, "conv%d", number), x, layer);
    return net_batch_norm(net, net_text(net, "bn%d", number), x);
}

struct flow net_relu(struct net *net, struct flow x)
{
    return net_apply(net, "Relu", NULL, x);
}

struct flow net_flatten(struct net *net, struct flow x, int64_t side)
{
    return (struct flow){NODE(net, "Flatten", "axis=1", x.name), x.width * side * side};
}

struct flow net_global_average(struct net *net, struct flow x)
{
    return net_flatten(net, net_apply(net, "GlobalAveragePool", NULL, x), 1);
}

struct flow net_plain_linear(struct net *net, const char *module, struct flow x, int64_t width)
{
    struct payload start = UNIFORM(1 / sqrtf((float)x.width));
    return net_linear(net, module, x, width, start, start);
}

/* ---- timm ---- */

/* timm passes these to the model's constructor, so any that is unknown may change the network. */
static void check_arguments(struct net *net)
{
    static const char *const known[] = {"in_chans", "num_classes", "drop_rate", "global_pool"};
    json_t *arguments = (json_t *)net_config(net, "model_args"), *value;
    const char *name;
    json_object_foreach (arguments, name, value) {
        bool is_known = json_is_null(value) || (strcmp(name, "drop_path_rate") == 0 &&
                                                json_is_number(value) && !json_number_value(value));
        for (size_t i = 0; i < COUNT_OF(known); i++)
            is_known |= strcmp(name, known[i]) == 0;
        if (!is_known && net_is_good(net))
            net_config_refuse(net, net_text(net, "model_args.%.60s", name));
    }
    net_config_expect(net, "global_pool", "avg");
    net_config_expect(net, "model_args.global_pool", "avg");
}

struct flow timm_images(struct net *net)
{
    check_arguments(net);
    const char *key =
        net_config(net, "pretrained_cfg") ? "pretrained_cfg.input_size" : "input_size";
    json_t *size = (json_t *)net_config(net, key);
    int channels = 3, height = 224, width = 224;
    if (size && (json_unpack(size, "[iii!]", &channels, &height, &width) ||
                 MIN(channels, MIN(height, width)) < 1 || MAX(height, width) > MAX_IMAGE_SIDE))
        net_fail(net, "its configuration's %s must be channels, height and width", key);
    net_ignore(net, "*.num_batches_tracked");
    return add_images(net, net_config_size(net, "model_args.in_chans", channels), height, width,
                      true);
}

void timm_classifier(struct net *net, const char *module, struct flow x,
                     const struct payload *start)
{
    int64_t classes =
        net_config_integer(net, "pretrained_cfg.num_classes", 1000, 0, MAX_CONFIG_SIZE);
    classes = net_config_integer(net, "num_classes", classes, 0, MAX_CONFIG_SIZE);
    classes = net_config_integer(net, "model_args.num_classes", classes, 0, MAX_CONFIG_SIZE);
    if (classes == 0) {
        net_begin_missing_head(net);
        classes = PLACEHOLDER_CLASSES;
    }
    x = net_dropout(net, x, net_config_ratio(net, "model_args.drop_rate", 0));
    net_class_output(net, start ? net_linear(net, module, x, classes, *start, FILLED(0))
                                : net_plain_linear(net, module, x, classes));
}
