/* The convolutional networks that only the zoo has. VGG has torchvision's names and first weights.
 */
#include "model/architectures/convolution.h"

#include "base/sizes.h"

#include <math.h>

#define HALVING "kernel_shape=[2,2] strides=[2,2]"

void net_smallcnn(struct net *net)
{
    if (!net_require(net, net->options.size >= 4, "size= must be at least 4"))
        return;
    struct flow x = net_images(net, false);
    for (int stage = 0; stage < 2; stage++) {
        x = net_relu(net, net_conv_norm(net, stage + 1, x, (struct conv){16 << stage, 3}));
        x = net_apply(net, "MaxPool", HALVING, x);
    }
    x = net_relu(net, net_conv_norm(net, 3, x, (struct conv){64, 3}));
    x = net_flatten(net, x, net->options.size / 4);
    net_class_output(net, net_plain_linear(net, "fc", x, net->options.classes));
}

/* ---- VGG ---- */

/* The size is fixed, since the first linear layer reads every position. */
void net_vgg16(struct net *net)
{
    static const struct {
        int convs, width;
    } stages[] = {{2, 64}, {2, 128}, {3, 256}, {3, 512}, {3, 512}};
    if (!net_require(net, net->options.size >= 32, "size= must be at least 32"))
        return;
    struct flow x = net_images(net, false);
    net->scope = "features.";
    int module = 0; /* a ReLU and a pool each take a number too */
    for (size_t stage = 0; stage < COUNT_OF(stages); stage++, module++) {
        struct conv layer = {stages[stage].width, 3, .has_bias = true};
        for (int i = 0; i < stages[stage].convs; i++, module += 2)
            x = net_relu(net, net_conv(net, net_text(net, "%d", module), x, layer));
        x = net_apply(net, "MaxPool", HALVING, x);
    }
    net->scope = "classifier.";
    x = net_flatten(net, x, net->options.size / 32);
    float ratio = net->options.dropout ? 0.5f : 0;
    x = net_dropout(net, net_relu(net, net_linear(net, "0", x, 4096, NORMAL(0.01f), FILLED(0))),
                    ratio);
    x = net_dropout(net, net_relu(net, net_linear(net, "3", x, 4096, NORMAL(0.01f), FILLED(0))),
                    ratio);
    net_class_output(net, net_linear(net, "6", x, net->options.classes, NORMAL(0.01f), FILLED(0)));
}

/* ---- U-Net, with BatchNorm and padded convolutions ---- */

#define MAX_UNET_LEVELS 8

static struct flow double_conv(struct net *net, struct flow x, int64_t width)
{
    x = net_relu(net, net_conv_norm(net, 1, x, (struct conv){width, 3}));
    return net_relu(net, net_conv_norm(net, 2, x, (struct conv){width, 3}));
}

/* A layer with a bias that starts as PyTorch's do: uniform within 1 / sqrt(fan-in). */
static struct flow plain_conv(struct net *net, const char *module, const char *op_type,
                              const char *attributes, struct flow x, struct shape shape,
                              int64_t width)
{
    struct payload start = UNIFORM(1 / sqrtf((float)shape_product(&shape, 1, shape.rank)));
    const char *weight = net_weight(net, module, "weight", shape, start);
    const char *bias = net_weight(net, module, "bias", SHAPE(width), start);
    return (struct flow){NODE(net, op_type, attributes, x.name, weight, bias), width};
}

void net_unet(struct net *net)
{
    int levels = (int)net->options.layers;
    int64_t classes = net->options.classes;
    if (!net_require(net, levels <= MAX_UNET_LEVELS, "layers= must be at most 8") ||
        !net_require(net, net->options.size % (1 << levels) == 0,
                     "size= must be a multiple of 2 to the power of layers="))
        return;
    struct flow x = net_images(net, true), skips[MAX_UNET_LEVELS];
    for (int level = 0; level < levels; level++) {
        net->scope = net_text(net, "encoder.%d.", level);
        skips[level] = double_conv(net, x, net->options.width << level);
        x = net_apply(net, "MaxPool", HALVING, skips[level]);
    }
    net->scope = "bottleneck.";
    x = double_conv(net, x, 2 * x.width);
    for (int level = levels - 1; level >= 0; level--) {
        net->scope = net_text(net, "decoder.%d.", level);
        int64_t width = skips[level].width;
        x = plain_conv(net, "up", "ConvTranspose", HALVING, x, SHAPE(x.width, width, 2, 2), width);
        x = (struct flow){NODE(net, "Concat", "axis=1", skips[level].name, x.name), 2 * width};
        x = double_conv(net, x, width);
    }
    net->scope = "";
    x = plain_conv(net, "head", "Conv", "kernel_shape=[1,1]", x, SHAPE(classes, x.width, 1, 1),
                   classes);
    net_output(net, x, SHAPE(OPEN_DIM, classes, OPEN_DIM, OPEN_DIM),
               &(struct open_dims){.names = {"batch", NULL, "height", "width"}});
}
