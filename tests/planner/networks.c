/* Lists a network's layers, and then writes out the tasks of its forward and backward passes. */
#include "tests/planner/networks.h"

#include "base/sizes.h"

#include <stdlib.h>

#define FLOPS_PER_SECOND 50e9
#define MEMORY_BYTES_PER_SECOND 4e9
#define MAX_LAYERS 256
#define ABSENT EBB_NO_TENSOR

const char *const network_names[NETWORK_COUNT] = {"resnet18", "resnet50", "vgg16", "u-net", "bert"};

struct layer {
    uint32_t inputs[2];           /* layers */
    uint64_t bytes, weight_bytes; /* the first is of one tile */
    double flops;
    bool is_linear; /* its gradient needs nothing from the forward pass */
    bool is_norm;   /* over the whole batch */
    uint32_t weight, statistics;
    uint32_t *outputs, *gradients; /* by tile */
};

struct builder {
    ebb_problem *problem;
    unsigned tiles;
    uint32_t tensor_count, layer_count;
    struct layer layers[MAX_LAYERS];
};

/* ---- Layers ---- */

static uint32_t add_layer(struct builder *net, struct layer layer)
{
    net->layers[net->layer_count] = layer;
    return net->layer_count++;
}

static uint32_t product(struct builder *net, uint32_t input, uint64_t rows, uint64_t depth,
                        uint64_t columns)
{
    return add_layer(net, (struct layer){{input, ABSENT},
                                         4 * rows * columns,
                                         4 * depth * columns,
                                         2.0 * (double)(rows * depth * columns)});
}

static uint32_t pointwise(struct builder *net, uint32_t input, uint64_t shrink)
{
    return add_layer(net, (struct layer){{input, ABSENT}, net->layers[input].bytes / shrink});
}

static uint32_t sum(struct builder *net, uint32_t a, uint32_t b)
{
    return add_layer(net, (struct layer){{a, b}, net->layers[a].bytes, .is_linear = true});
}

/* A convolution, and then batch normalization with its activation. */
static uint32_t conv(struct builder *net, uint32_t input, uint64_t side, uint64_t depth,
                     uint64_t channels)
{
    uint32_t raw = product(net, input, side * side, depth, channels);
    return add_layer(
        net, (struct layer){{raw, ABSENT}, net->layers[raw].bytes, 8 * channels, .is_norm = true});
}

static void resnet(struct builder *net, bool deep)
{
    static const unsigned deep_blocks[] = {3, 4, 6, 3};
    uint32_t x = pointwise(net, conv(net, 0, 112, 147, 64), 4);
    uint64_t channels = 64;
    for (unsigned level = 0; level < 4; level++) {
        uint64_t side = 56 >> level, width = 64 << level, wide = deep ? 4 * width : width;
        for (unsigned block = 0; block < (deep ? deep_blocks[level] : 2); block++) {
            uint32_t y = conv(net, x, side, deep ? channels : 9 * channels, width);
            y = conv(net, y, side, 9 * width, width);
            y = deep ? conv(net, y, side, width, wide) : y;
            x = sum(net, y, channels == wide ? x : conv(net, x, side, channels, wide));
            channels = wide;
        }
    }
}

static void vgg(struct builder *net)
{
    uint32_t x = 0;
    uint64_t channels = 3;
    for (unsigned level = 0; level < 5; level++) {
        uint64_t side = 224 >> level, width = MIN(64 << level, 512);
        for (unsigned i = 0; i < (level < 2 ? 2 : 3); i++, channels = width)
            x = pointwise(net, product(net, x, side * side, 9 * channels, width), 1);
        x = pointwise(net, x, 4);
    }
}

static void u_net(struct builder *net)
{
    uint32_t x = 0, skips[5];
    for (unsigned level = 0; level < 5; level++) {
        uint64_t side = 256 >> level, width = 32 << level;
        x = conv(net, level ? pointwise(net, x, 4) : x, side, level ? 9 * width / 2 : 27, width);
        x = skips[level] = conv(net, x, side, 9 * width, width);
    }
    for (unsigned level = 4; level-- > 0;) {
        uint64_t side = 256 >> level, width = 32 << level;
        x = sum(net, product(net, x, side * side, 2 * width, width), skips[level]);
        x = conv(net, conv(net, x, side, 9 * width, width), side, 9 * width, width);
    }
}

static void bert(struct builder *net)
{
    const uint64_t tokens = 256, width = 768, heads = 12;
    const double attention_flops = 2.0 * (double)(tokens * tokens * width);
    uint32_t x = product(net, 0, tokens, 1, width);
    for (unsigned block = 0; block < 12; block++) {
        uint32_t qkv = product(net, x, tokens, width, 3 * width);
        uint32_t y = add_layer(
            net, (struct layer){{qkv, ABSENT}, 4 * heads * tokens * tokens, 0, attention_flops});
        y = add_layer(
            net,
            (struct layer){{pointwise(net, y, 1), qkv}, 4 * tokens * width, 0, attention_flops});
        x = pointwise(net, sum(net, product(net, y, tokens, width, width), x), 1);
        y = pointwise(net, product(net, x, tokens, width, 4 * width), 1);
        x = pointwise(net, sum(net, product(net, y, tokens, 4 * width, width), x), 1);
    }
}

/* ---- Tasks ---- */

static void must(bool succeeded)
{
    if (!succeeded)
        abort();
}

static uint32_t add_tensor(struct builder *net, uint64_t bytes, bool persistent)
{
    struct ebb_problem_tensor tensor = {sizeof tensor, bytes, persistent};
    must(ebb_problem_add_tensor(net->problem, &tensor, NULL) == EBB_OK);
    return net->tensor_count++;
}

