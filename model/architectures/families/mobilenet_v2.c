/* MobileNetV2 in timm's widths, and under torchvision's names as the zoo has it. */
#include "model/architectures/families/families.h"

#include "base/sizes.h"
#include "model/architectures/inverted.h"

#define STEM_WIDTH 32
#define FEATURES 1280

static const struct variant {
    const char *name;
    double width_factor, depth_factor; /* a deepened one keeps its stem and head as they are */
    bool has_torchvision_names;
} variants[] = {
    {"mobilenetv2_035", 0.35, 1},   {"mobilenetv2_050", 0.5, 1},  {"mobilenetv2_075", 0.75, 1},
    {"mobilenetv2_100", 1, 1},      {"mobilenetv2_140", 1.4, 1},  {"mobilenetv2_110d", 1.1, 1.2},
    {"mobilenetv2_120d", 1.2, 1.4}, {"mobilenet_v2", 1, 1, true},
};

/* Stage, blocks, kernel, stride, expansion and width. */
static const struct block_run runs[] = {
    {0, 1, 3, 1, 1, 16}, {1, 2, 3, 2, 6, 24},  {2, 3, 3, 2, 6, 32},  {3, 4, 3, 2, 6, 64},
    {4, 3, 3, 1, 6, 96}, {5, 3, 3, 2, 6, 160}, {6, 1, 3, 1, 6, 320},
};

static void build(struct net *net, const struct variant *variant)
{
    bool is_deepened = variant->depth_factor > 1, is_torchvision = variant->has_torchvision_names;
    double outer_factor = is_deepened ? 1 : variant->width_factor;
    struct inverted_net network = {
        runs,
        COUNT_OF(runs),
        inverted_width(STEM_WIDTH, outer_factor),
        variant->width_factor,
        variant->depth_factor,
        .keeps_outer_depths = is_deepened,
        .activation = "relu6",
        .has_torchvision_names = is_torchvision,
    };
    struct conv last = {inverted_width(FEATURES, MAX(outer_factor, 1)), 1};
    struct flow x = inverted_unit(net, is_torchvision ? "features.18.0" : "conv_head",
                                  is_torchvision ? "features.18.1" : "bn2",
                                  inverted_features(net, &network), last, network.activation);
    net->scope = is_torchvision ? "classifier." : "";
    timm_classifier(net, is_torchvision ? "1" : "classifier", net_global_average(net, x),
                    &NORMAL(0.01f));
}

bool family_mobilenet_v2(struct net *net, const char *variant)
{
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        if (strcmp(variant, variants[i].name) == 0) {
            build(net, &variants[i]);
            return true;
        }
    }
    return false;
}
