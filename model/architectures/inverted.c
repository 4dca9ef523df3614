#include "model/architectures/inverted.h"

#include "base/sizes.h"

#include <math.h>

#define WIDTH_UNIT 8
#define SQUEEZE_RATIO 0.25

struct block_modules {
    const char *widening, *widening_norm, *filter, *filter_norm, *narrowing, *narrowing_norm;
};

/* By whether the names are torchvision's, and then by whether the block widens. */
static const struct block_modules block_modules[2][2] = {
    {{NULL, NULL, "conv_dw", "bn1", "conv_pw", "bn2"},
     {"conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3"}},
    {{NULL, NULL, "0.0", "0.1", "1", "2"}, {"0.0", "0.1", "1.0", "1.1", "2", "3"}},
};

int64_t inverted_width(double width, double factor)
{
    double wanted = width * factor;
    int64_t rounded = MAX((int64_t)(wanted + WIDTH_UNIT / 2.0) / WIDTH_UNIT, 1) * WIDTH_UNIT;
    return (double)rounded < 0.9 * wanted ? rounded + WIDTH_UNIT : rounded;
}

struct flow inverted_unit(struct net *net, const char *conv, const char *norm, struct flow x,
                          struct conv layer, const char *activation)
{
    x = net_batch_norm(net, norm, net_conv(net, conv, x, layer));
    return activation ? net_activate(net, activation, x) : x;
}

static struct flow excite(struct net *net, const struct inverted_net *network, struct flow x,
                          int64_t block_input_width)
{
    bool is_hard = network->has_hard_excitation;
    int64_t squeezed = is_hard ? inverted_width((double)x.width, SQUEEZE_RATIO)
                               : llrint((double)block_input_width * SQUEEZE_RATIO);
    struct flow gate = net_apply(net, "GlobalAveragePool", NULL, x);
    gate = net_conv(net, "se.conv_reduce", gate, (struct conv){squeezed, 1, .has_bias = true});
    gate = net_activate(net, is_hard ? "relu" : network->activation, gate);
    gate = net_conv(net, "se.conv_expand", gate, (struct conv){x.width, 1, .has_bias = true});
    return net_multiply(net, x, net_activate(net, is_hard ? "hard_sigmoid" : "sigmoid", gate));
}

static struct flow block(struct net *net, const struct inverted_net *network,
                         const struct block_run *run, struct flow x, int stride)
{
    bool widens = run->expansion > 1;
    const struct block_modules *modules = &block_modules[network->has_torchvision_names][widens];
    const char *activation = run->activation ? run->activation : network->activation;
    struct flow y = x;
    if (widens)
        y = inverted_unit(net, modules->widening, modules->widening_norm, y,
                          (struct conv){inverted_width((double)x.width, run->expansion), 1},
                          activation);
    y = inverted_unit(net, modules->filter, modules->filter_norm, y,
                      (struct conv){y.width, run->kernel, stride, .groups = y.width}, activation);
    if (run->excites)
        y = excite(net, network, y, x.width);
    y = inverted_unit(net, modules->narrowing, modules->narrowing_norm, y,
                      (struct conv){inverted_width(run->width, network->width_factor), 1}, NULL);
    return stride == 1 && x.width == y.width ? net_add(net, x, y) : y;
}

struct flow inverted_features(struct net *net, const struct inverted_net *network)
{
    bool is_torchvision = network->has_torchvision_names;
    struct flow x = inverted_unit(net, is_torchvision ? "features.0.0" : "conv_stem",
                                  is_torchvision ? "features.0.1" : "bn1", timm_images(net),
                                  (struct conv){network->stem_width, 3, 2}, network->activation);
    int in_network = 0, in_stage = 0;
    for (size_t index = 0; index < network->run_count; index++) {
        const struct block_run *run = &network->runs[index];
        bool is_outer = index == 0 || index + 1 == network->run_count;
        double factor = is_outer && network->keeps_outer_depths ? 1 : network->depth_factor;
        in_stage = index > 0 && run[-1].stage == run->stage ? in_stage : 0;
        for (int i = 0; i < (int)ceil(run->blocks * factor); i++) {
            net->scope = is_torchvision ? net_text(net, "features.%d.conv.", ++in_network)
                                        : net_text(net, "blocks.%d.%d.", run->stage, in_stage++);
            x = block(net, network, run, x, i == 0 ? run->stride : 1);
        }
    }
    net->scope = "";
    return x;
}
