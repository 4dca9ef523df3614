#include "model/architectures/net.h"

#include "base/sizes.h"
#include "model/build.h"

#include <stdio.h>

const char *net_text(struct net *net, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *copy = region_string(&net->scratch, text);
    if (!copy && net_is_good(net))
        net->status = fail_memory(net->error);
    return copy ? copy : "";
}

void net_fail(struct net *net, const char *format, ...)
{
    if (!net_is_good(net))
        return;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(net->error, EBB_INVALID, format, arguments);
    va_end(arguments);
    net->status = EBB_INVALID;
}

bool net_require(struct net *net, bool condition, const char *message)
{
    if (!condition)
        net_fail(net, "%s", message);
    return net_is_good(net);
}

const char *net_input(struct net *net, const char *name, enum dtype dtype, struct shape shape,
                      const struct open_dims *open_dims)
{
    if (net_is_good(net))
        net->status = model_add_input(net->model, name, dtype, &shape, open_dims, net->error);
    return name;
}

void net_output(struct net *net, struct flow x, struct shape shape,
                const struct open_dims *open_dims)
{
    struct model *model = net->model;
    if (!net_is_good(net))
        return;
    struct model_tensor *output = model_find(model, x.name);
    output->dtype = DTYPE_F32;
    output->shape = shape;
    output->open_dims = region_copy(&model->region, open_dims, sizeof *open_dims);
    output->name = "logits";
    if (!output->open_dims ||
        !table_put(&model->by_name, fingerprint_text(output->name, 0), output->index))
        net->status = fail_memory(net->error);
    else
        net->status = model_add_output(model, output->name, net->error);
}

void net_class_output(struct net *net, struct flow x)
{
    net_output(net, x, SHAPE(OPEN_DIM, x.width), &(struct open_dims){.names = {"batch"}});
}

/* Named by its contents, so that the layers share one copy. */
const char *net_constant(struct net *net, enum dtype dtype, struct shape shape, const void *values)
{
    uint64_t key = fingerprint(values, (size_t)shape_elements(&shape) * dtype_bytes(dtype),
                               fingerprint_text(format_shape(&shape).text, dtype));
    const char *name = net_text(net, "constant_%016llx", (unsigned long long)key);
    if (net_is_good(net) && !model_find(net->model, name))
        net->status = model_add_constant(net->model, name, dtype, &shape, values, net->error);
    return name;
}

const char *net_float(struct net *net, float value)
{
    return net_constant(net, DTYPE_F32, (struct shape){0}, &value);
}

const char *net_int(struct net *net, int64_t value)
{
    return net_constant(net, DTYPE_I64, (struct shape){0}, &value);
}

const char *net_ints(struct net *net, struct shape values)
{
    return net_constant(net, DTYPE_I64, SHAPE(values.rank), values.dims);
}

static const char *next_name(struct net *net, const char *op_type)
{
    return net_text(net, "%s%s_%zu", net->scope, op_type, net->model->nodes.count);
}

void net_add_node(struct net *net, const char *op_type, const char *attributes,
                  const char *const *inputs, const char *outputs)
{
    const char *list = inputs[0];
    while (*++inputs)
        list = net_text(net, "%s,%s", list, *inputs);
    if (net_is_good(net))
        net->status = model_add_node(net->model, op_type, list, outputs, attributes, net->error);
}

const char *net_node(struct net *net, const char *op_type, const char *attributes,
                     const char *const *inputs)
{
    const char *output = next_name(net, op_type);
    net_add_node(net, op_type, attributes, inputs, output);
    return output;
}

struct flow net_apply(struct net *net, const char *op_type, const char *attributes, struct flow x)
{
    return (struct flow){NODE(net, op_type, attributes, x.name), x.width};
}

struct flow net_add(struct net *net, struct flow x, struct flow y)
{
    return (struct flow){NODE(net, "Add", NULL, x.name, y.name), x.width};
}

struct flow net_multiply(struct net *net, struct flow x, struct flow y)
{
    return (struct flow){NODE(net, "Mul", NULL, x.name, y.name), x.width};
}

struct flow net_activate(struct net *net, const char *activation, struct flow x)
{
    static const struct {
        const char *name, *op_type, *attributes;
    } operators[] = {
        {"relu", "Relu"},
        {"gelu", "Gelu"},
        {"gelu_new", "Gelu", "approximate=tanh"},
        {"gelu_fast", "Gelu", "approximate=tanh"},
        {"gelu_pytorch_tanh", "Gelu", "approximate=tanh"},
        {"sigmoid", "Sigmoid"},
        {"hard_sigmoid", "HardSigmoid", "alpha=0.16666667 beta=0.5"},
        {"hard_swish", "HardSwish"},
    };
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (strcmp(activation, operators[i].name) == 0)
            return net_apply(net, operators[i].op_type, operators[i].attributes, x);
    if (strcmp(activation, "silu") == 0 || strcmp(activation, "swish") == 0)
        return net_multiply(net, x, net_apply(net, "Sigmoid", NULL, x));
    if (strcmp(activation, "relu6") == 0) {
        const char *low = net_float(net, 0), *high = net_float(net, 6);
        return (struct flow){NODE(net, "Clip", NULL, x.name, low, high), x.width};
    }
    net_fail(net, "its configuration names the activation '%.60s', which is not implemented",
             activation);
    return x;
}

struct flow net_dropout(struct net *net, struct flow x, float ratio)
{
    if (ratio == 0)
        return x;
    const char *ratio_name = net_float(net, ratio);
    const char *training = net_constant(net, DTYPE_BOOL, (struct shape){0}, &(uint8_t){1});
    return (struct flow){NODE(net, "Dropout", NULL, x.name, ratio_name, training), x.width};
}

struct flow net_batch_norm(struct net *net, const char *module, struct flow x)
{
    static const char *const parts[] = {"weight", "bias", "running_mean", "running_var"};
    static const float starts[] = {1, 0, 0, 1};
    const char *inputs[6] = {x.name};
    for (int i = 0; i < 4; i++)
        inputs[i + 1] = net_weight(net, module, parts[i], SHAPE(x.width), FILLED(starts[i]));
    const char *y = next_name(net, "BatchNormalization");
    net_add_node(net, "BatchNormalization", "epsilon=1e-5 momentum=0.9 training_mode=1", inputs,
                 net_text(net, "%s,%s_mean,%s_var", y, y, y));
    return (struct flow){y, x.width};
}

struct flow net_linear(struct net *net, const char *module, struct flow x, int64_t width,
                       struct payload weight, struct payload bias)
{
    const char *weight_name = net_weight(net, module, "weight", SHAPE(width, x.width), weight);
    const char *bias_name = net_weight(net, module, "bias", SHAPE(width), bias);
    return (struct flow){NODE(net, "Gemm", "transB=1", x.name, weight_name, bias_name), width};
}
