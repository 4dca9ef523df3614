#include "model/formats/gguf/config.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_SIZE (INT64_C(1) << 30)
#define REQUIRED (-1)

/* What llama.cpp supplies for Gemma 3. Its largest model scales the scores in another way. */
#define GEMMA_WINDOW_PATTERN 6
#define GEMMA_LOCAL_BASE 10000
#define GEMMA_LARGEST_LAYERS 62

/* What Ollama supplies. Its files of 4B and more have a vision tower, and lack these keys. */
#define GEMMA_GLOBAL_BASE 1e6
#define GEMMA_EPSILON 1e-6
#define GEMMA_VISION_SCALING 8

/* Ollama's first converter gave Gemma 3 the cap of Gemma 2's logits, and Ollama ignores it. */
#define GEMMA_2_CAP 30

/* The first failure sticks. */
struct translation {
    const struct gguf *gguf;
    const struct gguf_family *family;
    json_t *config;
    bool is_read[GGUF_MAX_ENTRIES];
    char key[GGUF_MAX_NAME_BYTES + 1];
    ebb_status status;
    ebb_error *error;
};

/* Puts the architecture's name in front, and counts the key as understood. */
static const char *key_for(struct translation *work, const char *end)
{
    snprintf(work->key, sizeof work->key, "%s.%s", work->family->architecture, end);
    const struct gguf_entry *entry = gguf_find(work->gguf, work->key);
    if (entry)
        work->is_read[entry - work->gguf->entries.items] = true;
    return work->key;
}

static bool has(struct translation *work, const char *end)
{
    return gguf_find(work->gguf, key_for(work, end)) != NULL;
}

static bool has_vision(struct translation *work)
{
    return work->family->may_have_vision && has(work, "vision.block_count");
}

static void refuse(struct translation *work, const char *key, const char *why)
{
    if (work->status == EBB_OK)
        work->status =
            fail(work->error, EBB_INVALID, "%s: '%s' %s", work->gguf->file.name, key, why);
}

/* At least 1, so that a failure leaves nothing to divide by zero; or 0 if that is `absent`. */
static int64_t size_of(struct translation *work, const char *end, int64_t absent)
{
    const char *key = key_for(work, end);
    int64_t size = absent;
    if (absent == REQUIRED && !gguf_find(work->gguf, key))
        refuse(work, key, "is missing");
    if (work->status == EBB_OK)
        work->status = gguf_get_integer(work->gguf, key, &size, work->error);
    if (size < (absent != 0) || size > MAX_SIZE)
        refuse(work, key, "is not a size from 1 to 2^30");
    return work->status == EBB_OK ? size : 1;
}

/* The file has a float, and config.json had the shortest decimal that gives it. */
static double real_of(struct translation *work, const char *end, double absent)
{
    const char *key = key_for(work, end);
    double real = absent;
    if (absent == REQUIRED && !gguf_find(work->gguf, key))
        refuse(work, key, "is missing");
    if (work->status == EBB_OK)
        work->status = gguf_get_real(work->gguf, key, &real, work->error);
    if (real < 0 || real > 1e30)
        refuse(work, key, "is negative or too large");
    if (work->status != EBB_OK)
        return 1;
    char digits[32];
    snprintf(digits, sizeof digits, "%.7g", real);
    return strtof(digits, NULL) == (float)real ? strtod(digits, NULL) : real;
}

static void set(struct translation *work, const char *key, json_t *value)
{
    if (json_object_set_new(work->config, key, value) != 0 && work->status == EBB_OK)
        work->status = fail_memory(work->error);
}

static int64_t copy_size(struct translation *work, const char *end, const char *key, int64_t absent)
{
    int64_t size = size_of(work, end, absent);
    set(work, key, json_integer(size));
    return size;
}

#define NOT_IMPLEMENTED "changes the arithmetic in a way that is not implemented"

static void expect(struct translation *work, const char *end, double value)
{
    if (real_of(work, end, value) != value)
        refuse(work, work->key, NOT_IMPLEMENTED);
}

