/* MobileNetV3, small and large. Its last convolution comes after the pool. */
#include "model/architectures/families/families.h"

#include "base/sizes.h"
#include "model/architectures/inverted.h"

#define STEM_WIDTH 16
#define ACTIVATION "hard_swish"

/* Stage, blocks, kernel, stride, expansion, width, excitation, and ReLU where it serves. */
static const struct block_run small_runs[] = {
    {0, 1, 3, 2, 1, 16, true, "relu"},
    {1, 1, 3, 2, 4.5, 24, false, "relu"},
    {1, 1, 3, 1, 3.67, 24, false, "relu"},
    {2, 1, 5, 2, 4, 40, true},
    {2, 2, 5, 1, 6, 40, true},
    {3, 2, 5, 1, 3, 48, true},
    {4, 3, 5, 2, 6, 96, true},
};

static const struct block_run large_runs[] = {
    {0, 1, 3, 1, 1, 16, false, "relu"},
    {1, 1, 3, 2, 4, 24, false, "relu"},
    {1, 1, 3, 1, 3, 24, false, "relu"},
    {2, 3, 5, 2, 3, 40, true, "relu"},
    {3, 1, 3, 2, 6, 80},
    {3, 1, 3, 1, 2.5, 80},
    {3, 2, 3, 1, 2.3, 80},
    {4, 2, 3, 1, 6, 112, true},
    {5, 3, 5, 2, 6, 160, true},
};

static const struct size {
    const struct block_run *runs;
    size_t run_count;
    int pooled_width, features;
} small = {small_runs, COUNT_OF(small_runs), 576, 1024},
  large = {large_runs, COUNT_OF(large_runs), 960, 1280};

static const struct variant {
    const char *name;
    const struct size *size;
    double width_factor;
} variants[] = {
    {"mobilenetv3_small_050", &small, 0.5}, {"mobilenetv3_small_075", &small, 0.75},
    {"mobilenetv3_small_100", &small, 1},   {"mobilenetv3_large_075", &large, 0.75},
    {"mobilenetv3_large_100", &large, 1},
};

static void build(struct net *net, const struct variant *variant)
{
    const struct size *size = variant->size;
    struct inverted_net network = {
        size->runs,
        size->run_count,
        STEM_WIDTH,
        variant->width_factor,
        .depth_factor = 1,
        .activation = ACTIVATION,
        .has_hard_excitation = true,
    };
    struct flow x = inverted_features(net, &network);
    net->scope = net_text(net, "blocks.%d.0.", size->runs[size->run_count - 1].stage + 1);
    struct conv last = {inverted_width(size->pooled_width, variant->width_factor), 1};
    x = net_apply(net, "GlobalAveragePool", NULL,
                  inverted_unit(net, "conv", "bn1", x, last, ACTIVATION));
    net->scope = "";
    x = net_conv(net, "conv_head", x, (struct conv){size->features, 1, .has_bias = true});
    x = net_flatten(net, net_activate(net, ACTIVATION, x), 1);
    timm_classifier(net, "classifier", x, &NORMAL(0.01f));
}

bool family_mobilenet_v3(struct net *net, const char *variant)
{
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        if (strcmp(variant, variants[i].name) == 0) {
            build(net, &variants[i]);
            return true;
        }
    }
    return false;
}
