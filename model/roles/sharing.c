/*
 * Exporters merge weights that happen to be equal, and leave out a bias of zeros. Training would
 * then move separate weights as one. These steps give each layer its own again.
 */
#include "model/roles/survey.h"

#include "base/sizes.h"
#include "model/layers.h"
#include "model/roles/scan.h"

#include <string.h>

/* ---- The older exporter: each duplicate is an Identity of the first ---- */

static bool is_merged_duplicate(const struct survey *survey, const struct model_node *node)
{
    const struct model_tensor *source = model_node_input(node, 0);
    bool is_named_scalar = source && model_tensor_is_stored(source) && !source->from_node &&
                           source->shape.rank == 0 && !name_is_generated(source->name);
    if (!model_node_is(node, "Identity") || node->body ||
        !(is_float_initializer(source) || is_named_scalar) || node->output_count != 1 ||
        !node->outputs[0] || node->outputs[0]->dtype != DTYPE_NONE)
        return false;
    const struct use *all = &survey->uses[source->index];
    bool is_tied_head = (all->kinds & USE_TABLE) && (all->kinds & USE_MATRIX);
    return all->reader_count > 1 && !is_tied_head;
}

ebb_status split_behind_identity(struct survey *survey)
{
    struct model *model = survey->model;
    size_t kept = 0;
    FOR_EACH (node, &model->nodes) {
        if (!is_merged_duplicate(survey, *node))
            model->nodes.items[kept++] = *node;
        else if (!store_copy(model, (*node)->outputs[0], (*node)->inputs[0]))
            return fail_memory(survey->error);
    }
    model->nodes.count = kept;
    return EBB_OK;
}

/* ---- The newer exporter: the layers of a fresh model share one tensor of ones, one of zeros ----
 */

enum sharing { UNEXAMINED, LEFT_ALONE, FILLED, FILLED_AND_TAKEN };

/* The name that this reader's weight had in PyTorch, or NULL. The list of parameters must agree. */
static ebb_status own_name(struct survey *survey, const struct model_tensor *shared,
                           const struct use *use, const char **name)
{
    const struct export_hints *hints = survey->hints;
    TRY(name_for_use(survey, use, name));
    if (!hints->declared.count) {
        if (*name && is_later_call(shared->name, *name))
            *name = shared->name;
        return EBB_OK;
    }
    if (*name && hints_declared(hints, *name))
        return EBB_OK;
    const char *leaf = strrchr(hints_source(hints, shared), '.');
    *name = NULL;
    if (!leaf || !use->first->module)
        return EBB_OK;
    const char *sibling = region_format(&survey->scratch, "%s%s", use->first->module, leaf);
    if (!sibling)
        return fail_memory(survey->error);
    *name = hints_declared(hints, sibling) ? sibling : NULL;
    return EBB_OK;
}

/* Whether a reader with no name to go by still seems to hold the tensor as a weight of its own. */
static bool is_weight_use(const struct survey *survey, const struct model_tensor *shared,
                          const struct use *use)
{
    if (use->kinds & (USE_LAYER | USE_LAYER_BIAS | USE_STATISTIC))
        return true;
    if (use->kinds & USE_NORM)
        return !survey->hints->declared.count && !name_is_generated(shared->name);
    return !survey->hints->declared.count && !name_is_generated(shared->name) &&
           shared->shape.rank == 1 && shared->shape.dims[0] > 1 &&
           (use->kinds & (USE_ADDED | USE_MULTIPLIED));
}

static ebb_status split_input(struct survey *survey, struct model_node *node, size_t slot,
                              bool owners_only, uint8_t *sharing)
{
    struct model_tensor *shared = node->inputs[slot];
    struct use use = use_through(survey->uses, node, slot);
    if (!use.first)
        return EBB_OK;
    const char *name;
    TRY(own_name(survey, shared, &use, &name));
    bool has_list = survey->hints->declared.count > 0;
    bool is_weight = (name && has_list) || is_weight_use(survey, shared, &use);
    bool is_owner = name && strcmp(name, shared->name) == 0;
    if (owners_only && !is_owner)
        return EBB_OK;
    /* A norm without parameters gets its constant ones back, so that they do not train. */
    if (!is_weight && (use.kinds & USE_NORM) && hints_declared(survey->hints, shared->name))
        return use_copy(survey, &node->inputs[slot], NULL, "val");
    if (!is_weight)
        return EBB_OK;
    if (is_owner || (*sharing == FILLED && !(name && has_list))) {
        *sharing = FILLED_AND_TAKEN;
        return EBB_OK;
    }
    return use_copy(survey, &node->inputs[slot], name, shared->name);
}