static void translate_scaling(struct translation *work)
{
    const char *type = "linear";
    if (work->status == EBB_OK)
        work->status =
            gguf_get_word(work->gguf, key_for(work, "rope.scaling.type"), &type, work->error);
    double factor = real_of(work, "rope.scale_linear", has_vision(work) ? GEMMA_VISION_SCALING : 0);
    factor = real_of(work, "rope.scaling.factor", factor);
    if (strcmp(type, "none") == 0)
        return;
    if (strcmp(type, "linear") != 0)
        refuse(work, key_for(work, "rope.scaling.type"),
               "is neither \"none\" nor \"linear\", so it " NOT_IMPLEMENTED);
    else if (factor != 0 && factor != 1)
        set(work, "rope_scaling", json_pack("{s:s, s:f}", "rope_type", type, "factor", factor));
}

static ebb_status list_layer_types(struct gguf_array *slides, json_t *types, ebb_error *error)
{
    for (uint64_t layer = 0; layer < slides->count; layer++) {
        double is_local;
        TRY(gguf_array_next_number(slides, &is_local, error));
        if (json_array_append_new(types,
                                  json_string(is_local ? "sliding_attention" : "full_attention")))
            return fail_memory(error);
    }
    return EBB_OK;
}

/* The pattern is the period of the global layers, or says of each layer whether it is local. */
static void translate_window(struct translation *work, int64_t layers)
{
    static const char pattern[] = "attention.sliding_window_pattern";
    int64_t window = size_of(work, "attention.sliding_window", 0);
    const struct gguf_entry *entry = gguf_find(work->gguf, key_for(work, pattern));
    if (!window) {
        set(work, "sliding_window_pattern", json_integer(1));
        return;
    }
    set(work, "sliding_window", json_integer(window));
    if (!entry || !entry->is_array) {
        copy_size(work, pattern, "sliding_window_pattern", GEMMA_WINDOW_PATTERN);
        return;
    }
    if (entry->count != (uint64_t)layers || entry->count > GGUF_MAX_TENSORS)
        refuse(work, entry->key, "does not have one value for each layer");
    set(work, "layer_types", json_array());
    struct gguf_array slides = {0};
    if (work->status == EBB_OK)
        work->status = gguf_array_open(work->gguf, entry->key, false, &slides, work->error);
    if (work->status == EBB_OK)
        work->status =
            list_layer_types(&slides, json_object_get(work->config, "layer_types"), work->error);
    gguf_array_close(&slides);
}

/* "rope.local" and "rope.global" are Ollama's keys. */
static void translate_gemma(struct translation *work, int64_t layers, int64_t head_size,
                            int64_t width_per_head)
{
    translate_window(work, layers);
    double local = real_of(work, "rope.local.freq_base", GEMMA_LOCAL_BASE);
    double global = real_of(work, "rope.global.freq_base", GEMMA_GLOBAL_BASE);
    set(work, "rope_local_base_freq", json_real(real_of(work, "rope.freq_base_swa", local)));
    set(work, "rope_theta", json_real(real_of(work, "rope.freq_base", global)));
    set(work, "query_pre_attn_scalar",
        json_integer(layers == GEMMA_LARGEST_LAYERS ? width_per_head : head_size));
    double cap = real_of(work, "final_logit_softcapping", 0);
    if (cap != 0 && !(cap == GEMMA_2_CAP && has(work, "rope.global.freq_base")))
        set(work, "final_logit_softcapping", json_real(cap));
}

