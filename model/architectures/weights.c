/* Where a net's weights come from: a downloaded model's files by name, or the random generator. */
#include "model/architectures/net.h"

#include "base/sizes.h"
#include "model/build.h"
#include "model/digest_cache.h"
#include "model/formats/formats.h"
#include "model/formats/onnx/wire.h"

#include <ebbtrain/model.h>
#include <fnmatch.h>

static struct pretrained_tensor *find_with_any_prefix(const struct net *net, const char *path)
{
    struct pretrained_tensor *tensor = pretrained_find(net->files, path);
    size_t length = net->base_prefix ? strlen(net->base_prefix) : 0;
    if (tensor || length == 0 || strncmp(path, net->base_prefix, length) != 0)
        return tensor;
    return pretrained_find(net->files, path + length);
}

struct pretrained_tensor *net_find(struct net *net, const char *path)
{
    static const struct {
        const char *ending, *older;
    } renamings[] = {{"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}};
    if (!net->files)
        return NULL;
    struct pretrained_tensor *tensor = find_with_any_prefix(net, path);
    for (size_t i = 0; !tensor && i < COUNT_OF(renamings); i++) {
        if (!model_name_ends_with(path, renamings[i].ending))
            continue;
        int stem = (int)(strlen(path) - strlen(renamings[i].ending));
        tensor = find_with_any_prefix(net, net_text(net, "%.*s%s", stem, path, renamings[i].older));
    }
    return tensor;
}

void net_ignore(struct net *net, const char *glob)
{
    if (!net->files)
        return;
    FOR_EACH (tensor, &net->files->tensors)
        (*tensor)->is_used |= fnmatch(glob, (*tensor)->name, 0) == 0;
}

/* Marks it as used, if it holds floats of that shape. */
static bool take(struct net *net, struct pretrained_tensor *tensor, const struct shape *shape)
{
    if (!dtype_is_float(tensor->dtype))
        net_fail(
            net,
            "'%s' has the type %s, where floats belong. Download the model in F32, F16 or BF16",
            tensor->name, dtype_name(tensor->dtype));
    if (!shape_equal(&tensor->shape, shape))
        net_fail(net, "'%s' has the shape %s, and by the model's configuration it must have %s",
                 tensor->name, format_shape(&tensor->shape).text, format_shape(shape).text);
    tensor->is_used = true;
    return net_is_good(net);
}

/* The tensor keeps its name in the file, and answers to today's name in PyTorch too. */
static const char *bind(struct net *net, const char *path, const struct shape *shape)
{
    struct model *model = net->model;
    struct pretrained_tensor *stored = net_find(net, path);
    if (!stored)
        net_fail(net, "its weights lack '%s', which the model's configuration calls for", path);
    if (!stored || !take(net, stored, shape))
        return path;
    net->status = model_add_weight(model, stored->name, shape, stored->payload, net->error);
    if (!net_is_good(net))
        return path;
    struct model_tensor *weight = model_find(model, stored->name);
    weight->dtype = stored->dtype;
    weight->frozen = dtype_is_quantized(stored->dtype);
    weight->reason = weight->frozen ? "a quantized weight" : "a weight of the architecture";
    if (strcmp(path, stored->name) != 0 &&
        !(weight->recovered_name = region_string(&model->region, path)))
        net->status = fail_memory(net->error);
    return weight->name;
}

const char *net_weight(struct net *net, const char *module, const char *name, struct shape shape,
                       struct payload start)
{
    if (start.kind == PAYLOAD_NONE)
        return NULL;
    const char *path = net_text(net, "%s%s.%s", net->scope, module, name);
    if (!net_is_good(net))
        return path;
    if (net->files && !net->adds_head)
        return bind(net, path, &shape);
    net->status = model_add_weight(net->model, path, &shape, start, net->error);
    if (net_is_good(net) && net->adds_head) {
        struct model_tensor *weight = model_find(net->model, path);
        weight->is_new_head = true;
        weight->reason = "the new head";
    }
    return path;
}

void net_begin_missing_head(struct net *net)
{
    net->adds_head = net->model->lacks_head = true;
    model_set_metadata(net->model, EBB_CLASSES_KEY, NULL);
}

void net_read_vector(struct net *net, struct pretrained_tensor *tensor, int64_t count,
                     float *values)
{
    struct model_tensor vector = {.name = tensor->name,
                                  .dtype = tensor->dtype,
                                  .shape = tensor->shape,
                                  .payload = tensor->payload};
    if (take(net, tensor, &SHAPE(count)))
        net->status =
            payload_read(net->model, &vector, 0, 0, (size_t)count, DTYPE_F32, values, net->error);
}

static uint64_t digest_of(struct net *net, const struct pretrained_tensor *tensor)
{
    struct file file = model_file_view(net->model, tensor->payload.file);
    uint64_t bytes = dtype_span_bytes(tensor->dtype, (uint64_t)shape_elements(&tensor->shape));
    uint64_t digest = 0;
    if (net_is_good(net))
        net->status =
            digest_through_cache(&file, tensor->payload.offset, bytes, &digest, net->error);
    return digest;
}

/* A sample would not do: training an embedding changes only the rows of the tokens that it saw. */
bool net_look_alike(struct net *net, const struct pretrained_tensor *a,
                    const struct pretrained_tensor *b)
{
    return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape) &&
           digest_of(net, a) == digest_of(net, b);
}
