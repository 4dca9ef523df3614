/* The zoo's convolutional networks. The classifiers have torchvision's names and first weights. */
#include "model/architectures/net.h"

#include "base/sizes.h"

#include <math.h>

#define HALVING "kernel_shape=[2,2] strides=[2,2]"

static const struct open_dims open_batch = {.names = {"batch"}};

/* Square, and padded to keep the size at stride 1. A stride or group count of 0 is 1. */
struct conv {
    int64_t width;
    int kernel, stride;
    int64_t groups;
    bool has_bias;
};

static struct flow image_input(struct net *net, bool any_size)
{
    int64_t size = net->options.size, channels = net->options.channels;
    struct open_dims open = {{"batch", NULL, "height", "width"}, {0, 0, size, size}};
    int64_t side = any_size ? OPEN_DIM : size;
    const char *name = net_input(net, "input", DTYPE_F32, SHAPE(OPEN_DIM, channels, side, side),
                                 any_size ? &open : &open_batch);
    return (struct flow){name, channels};
}

static void class_output(struct net *net, struct flow x)
{
    net_output(net, x, SHAPE(OPEN_DIM, x.width), &open_batch);
}

/* Starts as He et al. propose, scaled by the fan-out. */
static struct flow conv(struct net *net, const char *module, struct flow x, struct conv layer)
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

/* The modules "conv<number>" and "bn<number>". */
static struct flow conv_norm(struct net *net, int number, struct flow x, struct conv layer)
{
    x = conv(net, net_text(net, "conv%d", number), x, layer);
    return net_batch_norm(net, net_text(net, "bn%d", number), x);
}

static struct flow relu(struct net *net, struct flow x)
{
    return net_apply(net, "Relu", NULL, x);
}

static struct flow flatten(struct net *net, struct flow x, int64_t side)
{
    return (struct flow){NODE(net, "Flatten", "axis=1", x.name), x.width * side * side};
}

static struct flow global_average(struct net *net, struct flow x)
{
    return flatten(net, net_apply(net, "GlobalAveragePool", NULL, x), 1);
}

/* Starts as nn.Linear does. */
static struct flow plain_linear(struct net *net, const char *module, struct flow x, int64_t width)
{
    struct payload start = UNIFORM(1 / sqrtf((float)x.width));
    return net_linear(net, module, x, width, start, start);
}

void net_smallcnn(struct net *net)
{
    if (!net_require(net, net->options.size >= 4, "size= must be at least 4"))
        return;
    struct flow x = image_input(net, false);
    for (int stage = 0; stage < 2; stage++) {
        x = relu(net, conv_norm(net, stage + 1, x, (struct conv){16 << stage, 3}));
        x = net_apply(net, "MaxPool", HALVING, x);
    }
    x = relu(net, conv_norm(net, 3, x, (struct conv){64, 3}));
    x = flatten(net, x, net->options.size / 4);
    class_output(net, plain_linear(net, "fc", x, net->options.classes));
}

/* ---- ResNet ---- */

static struct flow basic_branch(struct net *net, struct flow x, int64_t width, int stride)
{
    x = relu(net, conv_norm(net, 1, x, (struct conv){width, 3, stride}));
    return conv_norm(net, 2, x, (struct conv){width, 3});
}

static struct flow bottleneck_branch(struct net *net, struct flow x, int64_t width, int stride)
{
    x = relu(net, conv_norm(net, 1, x, (struct conv){width, 1}));
    x = relu(net, conv_norm(net, 2, x, (struct conv){width, 3, stride}));
    return conv_norm(net, 3, x, (struct conv){4 * width, 1});
}

static void resnet(struct net *net, const int blocks[4],
                   struct flow (*branch)(struct net *, struct flow, int64_t width, int stride))
{
    struct flow x = relu(net, conv_norm(net, 1, image_input(net, true), (struct conv){64, 7, 2}));
    x = net_apply(net, "MaxPool", "kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1]", x);
    for (int stage = 0; stage < 4; stage++) {
        for (int block = 0; block < blocks[stage]; block++) {
            net->scope = net_text(net, "layer%d.%d.", stage + 1, block);
            int stride = stage > 0 && block == 0 ? 2 : 1;
            struct flow y = branch(net, x, 64 << stage, stride);
            if (stride > 1 || y.width != x.width) {
                x = conv(net, "downsample.0", x, (struct conv){y.width, 1, stride});
                x = net_batch_norm(net, "downsample.1", x);
            }
            x = relu(net, net_add(net, y, x));
        }
    }
    net->scope = "";
    class_output(net, plain_linear(net, "fc", global_average(net, x), net->options.classes));
}

