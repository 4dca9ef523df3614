#include "model/formats/gguf/layout.h"

#include <jansson.h>
#include <stdio.h>

#define HUB_LAYERS "layers."
#define GGUF_LAYERS "blk."

static const struct gguf_family families[] = {
    {"llama", "llama", "LlamaForCausalLM", .rotary_interleaved = true},
    {"qwen2", "qwen2", "Qwen2ForCausalLM"},
    {"qwen3", "qwen3", "Qwen3ForCausalLM"},
    {"gemma3", "gemma3_text", "Gemma3ForCausalLM", .norms_include_one = true,
     .has_output_norms = true, .may_have_vision = true},
};

const struct gguf_family *gguf_family_named(const char *architecture)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (strcmp(architecture, families[i].architecture) == 0)
            return &families[i];
    return NULL;
}

void gguf_list_families(ebb_error *error)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        error_append(error, "%s %s", i ? "," : "", families[i].architecture);
}

/* ---- Names ---- */

enum side { GGUF_SIDE, HUB_SIDE };
enum place { OUTSIDE_LAYERS, IN_ANY_LAYER, WITH_OUTPUT_NORMS, WITHOUT_OUTPUT_NORMS };

static const struct {
    const char *names[2];
    enum place place;
} modules[] = {
    {{"token_embd", "model.embed_tokens"}, OUTSIDE_LAYERS},
    {{"output_norm", "model.norm"}, OUTSIDE_LAYERS},
    {{"output", "lm_head"}, OUTSIDE_LAYERS},
    {{"rope_freqs", "rope_freqs"}, OUTSIDE_LAYERS},
    {{"attn_norm", "input_layernorm"}, IN_ANY_LAYER},
    {{"attn_q", "self_attn.q_proj"}, IN_ANY_LAYER},
    {{"attn_k", "self_attn.k_proj"}, IN_ANY_LAYER},
    {{"attn_v", "self_attn.v_proj"}, IN_ANY_LAYER},
    {{"attn_output", "self_attn.o_proj"}, IN_ANY_LAYER},
    {{"attn_q_norm", "self_attn.q_norm"}, IN_ANY_LAYER},
    {{"attn_k_norm", "self_attn.k_norm"}, IN_ANY_LAYER},
    {{"ffn_gate", "mlp.gate_proj"}, IN_ANY_LAYER},
    {{"ffn_up", "mlp.up_proj"}, IN_ANY_LAYER},
    {{"ffn_down", "mlp.down_proj"}, IN_ANY_LAYER},
    {{"ffn_norm", "post_attention_layernorm"}, WITHOUT_OUTPUT_NORMS},
    {{"ffn_norm", "pre_feedforward_layernorm"}, WITH_OUTPUT_NORMS},
    {{"post_attention_norm", "post_attention_layernorm"}, WITH_OUTPUT_NORMS},
    {{"post_ffw_norm", "post_feedforward_layernorm"}, WITH_OUTPUT_NORMS},
};

