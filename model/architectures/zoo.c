#include "model/architectures/zoo.h"

#include "base/sizes.h"
#include "model/architectures/presets.h"

#include <stdio.h>
#include <string.h>

struct architecture {
    const char *name;
    void (*build)(struct net *net);
    int opset;
    struct net_options defaults;
    bool fits_data;
    const struct preset *preset; /* in place of `build`, for a family with fresh weights */
};

#define IMAGENET .classes = 1000, .channels = 3, .size = 224
#define MNIST .classes = 10, .channels = 1, .size = 28
#define SERIES .channels = 3, .length = 32, .width = 64

#define FAMILY(name, preset, ...)                                                                  \
    {                                                                                              \
        name, NULL, 0, {__VA_ARGS__}, false, &(preset)                                             \
    }
#define DECODER(layer_count, stream, queries, keys, head, feed_forward, tokens)                    \
    .layers = (layer_count), .width = (stream), .heads = (queries), .kv_heads = (keys),            \
    .head_width = (head), .inner = (feed_forward), .vocabulary = (tokens), .length = 256
#define BASE_ENCODER                                                                               \
    .width = 768, .heads = -1, .inner = -1, .length = 128, .classes = 2, .dropout = 1

/* A default of -1 follows from the other options. */
// clang-format off
static const struct architecture architectures[] = {
    {"smallcnn", net_smallcnn, 17, {MNIST}},
    FAMILY("resnet18", preset_timm, IMAGENET),
    FAMILY("resnet34", preset_timm, IMAGENET),
    FAMILY("resnet50", preset_timm, IMAGENET),
    FAMILY("resnet101", preset_timm, IMAGENET),
    FAMILY("resnet152", preset_timm, IMAGENET),
    {"vgg16", net_vgg16, 17, {IMAGENET, .dropout = 1}},
    FAMILY("mobilenet-v2", preset_timm, IMAGENET, .dropout = 1),
    FAMILY("mobilenetv3-small", preset_mobilenet_v3, IMAGENET, .dropout = 1),
    FAMILY("mobilenetv3-large", preset_mobilenet_v3, IMAGENET, .dropout = 1),
    FAMILY("efficientnet-b0", preset_timm, IMAGENET, .dropout = 1),
    {"unet", net_unet, 17, {.classes = 2, .channels = 3, .size = 224, .layers = 4, .width = 64}},
    FAMILY("vit-base", preset_vit, IMAGENET, .layers = 12, .width = 768, .heads = -1, .inner = -1),
    FAMILY("bert-base", preset_bert, BASE_ENCODER, .layers = 12, .vocabulary = 30522),
    FAMILY("distilbert", preset_distilbert, BASE_ENCODER, .layers = 6, .vocabulary = 30522),
    FAMILY("roberta-base", preset_roberta, BASE_ENCODER, .layers = 12, .vocabulary = 50265),
    FAMILY("gpt2", preset_gpt2, .layers = 12, .width = 768, .heads = -1, .inner = -1,
           .vocabulary = 50257, .length = 256, .dropout = 1),
    FAMILY("smollm2-135m", preset_smollm2, DECODER(30, 576, 9, 3, -1, 1536, 49152)),
    FAMILY("llama-1b", preset_llama_3_2, DECODER(16, 2048, -1, -1, -1, -1, 128256)),
    FAMILY("llama-3b", preset_llama_3_2, DECODER(28, 3072, 24, 8, -1, 8192, 128256)),
    FAMILY("llama-8b", preset_llama_3_1, DECODER(32, 4096, 32, 8, -1, 14336, 128256)),
    FAMILY("qwen2.5-0.5b", preset_qwen2, DECODER(24, 896, 14, 2, -1, 4864, 151936)),
    FAMILY("qwen3-0.6b", preset_qwen3, DECODER(28, 1024, 16, 8, 128, 3072, 151936)),
    FAMILY("gemma3-1b", preset_gemma3, DECODER(26, 1152, 4, 1, 256, 6912, 262144)),
    {"skipnet", net_skipnet, 17, {MNIST, .layers = 8, .width = 32}},
    {"moe", net_moe, 17, {MNIST, .layers = 4, .width = 32, .experts = 8}},
    {"looprnn", net_looprnn, 17, {MNIST, .layers = 16, .width = 256}},
    {"mlp", net_mlp, 17, {SERIES, .classes = 2, .layers = 2}, .fits_data = true},
    {"autoencoder", net_autoencoder, 17, {SERIES, .layers = 1, .code = -1}, .fits_data = true},
};
// clang-format on

