/* The zoo's classifiers whose path depends on the images. Each takes any batch size. */
#include "model/architectures/net.h"
#include "model/build.h"

#include <math.h>

#define EXPANSION 4 /* of the channels, inside a layer that may be left out */

static const struct open_dims open_batch = {.names = {"batch"}};

static struct flow images(struct net *net)
{
    int64_t size = net->options.size, channels = net->options.channels;
    return (struct flow){
        net_input(net, "input", DTYPE_F32, SHAPE(OPEN_DIM, channels, size, size), &open_batch),
        channels};
}

/* Both start as PyTorch's do. */
static struct flow linear(struct net *net, const char *module, struct flow x, int64_t width)
{
    struct payload start = UNIFORM(1 / sqrtf((float)x.width));
    return net_linear(net, module, x, width, start, start);
}

static struct flow conv(struct net *net, const char *module, struct flow x, int64_t width,
                        int kernel, int stride)
{
    struct payload start = UNIFORM(1 / sqrtf((float)(x.width * kernel * kernel)));
    const char *weight =
        net_weight(net, module, "weight", SHAPE(width, x.width, kernel, kernel), start);
    const char *bias = net_weight(net, module, "bias", SHAPE(width), start);
    int pad = kernel / 2;
    const char *attributes =
        net_text(net, "strides=[%d,%d] pads=[%d,%d,%d,%d]", stride, stride, pad, pad, pad, pad);
    return (struct flow){NODE(net, "Conv", attributes, x.name, weight, bias), width};
}

static struct flow stem(struct net *net)
{
    net_require(net, net->options.size >= 8, "size= must be at least 8");
    return conv(net, "stem", images(net), net->options.width, 3, 2);
}

static struct flow residual(struct net *net, const char *module, struct flow x)
{
    struct flow wide = conv(net, net_text(net, "%s.0", module), x, EXPANSION * x.width, 3, 1);
    return conv(net, net_text(net, "%s.2", module), net_apply(net, "Relu", NULL, wide), x.width, 1,
                1);
}

/* What a gate, a router and the head read: the means of a coarse grid. */
static struct flow summary(struct net *net, struct flow x)
{
    int64_t side = (net->options.size + 1) / 2, cell = side / 3, cells = side / (cell ? cell : 1);
    x = net_apply(net, "AveragePool",
                  net_text(net, "kernel_shape=[%d,%d] strides=[%d,%d]", (int)cell, (int)cell,
                           (int)cell, (int)cell),
                  x);
    return (struct flow){NODE(net, "Flatten", NULL, x.name), x.width * cells * cells};
}

static void classify(struct net *net, struct flow x)
{
    net->scope = "";
    net_output(net, linear(net, "fc", x, net->options.classes),
               SHAPE(OPEN_DIM, net->options.classes), &open_batch);
}

/* ---- Subgraphs ---- */

static const char *open_body(struct net *net, const char *inputs)
{
    const char *name = net_text(net, "%sbody_%zu", net->scope, net->model->bodies.count);
    if (net->status == EBB_OK)
        net->status = model_open_body(net->model, name, inputs, net->error);
    return name;
}

static void close_body(struct net *net, const char *outputs)
{
    if (net->status == EBB_OK)
        net->status = model_close_body(net->model, outputs, net->error);
}

/* Ends the open branch with `result`, and gives that if the condition holds, and else `otherwise`.
 */
static const char *close_if(struct net *net, const char *branch, const char *condition,
                            const char *result, const char *otherwise)
{
    close_body(net, result);
    const char *other = open_body(net, "");
    close_body(net, NODE(net, "Identity", NULL, otherwise));
    return NODE(net, "If", net_text(net, "then_branch=%s else_branch=%s", branch, other),
                condition);
}

/* ---- Skipping: a gate, averaged over the batch, runs each layer or leaves it out ---- */

void net_skipnet(struct net *net)
{
    struct flow x = stem(net);
    for (int layer = 0; layer < net->options.layers; layer++) {
        net->scope = net_text(net, "layers.%d.", layer);
        struct flow score =
            net_apply(net, "Sigmoid", NULL, linear(net, "gate", summary(net, x), 1));
        const char *gate = NODE(net, "ReduceMean", "keepdims=0", score.name);
        const char *runs = NODE(net, "Greater", NULL, gate, net_float(net, 0.5f));
        const char *branch = open_body(net, "");
        const char *change = NODE(net, "Mul", NULL, residual(net, "block", x).name, gate);
        x.name = close_if(net, branch, runs, NODE(net, "Add", NULL, x.name, change), x.name);
    }
    classify(net, summary(net, x));
}

