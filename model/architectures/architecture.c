#include "model/architectures/architecture.h"

#include "base/sizes.h"
#include "model/architectures/families/families.h"

#define TRANSFORMER_OPSET 20 /* the first with Gelu */
#define CONVOLUTION_OPSET 17

static const struct transformers_family {
    const char *model_type;
    void (*build)(struct net *net);
    const char *base_prefix;
} transformers_families[] = {
    {"llama", family_llama, "model."},
    {"qwen2", family_qwen2, "model."},
    {"qwen3", family_qwen3, "model."},
    {"gemma3_text", family_gemma3, "model."},
    {"gpt2", family_gpt2, "transformer."},
    {"bert", family_bert, "bert."},
    {"distilbert", family_distilbert, "distilbert."},
    {"roberta", family_roberta, "roberta."},
    {"xlm-roberta", family_roberta, "roberta."},
    {"vit", family_vit, "vit."},
};

static const struct timm_family {
    const char *variants; /* for a message */
    bool (*build)(struct net *net, const char *variant);
} timm_families[] = {
    {"resnet18 to resnet152", family_resnet},
    {"mobilenetv2_*", family_mobilenet_v2},
    {"mobilenetv3_small_* and mobilenetv3_large_*", family_mobilenet_v3},
    {"efficientnet_b0 to efficientnet_b4", family_efficientnet},
};

#define EXPORT_INSTEAD ". Another model can be trained as an ONNX export"

static void list_timm_families(struct net *net)
{
    for (size_t i = 0; i < COUNT_OF(timm_families); i++)
        error_append(net->error, "%s %s", i ? "," : "", timm_families[i].variants);
}

static void build_from_transformers(struct net *net, const char *model_type)
{
    net->model->opset = TRANSFORMER_OPSET;
    for (size_t i = 0; i < COUNT_OF(transformers_families); i++) {
        if (strcmp(model_type, transformers_families[i].model_type) != 0)
            continue;
        net_config_refuse_if_set(net, "pruned_heads");
        net_config_refuse_if_set(net, "add_cross_attention");
        net->base_prefix = transformers_families[i].base_prefix;
        transformers_families[i].build(net);
        return;
    }
    net_fail(net, "its model_type is '%.60s', which is not implemented. These are", model_type);
    for (size_t i = 0; i < COUNT_OF(transformers_families); i++)
        error_append(net->error, "%s %s", i ? "," : "", transformers_families[i].model_type);
    error_append(net->error, "; and, as timm publishes them,");
    list_timm_families(net);
    error_append(net->error, EXPORT_INSTEAD);
}

static void build_from_timm(struct net *net, const char *variant)
{
    net->model->opset = CONVOLUTION_OPSET;
    for (size_t i = 0; i < COUNT_OF(timm_families); i++)
        if (timm_families[i].build(net, variant))
            return;
    net_fail(net, "its architecture is '%.60s', which is not implemented. These are", variant);
    list_timm_families(net);
    error_append(net->error, EXPORT_INSTEAD);
}

void family_build(struct net *net)
{
    const char *variant = net_config_text(net, "architecture", NULL);
    const char *model_type = net_config_text(net, "model_type", NULL);
    net_config_refuse_if_set(net, "quantization_config");
    if (!net_require(net, variant || model_type,
                     "its configuration has neither a model_type nor, as timm's, an architecture"))
        return;
    if (variant)
        build_from_timm(net, variant);
    else
        build_from_transformers(net, model_type);
}

/* A weight that no layer reads shows that the model computes something that we leave out. */
static void check_all_used(struct net *net)
{
    const char *first = NULL;
    size_t count = 0;
    FOR_EACH (tensor, &net->files->tensors)
        if (!(*tensor)->is_used && count++ == 0)
            first = (*tensor)->name;
    if (first)
        net_fail(net,
                 "it has %zu %s '%.200s', for which its configuration has no layer. Either that is "
                 "another model's, or this variant is not implemented",
                 count, count == 1 ? "tensor," : "tensors, such as", first);
}

ebb_status architecture_build(struct pretrained *pretrained, struct model *model, ebb_error *error)
{
    struct net net = {model, .scope = "", .config = pretrained->config, .files = pretrained,
                      .error = error};
    model->rotary_interleaved = pretrained->rotary_interleaved;
    family_build(&net);
    check_all_used(&net);
    region_free(&net.scratch);
    return net.status;
}

ebb_status architecture_check(const struct json_t *config, ebb_error *error)
{
    struct model model = {.source = "the model"};
    struct net net = {&model, .scope = "", .config = config, .error = error};
    family_build(&net);
    region_free(&net.scratch);
    model_free(&model);
    return net.status;
}