struct operands {
    uint32_t ids[5];
    size_t count;
};

#define OPERANDS(...) ((struct operands){{__VA_ARGS__}, COUNT_OF(((uint32_t[]){__VA_ARGS__}))})

/* Returns the task's result, which takes the place of `total` unless that is absent. */
static uint32_t add_task(struct builder *net, double seconds, uint64_t bytes, uint32_t total,
                         struct operands operands)
{
    uint32_t reads[COUNT_OF(operands.ids) + 1] = {total}, write = add_tensor(net, bytes, false);
    size_t count = total != ABSENT;
    for (size_t i = 0; i < operands.count; i++)
        if (operands.ids[i] != ABSENT)
            reads[count++] = operands.ids[i];
    struct ebb_problem_task task = {sizeof task, seconds, reads, count, &write, 1, &total};
    must(ebb_problem_add_task(net->problem, &task, NULL) == EBB_OK);
    return write;
}

static double layer_seconds(const struct layer *layer)
{
    return layer->flops / FLOPS_PER_SECOND + 2 * (double)layer->bytes / MEMORY_BYTES_PER_SECOND;
}

static uint32_t input_of(const struct builder *net, const struct layer *layer, unsigned which,
                         unsigned tile)
{
    return layer->inputs[which] == ABSENT ? ABSENT
                                          : net->layers[layer->inputs[which]].outputs[tile];
}

static void forward(struct builder *net, struct layer *layer)
{
    layer->outputs = calloc(2 * (size_t)net->tiles, sizeof *layer->outputs);
    must(layer->outputs);
    layer->gradients = layer->outputs + net->tiles;
    layer->weight = layer->weight_bytes ? add_tensor(net, layer->weight_bytes, true) : ABSENT;
    layer->statistics = ABSENT;
    for (unsigned tile = 0; layer->is_norm && tile < net->tiles; tile++)
        layer->statistics = add_task(net, layer_seconds(layer) / 2, layer->weight_bytes,
                                     layer->statistics, OPERANDS(input_of(net, layer, 0, tile)));
    for (unsigned tile = 0; tile < net->tiles; tile++) {
        layer->outputs[tile] =
            add_task(net, layer_seconds(layer), layer->bytes, ABSENT,
                     OPERANDS(input_of(net, layer, 0, tile), input_of(net, layer, 1, tile),
                              layer->weight, layer->statistics));
        layer->gradients[tile] = ABSENT;
    }
}

static void pass_gradient(struct builder *net, const struct layer *layer, unsigned tile,
                          uint32_t weight_gradient)
{
    for (unsigned which = 0; which < 2; which++) {
        if (layer->inputs[which] == ABSENT || layer->inputs[which] == 0)
            continue;
        struct layer *input = &net->layers[layer->inputs[which]];
        bool needs_input = !layer->is_linear && (layer->is_norm || layer->weight == ABSENT);
        uint32_t saved = input_of(net, layer, layer->inputs[1] == ABSENT ? 0 : !which, tile);
        input->gradients[tile] =
            add_task(net, layer_seconds(layer), input->bytes, input->gradients[tile],
                     OPERANDS(layer->gradients[tile], needs_input ? saved : ABSENT, layer->weight,
                              layer->statistics, layer->is_norm ? weight_gradient : ABSENT));
    }
}

static void backward(struct builder *net, const struct layer *layer)
{
    uint32_t gradient = ABSENT;
    for (unsigned tile = 0; tile < net->tiles; tile++) {
        if (layer->weight != ABSENT)
            gradient = add_task(net, layer_seconds(layer), layer->weight_bytes, gradient,
                                OPERANDS(layer->gradients[tile], input_of(net, layer, 0, tile)));
        if (!layer->is_norm)
            pass_gradient(net, layer, tile, gradient);
    }
    for (unsigned tile = 0; layer->is_norm && tile < net->tiles; tile++)
        pass_gradient(net, layer, tile, gradient);
    if (layer->weight == ABSENT)
        return;
    double seconds = 3 * (double)layer->weight_bytes / MEMORY_BYTES_PER_SECOND;
    uint32_t momentum = add_task(net, seconds, layer->weight_bytes,
                                 add_tensor(net, layer->weight_bytes, true), OPERANDS(gradient));
    add_task(net, seconds, layer->weight_bytes, layer->weight, OPERANDS(momentum));
}

ebb_problem *network_problem(enum network network, unsigned tiles)
{
    struct builder *net = calloc(1, sizeof *net);
    must(net && ebb_problem_create(4096, &net->problem, NULL) == EBB_OK);
    net->tiles = tiles;
    add_layer(net, (struct layer){{ABSENT, ABSENT}, network == BERT ? 2048 : 4 * 3 * 224 * 224});
    if (network == VGG_16)
        vgg(net);
    else if (network == U_NET)
        u_net(net);
    else if (network == BERT)
        bert(net);
    else
        resnet(net, network == RESNET_50);
    for (uint32_t i = 0; i < net->layer_count; i++)
        forward(net, &net->layers[i]);
    struct layer *last = &net->layers[net->layer_count - 1];
    for (unsigned tile = 0; tile < tiles; tile++)
        last->gradients[tile] =
            add_task(net, layer_seconds(last), last->bytes, ABSENT, OPERANDS(last->outputs[tile]));
    for (uint32_t i = net->layer_count; i-- > 0;) {
        backward(net, &net->layers[i]);
        free(net->layers[i].outputs);
    }
    ebb_problem *problem = net->problem;
    free(net);
    return problem;
}