/* ---- Experts: each sample goes to its likeliest, and one that gets no sample does not run ---- */

static const char *add_expert(struct net *net, int expert, struct flow x, const char *choices,
                              const char *shares, const char *sum)
{
    const char *is_chosen = NODE(net, "Equal", NULL, choices, net_int(net, expert));
    const char *places = NODE(net, "Transpose", NULL, NODE(net, "NonZero", NULL, is_chosen));
    const char *has_samples =
        NODE(net, "Greater", NULL, NODE(net, "Size", NULL, places), net_int(net, 0));
    const char *branch = open_body(net, "");
    struct flow own = {NODE(net, "GatherND", NULL, x.name, places), x.width};
    const char *change =
        NODE(net, "Mul", NULL, residual(net, net_text(net, "experts.%d", expert), own).name,
             NODE(net, "GatherND", NULL, shares, places));
    return close_if(net, branch, has_samples,
                    NODE(net, "ScatterND", "reduction=add", sum, places, change), sum);
}

void net_moe(struct net *net)
{
    struct flow x = stem(net);
    for (int layer = 0; layer < net->options.layers; layer++) {
        net->scope = net_text(net, "layers.%d.", layer);
        struct flow scores = linear(net, "router", summary(net, x), net->options.experts);
        const char *best = net_text(net, "%sshare", net->scope),
                   *index = net_text(net, "%schoice", net->scope);
        net_add_node(net, "TopK", NULL,
                     (const char *[]){net_apply(net, "Softmax", NULL, scores).name,
                                      net_ints(net, SHAPE(1)), NULL},
                     net_text(net, "%s,%s", best, index));
        const char *shares = NODE(net, "Reshape", NULL, best, net_ints(net, SHAPE(-1, 1, 1, 1)));
        const char *choices = NODE(net, "Reshape", NULL, index, net_ints(net, SHAPE(-1)));
        const char *sum = x.name;
        for (int expert = 0; expert < net->options.experts; expert++)
            sum = add_expert(net, expert, x, choices, shares, sum);
        x.name = sum;
    }
    classify(net, summary(net, x));
}

/* ---- A recurrent cell that repeats until its chances of halting add up to 1 ---- */

static void declare(struct net *net, const char *name, enum dtype dtype, struct shape shape)
{
    struct model_tensor *tensor = model_find(net->model, name);
    if (tensor) {
        tensor->dtype = dtype;
        tensor->shape = shape;
    }
}

void net_looprnn(struct net *net)
{
    const struct shape scalar = {0}, rows = SHAPE(OPEN_DIM, net->options.width);
    struct flow x = net_apply(net, "Flatten", NULL, images(net));
    x.width *= net->options.size * net->options.size;
    x = linear(net, "embed", x, net->options.width);
    const char *first = net_apply(net, "Tanh", NULL, x).name;

    const char *body = open_body(net, "trip,goes,state,halted");
    struct flow state = linear(net, "cell", (struct flow){"state", x.width}, x.width);
    state = net_apply(net, "Tanh", NULL, net_add(net, state, x));
    struct flow halts = net_apply(net, "Sigmoid", NULL, linear(net, "halt", state, 1));
    const char *halted =
        NODE(net, "Add", NULL, "halted", NODE(net, "ReduceMean", "keepdims=0", halts.name));
    const char *next =
        NODE(net, "Add", NULL, "state", NODE(net, "Mul", NULL, state.name, halts.name));
    close_body(net, net_text(net, "%s,%s,%s", NODE(net, "Less", NULL, halted, net_float(net, 1)),
                             next, halted));
    declare(net, "trip", DTYPE_I64, scalar);
    declare(net, "goes", DTYPE_BOOL, scalar);
    declare(net, "state", DTYPE_F32, rows);
    declare(net, "halted", DTYPE_F32, scalar);

    const char *yes = net_constant(net, DTYPE_BOOL, scalar, &(uint8_t){1});
    net_add_node(
        net, "Loop", net_text(net, "body=%s", body),
        (const char *[]){net_int(net, net->options.layers), yes, first, net_float(net, 0), NULL},
        "ponder,ponder_halted");
    classify(net, (struct flow){"ponder", x.width});
}