void net_resnet18(struct net *net)
{
    resnet(net, (int[]){2, 2, 2, 2}, basic_branch);
}

void net_resnet50(struct net *net)
{
    resnet(net, (int[]){3, 4, 6, 3}, bottleneck_branch);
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
    struct flow x = image_input(net, false);
    net->scope = "features.";
    int module = 0; /* a ReLU and a pool each take a number too */
    for (size_t stage = 0; stage < COUNT_OF(stages); stage++, module++) {
        struct conv layer = {stages[stage].width, 3, .has_bias = true};
        for (int i = 0; i < stages[stage].convs; i++, module += 2)
            x = relu(net, conv(net, net_text(net, "%d", module), x, layer));
        x = net_apply(net, "MaxPool", HALVING, x);
    }
    net->scope = "classifier.";
    x = flatten(net, x, net->options.size / 32);
    x = net_dropout(net, relu(net, net_linear(net, "0", x, 4096, NORMAL(0.01f), FILLED(0))), 0.5f);
    x = net_dropout(net, relu(net, net_linear(net, "3", x, 4096, NORMAL(0.01f), FILLED(0))), 0.5f);
    class_output(net, net_linear(net, "6", x, net->options.classes, NORMAL(0.01f), FILLED(0)));
}

/* ---- MobileNetV2 ---- */

/* The modules "<number>.0" and "<number>.1", and ReLU6. */
static struct flow conv_norm_relu6(struct net *net, int number, struct flow x, struct conv layer)
{
    x = conv(net, net_text(net, "%d.0", number), x, layer);
    x = net_batch_norm(net, net_text(net, "%d.1", number), x);
    const char *low = net_float(net, 0), *high = net_float(net, 6);
    return (struct flow){NODE(net, "Clip", NULL, x.name, low, high), x.width};
}

static struct flow inverted_residual(struct net *net, struct flow x, int expansion, int64_t width,
                                     int stride)
{
    int module = 0;
    struct flow y = x;
    if (expansion > 1)
        y = conv_norm_relu6(net, module++, y, (struct conv){x.width * expansion, 1});
    y = conv_norm_relu6(net, module++, y, (struct conv){y.width, 3, stride, .groups = y.width});
    y = conv(net, net_text(net, "%d", module), y, (struct conv){width, 1});
    y = net_batch_norm(net, net_text(net, "%d", module + 1), y);
    return stride == 1 && x.width == width ? net_add(net, x, y) : y;
}

void net_mobilenet_v2(struct net *net)
{
    static const struct stage {
        int expansion, width, blocks, stride;
    } stages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                  {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
    int module = 0;
    net->scope = "features.";
    struct flow x = conv_norm_relu6(net, module++, image_input(net, true), (struct conv){32, 3, 2});
    for (const struct stage *stage = stages; stage < stages + COUNT_OF(stages); stage++) {
        for (int block = 0; block < stage->blocks; block++) {
            net->scope = net_text(net, "features.%d.conv.", module++);
            x = inverted_residual(net, x, stage->expansion, stage->width,
                                  block == 0 ? stage->stride : 1);
        }
    }
    net->scope = "features.";
    x = conv_norm_relu6(net, module, x, (struct conv){1280, 1});
    net->scope = "classifier.";
    x = net_dropout(net, global_average(net, x), 0.2f);
    class_output(net, net_linear(net, "1", x, net->options.classes, NORMAL(0.01f), FILLED(0)));
}

/* ---- U-Net, with BatchNorm and padded convolutions ---- */

#define MAX_UNET_LEVELS 8

static struct flow double_conv(struct net *net, struct flow x, int64_t width)
{
    x = relu(net, conv_norm(net, 1, x, (struct conv){width, 3}));
    return relu(net, conv_norm(net, 2, x, (struct conv){width, 3}));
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
    struct flow x = image_input(net, true), skips[MAX_UNET_LEVELS];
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