/* What follows `start`, or NULL if the text does not begin so. */
static const char *after(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

static struct tensor_name translate(const struct gguf_family *family, const char *name,
                                    enum side from)
{
    static const char *const layers[] = {GGUF_LAYERS, "model." HUB_LAYERS};
    const char *number = after(name, layers[from]);
    int digits = number ? (int)strspn(number, "0123456789") : 0;
    bool is_in_layer = digits > 0 && digits < 8 && number[digits] == '.';
    const char *module = is_in_layer ? number + digits + 1 : name;
    enum place own = family->has_output_norms ? WITH_OUTPUT_NORMS : WITHOUT_OUTPUT_NORMS;
    struct tensor_name result = {""};
    for (size_t i = 0; i < COUNT_OF(modules); i++) {
        enum place place = modules[i].place;
        bool is_here =
            is_in_layer ? place == IN_ANY_LAYER || place == own : place == OUTSIDE_LAYERS;
        const char *leaf = is_here ? after(module, modules[i].names[from]) : NULL;
        if (leaf && (strcmp(leaf, ".weight") == 0 || strcmp(leaf, ".bias") == 0))
            snprintf(result.text, sizeof result.text, "%s%.*s%s%s",
                     is_in_layer ? layers[!from] : "", is_in_layer ? digits + 1 : 0,
                     is_in_layer ? number : "", modules[i].names[!from], leaf);
    }
    return result;
}

struct tensor_name gguf_name_to_hub(const struct gguf_family *family, const char *name)
{
    return translate(family, name, GGUF_SIDE);
}

struct tensor_name gguf_name_from_hub(const struct gguf_family *family, const char *name)
{
    return translate(family, name, HUB_SIDE);
}

bool gguf_is_of_vision(const char *name)
{
    return after(name, "v.") || after(name, "vision.") || after(name, "mm.");
}

/* ---- A model's layout ---- */

bool weight_layout_mark(struct model *model, const struct gguf_family *family, int64_t head_size)
{
    char text[80];
    snprintf(text, sizeof text, "{\"model_type\":\"%s\",\"head_dim\":%lld}", family->model_type,
             (long long)head_size);
    return model_set_metadata(model, GGUF_LAYOUT_KEY, text);
}

static int64_t head_size_in(const json_t *config)
{
    int64_t size = json_integer_value(json_object_get(config, "head_dim"));
    int64_t heads = json_integer_value(json_object_get(config, "num_attention_heads"));
    return size || heads < 1 ? size
                             : json_integer_value(json_object_get(config, "hidden_size")) / heads;
}

ebb_status weight_layout_of(const struct model *model, struct weight_layout *layout,
                            ebb_error *error)
{
    const char *mark = model_metadata(model, GGUF_LAYOUT_KEY);
    const char *text = mark ? mark : model->config_text;
    *layout = (struct weight_layout){.is_gguf = mark != NULL};
    if (!text)
        return EBB_OK;
    json_t *config = json_loads(text, 0, NULL);
    if (!config && !mark)
        return fail_memory(error);
    const char *type = json_string_value(json_object_get(config, "model_type"));
    for (size_t i = 0; type && i < COUNT_OF(families); i++)
        if (strcmp(type, families[i].model_type) == 0)
            layout->family = &families[i];
    layout->head_size = head_size_in(config);
    json_decref(config);
    if (mark && (!layout->family || layout->head_size < 1))
        return fail(error, EBB_INVALID, "%s: its metadata %s is damaged", model->source,
                    GGUF_LAYOUT_KEY);
    return EBB_OK;
}

const struct model_tensor *gguf_adapter_leaves_out(const struct model *model,
                                                   const struct gguf_family *family)
{
    FOR_EACH (item, &model->stored) {
        const struct model_tensor *tensor = *item;
        if (tensor->role == ROLE_PARAMETER && !tensor->is_adapter &&
            (tensor->is_from_adapter || tensor->is_new_head || model_tensor_is_trained(tensor) ||
             !*gguf_name_from_hub(family, model_torch_name(tensor)).text))
            return tensor;
    }
    return NULL;
}

struct rearrangement rearrangement_of(const struct weight_layout *layout, const char *name,
                                      bool to_gguf)
{
    const struct gguf_family *family = layout->family;
    struct rearrangement how = {.interleaves = to_gguf};
    if (family && family->rotary_interleaved && !strstr(name, ".lora_A.") &&
        (strstr(name, ".q_proj.") || strstr(name, ".k_proj.")))
        how.head_rows = layout->head_size;
    if (family && family->norms_include_one && model_name_ends_with(name, "norm.weight"))
        how.addend = to_gguf ? 1 : -1;
    return how;
}

ebb_status rearrangement_check(const struct rearrangement *how, const struct model_tensor *tensor,
                               ebb_error *error)
{
    if (how->head_rows == 0 ||
        (how->head_rows > 0 && how->head_rows % 2 == 0 && tensor->shape.rank > 0 &&
         tensor->shape.dims[0] % how->head_rows == 0))
        return EBB_OK;
    return fail(error, EBB_INVALID, "'%s' is %s, which is not whole heads of %lld rows in pairs",
                tensor->name, format_shape(&tensor->shape).text, (long long)how->head_rows);
}
