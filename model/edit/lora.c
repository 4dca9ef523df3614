/* Adding LoRA adapters. Only tensors are added: lowering applies them, and saving merges them. */
#include "model/edit/lora.h"

#include "model/handle.h"
#include "model/layers.h"
#include "model/readers.h"
#include "model/roles/uses.h"
#include "options/ranges.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#define MAX_LORA_RANK 4096

struct choice {
    struct model *model;
    const char *targets;   /* as the user names them */
    const bool *is_target; /* or, unless this is NULL, by tensor */
    struct region scratch;
    struct head head; /* all zeros if there is none */
    VECTOR(struct layer) layers;
    bool *is_chosen; /* by layer */
};

/* Its name without ".weight". NULL if memory ran out. */
static const char *module_of(struct region *region, const struct model_tensor *weight)
{
    const char *name = model_torch_name(weight);
    size_t suffix = model_name_ends_with(name, ".weight") ? strlen(".weight") : 0;
    return region_format(region, "%.*s", (int)(strlen(name) - suffix), name);
}

/* An adapter acts only in products. Merging it would change an embedding or other reader too. */
static ebb_status list_layers(struct choice *choice, ebb_error *error)
{
    struct readers *readers = readers_find(choice->model);
    struct use *uses = uses_find(choice->model); /* version 1 left out embeddings alone */
    bool listed = readers && uses;
    FOR_EACH (node, &choice->model->nodes) {
        struct layer layer;
        if (listed && layer_is_linear(*node, &layer) && layer.weight->role == ROLE_PARAMETER &&
            !layer.weight->is_new_head && !layer.weight->is_held_back &&
            !(choice->model->is_of_version_1 ? uses[layer.weight->index].kinds & USE_TABLE
                                             : readers[layer.weight->index].has_others))
            listed = vector_push(&choice->layers, layer);
    }
    free(readers);
    free(uses);
    choice->is_chosen = region_alloc(&choice->scratch, choice->layers.count, sizeof(bool));
    return listed && choice->is_chosen ? EBB_OK : fail_memory(error);
}

/* As in PEFT, a target may be just the end of a module's name. */
static bool module_matches(const char *module, const char *target)
{
    for (const char *tail = module; tail; tail = strchr(tail, '.'), tail += tail != NULL)
        if (fnmatch(target, tail, 0) == 0)
            return true;
    return false;
}

/* A NULL target is every layer but the head. */
static ebb_status choose(struct choice *choice, const char *target, ebb_error *error)
{
    bool found = false;
    const char *module = NULL;
    for (size_t i = choice->layers.count; i-- > 0;) {
        const struct model_tensor *weight = choice->layers.items[i].weight;
        if (!(module = module_of(&choice->scratch, weight)))
            return fail_memory(error);
        if (target ? model_tensor_matches(weight, target) || module_matches(module, target)
                   : weight != choice->head.layer.weight)
            found = choice->is_chosen[i] = true;
    }
    const struct model_node *quantized =
        found && target ? NULL : first_quantized_layer(choice->model);
    if (quantized)
        return fail(error, EBB_INVALID,
                    "layer '%s' of %s has its weight behind DequantizeLinear, where LoRA is not "
                    "supported. Name layers in floats as the targets, or start from the model in "
                    "floats or from a GGUF file",
                    quantized->name, choice->model->source);
    if (!found && target && module)
        return fail(error, EBB_INVALID,
                    "the LoRA target '%s' matches no linear layer of %s. The first is '%s'", target,
                    choice->model->source, module);
    if (!found)
        return fail(error, EBB_INVALID, "%s has no linear layer for LoRA, its head apart",
                    choice->model->source);
    return EBB_OK;
}

static ebb_status choose_marked(struct choice *choice, ebb_error *error)
{
    const struct model *model = choice->model;
    bool *is_linear = region_alloc(&choice->scratch, model->tensors.count, sizeof *is_linear);
    if (!is_linear)
        return fail_memory(error);
    for (size_t i = 0; i < choice->layers.count; i++) {
        uint32_t index = choice->layers.items[i].weight->index;
        choice->is_chosen[i] = choice->is_target[index];
        is_linear[index] = true;
    }
    FOR_EACH (tensor, &model->stored)
        if (choice->is_target[(*tensor)->index] && !is_linear[(*tensor)->index])
            return fail(error, EBB_INVALID,
                        "LoRA on '%s' is not supported: it is for linear layers, and not for "
                        "embeddings, weights that are tied to them, or convolutions",
                        model_torch_name(*tensor));
    return EBB_OK;
}

static ebb_status choose_targets(struct choice *choice, ebb_error *error)
{
    if (choice->is_target)
        return choose_marked(choice, error);
    if (!choice->targets)
        return choose(choice, NULL, error);
    char *rest = region_string(&choice->scratch, choice->targets);
    if (!rest)
        return fail_memory(error);
    while (rest) {
        char *target = strsep(&rest, ",");
        TRY(choose(choice, target + strspn(target, " "), error));
    }
    return EBB_OK;
}

