/* ResNet, to which timm and torchvision give the same names. A bottleneck strides in its middle. */
#include "model/architectures/families/families.h"

#include "base/sizes.h"
#include "model/architectures/convolution.h"

#define STAGES 4

static const struct variant {
    const char *name;
    bool has_bottlenecks;
    int blocks[STAGES];
} variants[] = {
    {"resnet18", false, {2, 2, 2, 2}},  {"resnet26", true, {2, 2, 2, 2}},
    {"resnet34", false, {3, 4, 6, 3}},  {"resnet50", true, {3, 4, 6, 3}},
    {"resnet101", true, {3, 4, 23, 3}}, {"resnet152", true, {3, 8, 36, 3}},
};

static struct flow basic_branch(struct net *net, struct flow x, int64_t width, int stride)
{
    x = net_relu(net, net_conv_norm(net, 1, x, (struct conv){width, 3, stride}));
    return net_conv_norm(net, 2, x, (struct conv){width, 3});
}

static struct flow bottleneck_branch(struct net *net, struct flow x, int64_t width, int stride)
{
    x = net_relu(net, net_conv_norm(net, 1, x, (struct conv){width, 1}));
    x = net_relu(net, net_conv_norm(net, 2, x, (struct conv){width, 3, stride}));
    return net_conv_norm(net, 3, x, (struct conv){4 * width, 1});
}

static struct flow block(struct net *net, const struct variant *variant, struct flow x,
                         int64_t width, int stride)
{
    struct flow y =
        (variant->has_bottlenecks ? bottleneck_branch : basic_branch)(net, x, width, stride);
    if (stride > 1 || y.width != x.width) {
        x = net_conv(net, "downsample.0", x, (struct conv){y.width, 1, stride});
        x = net_batch_norm(net, "downsample.1", x);
    }
    return net_relu(net, net_add(net, y, x));
}

static void build(struct net *net, const struct variant *variant)
{
    struct flow x = net_relu(net, net_conv_norm(net, 1, timm_images(net), (struct conv){64, 7, 2}));
    x = net_apply(net, "MaxPool", "kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1]", x);
    for (int stage = 0; stage < STAGES; stage++) {
        for (int index = 0; index < variant->blocks[stage]; index++) {
            net->scope = net_text(net, "layer%d.%d.", stage + 1, index);
            x = block(net, variant, x, 64 << stage, stage > 0 && index == 0 ? 2 : 1);
        }
    }
    net->scope = "";
    timm_classifier(net, "fc", net_global_average(net, x), NULL);
}

bool family_resnet(struct net *net, const char *variant)
{
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        if (strcmp(variant, variants[i].name) == 0) {
            build(net, &variants[i]);
            return true;
        }
    }
    return false;
}