static const struct option {
    const char *name;
    size_t offset;
    long long least, most;
} options[] = {
    {"classes", offsetof(struct net_options, classes), 1, 1 << 24},
    {"channels", offsetof(struct net_options, channels), 1, ZOO_MOST_CHANNELS},
    {"size", offsetof(struct net_options, size), 1, 1 << 16},
    {"layers", offsetof(struct net_options, layers), 1, 256},
    {"width", offsetof(struct net_options, width), 1, 1 << 16},
    {"heads", offsetof(struct net_options, heads), 1, 1 << 10},
    {"kv_heads", offsetof(struct net_options, kv_heads), 1, 1 << 10},
    {"head_width", offsetof(struct net_options, head_width), 2, 1 << 10},
    {"inner", offsetof(struct net_options, inner), 1, 1 << 20},
    {"vocabulary", offsetof(struct net_options, vocabulary), 1, 1 << 24},
    {"length", offsetof(struct net_options, length), 1, 1 << 20},
    {"code", offsetof(struct net_options, code), 1, 1 << 16},
    {"experts", offsetof(struct net_options, experts), 1, 256},
    {"dropout", offsetof(struct net_options, dropout), 0, 1},
};

static bool has_option(const struct architecture *architecture, const struct option *option)
{
    return *(const int64_t *)((const char *)&architecture->defaults + option->offset) != 0;
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && memcmp(text, word, length) == 0;
}

/* `text` is "name=value", up to a comma or the end. */
static ebb_status set_option(const struct architecture *architecture, const char *text,
                             struct net_options *chosen, ebb_error *error)
{
    size_t length = strcspn(text, "=,");
    for (const struct option *option = options; option < options + COUNT_OF(options); option++) {
        if (!is_word(text, length, option->name) || !has_option(architecture, option))
            continue;
        const char *digits = text + length + (text[length] == '=');
        char *end;
        long long value = strtoll(digits, &end, 10);
        if (end == digits || (*end && *end != ',') || value < option->least || value > option->most)
            return fail(error, EBB_INVALID, "%s= takes a whole number from %lld to %lld",
                        option->name, option->least, option->most);
        *(int64_t *)((char *)chosen + option->offset) = value;
        return EBB_OK;
    }
    error_set(error, EBB_INVALID, "there is no option '%.*s'. It has", (int)MIN(length, 64), text);
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (has_option(architecture, &options[i]))
            error_append(error, " %s=", options[i].name);
    return EBB_INVALID;
}

static ebb_status build(const struct architecture *architecture, const char *settings,
                        struct model *model, ebb_error *error)
{
    struct net net = {model, architecture->defaults, .scope = "", .error = error};
    for (const char *comma = strchr(settings, ','); comma; comma = strchr(comma + 1, ','))
        TRY(set_option(architecture, comma + 1, &net.options, error));
    model->opset = architecture->opset;
    if (architecture->preset)
        preset_build(architecture->preset, architecture->name, &net);
    else
        architecture->build(&net);
    region_free(&net.scratch);
    return net.status;
}

static const struct architecture *find(const char *request)
{
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        if (is_word(request, strcspn(request, ","), architectures[i].name))
            return &architectures[i];
    return NULL;
}

bool zoo_fits_data(const char *source)
{
    if (strncmp(source, ZOO_PREFIX, strlen(ZOO_PREFIX)) != 0)
        return false;
    const struct architecture *architecture = find(source + strlen(ZOO_PREFIX));
    return architecture && architecture->fits_data;
}

char *zoo_fitted(const char *source, const struct zoo_fit *fit)
{
    const struct architecture *architecture = find(source + strlen(ZOO_PREFIX));
    char shape[64] = "", classes[32] = "", *fitted;
    if (fit->channels)
        snprintf(shape, sizeof shape, ",length=%lld,channels=%lld", fit->length, fit->channels);
    if (fit->classes && architecture->defaults.classes)
        snprintf(classes, sizeof classes, ",classes=%lld", fit->classes);
    int length = asprintf(&fitted, ZOO_PREFIX "%s%s%s%s", architecture->name, shape, classes,
                          strchrnul(source, ','));
    return length < 0 ? NULL : fitted;
}

ebb_status zoo_build(const char *request, struct model *model, ebb_error *error)
{
    const struct architecture *architecture = find(request);
    if (architecture)
        return build(architecture, strchrnul(request, ','), model, error);
    error_set(error, EBB_INVALID, "there is no such built-in model. These are");
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        error_append(error, "%s " ZOO_PREFIX "%s", i ? "," : "", architectures[i].name);
    return EBB_INVALID;
}
