/* EfficientNet: one network, made wider and deeper by two factors. */
#include "model/architectures/families/families.h"

#include "base/sizes.h"
#include "model/architectures/inverted.h"

#define STEM_WIDTH 32
#define FEATURES 1280

static const struct variant {
    const char *name;
    double width_factor, depth_factor;
} variants[] = {
    {"efficientnet_b0", 1, 1},     {"efficientnet_b1", 1, 1.1},   {"efficientnet_b2", 1.1, 1.2},
    {"efficientnet_b3", 1.2, 1.4}, {"efficientnet_b4", 1.4, 1.8},
};

/* Stage, blocks, kernel, stride, expansion, width and excitation. */
static const struct block_run runs[] = {
    {0, 1, 3, 1, 1, 16, true},  {1, 2, 3, 2, 6, 24, true},  {2, 2, 5, 2, 6, 40, true},
    {3, 3, 3, 2, 6, 80, true},  {4, 3, 5, 1, 6, 112, true}, {5, 4, 5, 2, 6, 192, true},
    {6, 1, 3, 1, 6, 320, true},
};

static void build(struct net *net, const struct variant *variant)
{
    double factor = variant->width_factor;
    struct inverted_net network = {
        runs,   COUNT_OF(runs),        inverted_width(STEM_WIDTH, factor),
        factor, variant->depth_factor, .activation = "silu",
    };
    struct flow x =
        inverted_unit(net, "conv_head", "bn2", inverted_features(net, &network),
                      (struct conv){inverted_width(FEATURES, factor), 1}, network.activation);
    timm_classifier(net, "classifier", net_global_average(net, x), &NORMAL(0.01f));
}

bool family_efficientnet(struct net *net, const char *variant)
{
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        if (strcmp(variant, variants[i].name) == 0) {
            build(net, &variants[i]);
            return true;
        }
    }
    return false;
}