static ebb_status examine(struct survey *survey, const struct model_tensor *tensor,
                          uint8_t *sharing)
{
    const struct use *use = &survey->uses[tensor->index];
    bool filled = false;
    /* A copy under PyTorch's name would hide that it is transposed: split_by_calls() makes those.
     */
    bool is_transposed = survey->revision > ROLES_BY_USE && (use->kinds & USE_MATRIX) &&
                         hints_origin(survey->hints, tensor);
    if (is_float_initializer(tensor) && use->reader_count > 1 && !(use->kinds & USE_TABLE) &&
        !is_transposed)
        TRY(scan_is_filled(survey->model, tensor, &filled, survey->error));
    *sharing = filled ? FILLED : LEFT_ALONE;
    return EBB_OK;
}

static ebb_status split_inputs(struct survey *survey, bool owners_only, uint8_t *sharing)
{
    FOR_EACH (node, &survey->model->nodes) {
        for (size_t slot = 0; slot < (*node)->input_count; slot++) {
            const struct model_tensor *input = (*node)->inputs[slot];
            if (input && sharing[input->index] == UNEXAMINED)
                TRY(examine(survey, input, &sharing[input->index]));
            if (input && sharing[input->index] != LEFT_ALONE)
                TRY(split_input(survey, *node, slot, owners_only, &sharing[input->index]));
        }
    }
    return EBB_OK;
}

/* The layer that the tensor is named after keeps it. If there is none, the first reader does. */
ebb_status split_filled(struct survey *survey)
{
    uint8_t *sharing = region_alloc(&survey->scratch, survey->model->tensors.count, 1);
    if (!sharing)
        return fail_memory(survey->error);
    TRY(split_inputs(survey, true, sharing));
    return split_inputs(survey, false, sharing);
}

/* ---- The newer exporter again: a bias of zeros, as a fresh layer has, is left out ---- */

/* The length of a bias for the node, or 0 if it has one or takes none. */
static int64_t missing_bias_length(const struct survey *survey, struct model_node *node)
{
    struct layer layer;
    const struct attribute *beta = model_attribute(node, "beta");
    if (model_node_is(node, "MatMul") || model_node_input(node, 2) ||
        (beta && !(beta->floats && beta->count && *beta->floats == 1)) ||
        !(layer_is_linear(node, &layer) || layer_is_convolution(node, &layer)) ||
        layer.weight != node->inputs[1] || !node->output_count || !node->outputs[0])
        return 0;
    const struct use *after = &survey->uses[node->outputs[0]->index];
    const struct model_tensor *added = model_node_is(after->first, "Add")
                                           ? model_node_input(after->first, !after->first_slot)
                                           : NULL;
    if (added && model_tensor_is_stored(added) && is_vector_like(&added->shape))
        return 0;
    int64_t groups = layer.out_axis == 1 ? model_node_integer(node, "group", 1) : 1;
    return groups == 1 ? layer.weight->shape.dims[layer.out_axis] : 0;
}

ebb_status restore_zero_biases(struct survey *survey)
{
    struct model *model = survey->model;
    FOR_EACH (item, &model->nodes) {
        struct model_node *node = *item;
        int64_t length = missing_bias_length(survey, node);
        if (!length || !model_name_ends_with(node->inputs[1]->name, ".weight"))
            continue;
        struct model_tensor *weight = node->inputs[1];
        int stem_length = (int)(strlen(weight->name) - strlen("weight"));
        const char *name = region_format(&survey->scratch, "%.*sbias", stem_length, weight->name);
        if (name &&
            (hints_declared(survey->hints, name) != DECLARED_PARAMETER || model_find(model, name)))
            continue;
        struct model_tensor *bias = name ? model_tensor_named(model, name) : NULL;
        struct model_tensor *inputs[] = {node->inputs[0], weight, bias};
        node->inputs = region_copy(&model->region, inputs, sizeof inputs);
        node->input_count = COUNT_OF(inputs);
        if (!bias || !node->inputs ||
            !model_store(model, bias, ROLE_CONSTANT, weight->dtype, &SHAPE(length),
                         (struct payload){PAYLOAD_UNIFORM}))
            return fail_memory(survey->error);
    }
    return EBB_OK;
}
