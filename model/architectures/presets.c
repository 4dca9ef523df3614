#include "model/architectures/presets.h"

#include "base/sizes.h"
#include "model/architectures/families/families.h"

#define USUAL_HEAD_WIDTH 64
#define QUERIES_PER_KEY 4

struct preset {
    /* The keys that follow from the options. NULL if memory ran out. */
    json_t *(*size)(const struct net_options *options, const char *name);
    const char *fixed; /* the others, as JSON with ' for its quotes */
};

/* The options' limits keep them within an int. */
#define KEY(name, option) name, (int)options->option

static double dropout(const struct net_options *options, double ratio)
{
    return options->dropout ? ratio : 0;
}

/* ---- timm, whose names have underscores ---- */

static json_t *size_variant(const struct net_options *options, const char *name, const char *suffix)
{
    char variant[64];
    snprintf(variant, sizeof variant, "%s%s", name, suffix);
    for (char *dash = variant; (dash = strchr(dash, '-'));)
        *dash = '_';
    return json_pack("{ss,si,s[iii],s{sf}}", "architecture", variant, KEY("num_classes", classes),
                     "input_size", (int)options->channels, (int)options->size, (int)options->size,
                     "model_args", "drop_rate", dropout(options, 0.2));
}

static json_t *size_timm(const struct net_options *options, const char *name)
{
    return size_variant(options, name, "");
}

static json_t *size_at_full_width(const struct net_options *options, const char *name)
{
    return size_variant(options, name, "_100");
}

const struct preset preset_timm = {size_timm, "{}"};
const struct preset preset_mobilenet_v3 = {size_at_full_width, "{}"};

/* ---- Encoders ---- */

#define LAYER_KEYS                                                                                 \
    KEY("hidden_size", width), KEY("intermediate_size", inner), KEY("num_hidden_layers", layers),  \
        KEY("num_attention_heads", heads)

static json_t *size_vit(const struct net_options *options, const char *name)
{
    (void)name;
    return json_pack("{si,si,si,si,si,si,si}", LAYER_KEYS, KEY("num_labels", classes),
                     KEY("num_channels", channels), KEY("image_size", size));
}

static json_t *size_bert(const struct net_options *options, const char *name)
{
    (void)name;
    return json_pack("{si,si,si,si,si,si,sf,sf}", LAYER_KEYS, KEY("num_labels", classes),
                     KEY("vocab_size", vocabulary), "hidden_dropout_prob", dropout(options, 0.1),
                     "attention_probs_dropout_prob", dropout(options, 0.1));
}

static json_t *size_distilbert(const struct net_options *options, const char *name)
{
    (void)name;
    return json_pack("{si,si,si,si,si,si,sf,sf,sf}", KEY("dim", width), KEY("hidden_dim", inner),
                     KEY("n_layers", layers), KEY("n_heads", heads), KEY("num_labels", classes),
                     KEY("vocab_size", vocabulary), "dropout", dropout(options, 0.1),
                     "attention_dropout", dropout(options, 0.1), "seq_classif_dropout",
                     dropout(options, 0.2));
}

/* A fresh table has no row of zeros for padding, so every row trains. */
const struct preset preset_bert = {size_bert, "{'model_type': 'bert', 'pad_token_id': null}"};
const struct preset preset_distilbert = {size_distilbert,
                                         "{'model_type': 'distilbert', 'pad_token_id': null}"};
const struct preset preset_roberta = {
    size_bert, "{'model_type': 'roberta', 'max_position_embeddings': 514, 'type_vocab_size': 1, "
               "'layer_norm_eps': 1e-5}"};
const struct preset preset_vit = {size_vit, "{'model_type': 'vit'}"};

/* ---- Decoders ---- */

static json_t *size_gpt2(const struct net_options *options, const char *name)
{
    (void)name;
    double ratio = dropout(options, 0.1);
    return json_pack("{si,si,si,si,si,sf,sf,sf}", KEY("n_embd", width), KEY("n_inner", inner),
                     KEY("n_layer", layers), KEY("n_head", heads), KEY("vocab_size", vocabulary),
                     "embd_pdrop", ratio, "attn_pdrop", ratio, "resid_pdrop", ratio);
}

static json_t *size_decoder(const struct net_options *options, const char *name)
{
    (void)name;
    return json_pack("{si,si,si,si,si,si,si}", LAYER_KEYS, KEY("num_key_value_heads", kv_heads),
                     KEY("head_dim", head_width), KEY("vocab_size", vocabulary));
}

#define LLAMA_3(is_tied, factor)                                                                   \
    "{'model_type': 'llama', 'tie_word_embeddings': " #is_tied ", 'rms_norm_eps': 1e-5, "          \
    "'rope_theta': 5e5, 'rope_scaling': {'rope_type': 'llama3', 'factor': " #factor ", "           \
    "'low_freq_factor': 1, 'high_freq_factor': 4, 'original_max_position_embeddings': 8192}}"

const struct preset preset_gpt2 = {size_gpt2, "{'model_type': 'gpt2'}"};
const struct preset preset_llama_3_1 = {size_decoder, LLAMA_3(false, 8)};
const struct preset preset_llama_3_2 = {size_decoder, LLAMA_3(true, 32)};
const struct preset preset_smollm2 = {size_decoder,
                                      "{'model_type': 'llama', 'tie_word_embeddings': true, "
                                      "'rms_norm_eps': 1e-5, 'rope_theta': 1e5}"};
const struct preset preset_qwen2 = {
    size_decoder, "{'model_type': 'qwen2', 'tie_word_embeddings': true, 'rope_theta': 1e6}"};
const struct preset preset_qwen3 = {
    size_decoder, "{'model_type': 'qwen3', 'tie_word_embeddings': true, 'rope_theta': 1e6}"};
const struct preset preset_gemma3 = {
    size_decoder, "{'model_type': 'gemma3_text', 'sliding_window': 512, 'pad_token_id': null}"};

/* ---- Building ---- */

/* Settles a transformer's options that follow from the others. */
static void derive_sizes(struct net *net)
{
    struct net_options *options = &net->options;
    if (options->heads == 0)
        return;
    if (options->heads < 0)
        options->heads = MAX(options->width / USUAL_HEAD_WIDTH, 1);
    if (options->kv_heads < 0)
        options->kv_heads =
            options->heads / (options->heads % QUERIES_PER_KEY ? 1 : QUERIES_PER_KEY);
    if (options->inner < 0)
        options->inner = 4 * options->width;
    if (options->head_width <= 0) {
        net_require(net, options->width % options->heads == 0,
                    "width= must be a multiple of heads=");
        options->head_width = options->width / options->heads;
    }
    net_require(net, options->kv_heads == 0 || options->heads % options->kv_heads == 0,
                "heads= must be a multiple of kv_heads=");
}

/* NULL if memory ran out. */
static json_t *parse_fixed(struct net *net, const char *fixed)
{
    char *text = region_string(&net->scratch, fixed);
    for (char *quote = text; quote && (quote = strchr(quote, '\''));)
        *quote = '"';
    return text ? json_loads(text, 0, NULL) : NULL;
}

void preset_build(const struct preset *preset, const char *name, struct net *net)
{
    derive_sizes(net);
    if (!net_is_good(net))
        return;
    json_t *config = parse_fixed(net, preset->fixed), *sizes = preset->size(&net->options, name);
    net->config = config;
    if (json_object_update(config, sizes) == 0)
        family_build(net);
    else
        net->status = fail_memory(net->error);
    json_decref(config);
    json_decref(sizes);
}