static ebb_status add_matrix(struct choice *choice, const struct model_tensor *weight, char letter,
                             struct shape shape, float spread, struct model_tensor **matrix,
                             ebb_error *error)
{
    struct model *model = choice->model;
    const char *module = module_of(&choice->scratch, weight);
    const char *name =
        module ? region_format(&choice->scratch, "%s.lora_%c.weight", module, letter) : NULL;
    if (name && model_find(model, name))
        return fail(error, EBB_INVALID, "%s already has a tensor named '%s'", model->source, name);
    *matrix = name ? model_tensor_named(model, name) : NULL;
    if (!*matrix || !model_store(model, *matrix, ROLE_PARAMETER, DTYPE_F32, &shape,
                                 (struct payload){PAYLOAD_UNIFORM, .spread = spread}))
        return fail_memory(error);
    (*matrix)->is_adapter = true;
    (*matrix)->reason = "a LoRA adapter";
    return EBB_OK;
}

/* As in PEFT, A starts as a linear layer does and B at zero, so the model starts unchanged. */
static ebb_status add_adapter(struct choice *choice, const struct layer *layer, int rank,
                              ebb_error *error)
{
    struct model_tensor *weight = layer->weight, *a, *b;
    int64_t out = weight->shape.dims[layer->out_axis], in = weight->shape.dims[!layer->out_axis];
    TRY(add_matrix(choice, weight, 'A', SHAPE(rank, in), 1 / sqrtf((float)in), &a, error));
    TRY(add_matrix(choice, weight, 'B', SHAPE(out, rank), 0, &b, error));
    weight->lora_a = a;
    weight->lora_b = b;
    weight->out_axis = layer->out_axis;
    weight->frozen = true;
    return EBB_OK;
}

/*
 * Models are often exported through a module that only holds them, to pick an output. Its one child
 * is then in front of every name, the head's too, and PEFT may be given either. A numbered child of
 * that one marks a Sequential, which is no model of its own.
 */
static size_t wrapper_length(const struct choice *choice, const char *head_module)
{
    size_t length = 0;
    for (const char *dot; (dot = strchr(head_module + length, '.'));) {
        size_t longer = (size_t)(dot + 1 - head_module);
        if (dot[1] >= '0' && dot[1] <= '9')
            return length;
        FOR_EACH (tensor, &choice->model->stored)
            if ((*tensor)->role == ROLE_PARAMETER && !(*tensor)->is_new_head &&
                strchr(model_torch_name(*tensor), '.') &&
                strncmp(model_torch_name(*tensor), head_module, longer) != 0)
                return length;
        length = longer;
    }
    return length;
}

static ebb_status find_wrapper(struct choice *choice, ebb_error *error)
{
    struct model *model = choice->model;
    const struct layer *head = &choice->head.layer;
    if (!head->weight)
        return EBB_OK;
    bool is_untied = head->weight->is_new_head; /* and then its weight names its module too */
    FOR_EACH (layer, &choice->layers)
        is_untied |= layer->weight == head->weight;
    const char *module = head->node->module;
    if (!module && is_untied && !(module = module_of(&choice->scratch, head->weight)))
        return fail_memory(error);
    size_t length = module ? wrapper_length(choice, module) : 0;
    if (length == 0)
        return EBB_OK;
    model->wrapper = region_format(&model->region, "%.*s", (int)length, module);
    bool noted = model->wrapper &&
                 model_note(model,
                            "Every name starts with '%s', as under a wrapper module. A saved "
                            "adapter has each tensor with that and without, to fit either model.",
                            model->wrapper);
    return noted ? EBB_OK : fail_memory(error);
}

static ebb_status add_adapters(struct choice *choice, int rank, ebb_error *error)
{
    if (!find_head(choice->model, &choice->head))
        choice->head = (struct head){0};
    TRY(list_layers(choice, error));
    TRY(choose_targets(choice, error));
    TRY(find_wrapper(choice, error));
    model_freeze_unchosen(choice->model);
    for (size_t i = 0; i < choice->layers.count; i++)
        if (choice->is_chosen[i] && !choice->layers.items[i].weight->lora_a)
            TRY(add_adapter(choice, &choice->layers.items[i], rank, error));
    return EBB_OK;
}

static ebb_status add_lora(struct choice choice, int64_t rank, double alpha, ebb_error *error)
{
    struct model *model = choice.model;
    if (rank < 1 || rank > MAX_LORA_RANK)
        return fail(error, EBB_INVALID, "LoRA's rank is 1 to %d, not %lld", MAX_LORA_RANK,
                    (long long)rank);
    TRY(check_lora_alpha(alpha, error));
    if (model->lora_scale != 0)
        return fail(error, EBB_INVALID, "%s has LoRA adapters already", model->source);
    ebb_status status = add_adapters(&choice, (int)rank, error);
    if (status == EBB_OK)
        model->lora_scale = (float)(alpha / (double)rank);
    vector_free(&choice.layers);
    region_free(&choice.scratch);
    return status;
}

ebb_status model_add_lora_to(struct model *model, int64_t rank, double alpha, const bool *is_target,
                             ebb_error *error)
{
    return add_lora((struct choice){model, .is_target = is_target}, rank, alpha, error);
}

ebb_status ebb_model_add_lora(ebb_model *handle, int rank, double alpha, const char *targets,
                              ebb_error *error)
{
    return handle ? add_lora((struct choice){&handle->model, targets}, rank, alpha, error)
                  : fail_null(error);
}