static void translate_sizes(struct translation *work)
{
    int64_t layers = copy_size(work, "block_count", "num_hidden_layers", REQUIRED);
    int64_t width = copy_size(work, "embedding_length", "hidden_size", REQUIRED);
    int64_t heads = copy_size(work, "attention.head_count", "num_attention_heads", REQUIRED);
    int64_t head_size = copy_size(work, "attention.key_length", "head_dim", MAX(width / heads, 1));
    copy_size(work, "attention.head_count_kv", "num_key_value_heads", heads);
    copy_size(work, "feed_forward_length", "intermediate_size", REQUIRED);
    copy_size(work, "context_length", "max_position_embeddings", REQUIRED);
    double epsilon = has_vision(work) ? GEMMA_EPSILON : REQUIRED;
    set(work, "rms_norm_eps",
        json_real(real_of(work, "attention.layer_norm_rms_epsilon", epsilon)));
    set(work, "rope_theta", json_real(real_of(work, "rope.freq_base", 10000)));
    if (size_of(work, "attention.value_length", MAX(width / heads, 1)) != head_size ||
        size_of(work, "rope.dimension_count", head_size) != head_size)
        refuse(work, work->key, "differs from the size of a key, so it " NOT_IMPLEMENTED);
    if (work->family->has_output_norms)
        translate_gemma(work, layers, head_size, width / heads);
}

/* What the metadata leaves to the tensors. */
static void translate_tensors(struct translation *work)
{
    const struct gguf *gguf = work->gguf;
    const struct gguf_tensor *embedding = gguf_find_tensor(gguf, "token_embd.weight");
    if (!embedding || embedding->shape.rank != 2)
        refuse(work, "token_embd.weight", "is missing, or is no matrix");
    else
        set(work, "vocab_size", json_integer(embedding->shape.dims[0]));
    set(work, "tie_word_embeddings", json_boolean(!gguf_find_tensor(gguf, "output.weight")));
    if (gguf_find_tensor(gguf, "blk.0.attn_output.bias"))
        set(work, "attention_bias", json_true());
    if (gguf_find_tensor(gguf, "blk.0.ffn_up.bias"))
        set(work, "mlp_bias", json_true());
}

static void translate_tokens(struct translation *work)
{
    static const char *const keys[][2] = {{"tokenizer.ggml.bos_token_id", "bos_token_id"},
                                          {"tokenizer.ggml.eos_token_id", "eos_token_id"}};
    for (size_t i = 0; i < COUNT_OF(keys) && work->status == EBB_OK; i++) {
        int64_t token = -1;
        work->status = gguf_get_integer(work->gguf, keys[i][0], &token, work->error);
        if (token >= 0)
            set(work, keys[i][1], json_integer(token));
    }
}

static void check_other_keys(struct translation *work)
{
    /* llama.cpp gives the same logits whatever these say. Only Gemma's window counts there. */
    static const char *const harmless[] = {
        "vocab_size",
        "pooling_type",
        "tensor_data_layout",
        "attention.sliding_window",
        "rope.scaling.finetuned",
        "rope.scaling.original_context_length",
    };
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        key_for(work, harmless[i]);
    expect(work, "expert_count", 0);
    expect(work, "expert_used_count", 0);
    expect(work, "attention.causal", 1);
    expect(work, "rope.scaling.attn_factor", 1);
    expect(work, "attn_logit_softcapping", 0);
    bool skips_vision = has_vision(work);
    size_t length = strlen(key_for(work, ""));
    FOR_EACH (entry, &work->gguf->entries)
        if (strncmp(entry->key, work->key, length) == 0 &&
            !work->is_read[entry - work->gguf->entries.items] &&
            !(skips_vision && gguf_is_of_vision(entry->key + length)))
            refuse(work, entry->key, "is not implemented, and may change the arithmetic");
}

ebb_status gguf_fill_config(const struct gguf *gguf, const struct gguf_family *family,
                            json_t *config, ebb_error *error)
{
    struct translation work = {gguf, family, config, .error = error};
    set(&work, "model_type", json_string(family->model_type));
    set(&work, "architectures", json_pack("[s]", family->class_name));
    translate_sizes(&work);
    translate_scaling(&work);
    check_other_keys(&work);
    translate_tensors(&work);
    translate_tokens(&work);
    return work.status;
}
