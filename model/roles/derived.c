#include "model/roles/derived.h"

#include "model/roles/survey.h"

/* The older exporter renames the weight and bias of a convolution that it folds a norm into. */
static bool is_renamed_convolution(const struct model_node *node)
{
    const struct model_tensor *weight = model_node_input(node, 1),
                              *bias = model_node_input(node, 2);
    return model_node_is(node, "Conv") && weight && bias && name_is_generated(weight->name) &&
           name_is_generated(bias->name);
}

/* The newer exporter keeps the name, and puts the node in the BatchNorm's module or in none. */
static bool has_left_its_module(const struct model_node *node)
{
    const struct model_tensor *weight = model_node_input(node, 1);
    if (!weight || !model_node_is_among(node, "Conv ConvTranspose Gemm"))
        return false;
    size_t length = node->module ? strlen(node->module) : 0;
    return !length || strncmp(weight->name, node->module, length) != 0 ||
           weight->name[length] != '.';
}

void mark_derived(struct model *model, const struct export_hints *hints)
{
    FOR_EACH (tensor, &model->stored) {
        const char *name = model_torch_name(*tensor);
        (*tensor)->is_derived =
            hints->declared.count ? !hints_declared(hints, name) : name_is_generated(name);
    }
    size_t norms = 0;
    FOR_EACH (node, &model->nodes)
        norms += model_node_is(*node, "BatchNormalization");
    FOR_EACH (node, &model->nodes) {
        bool is_folded = is_renamed_convolution(*node) ||
                         (norms < hints->batch_norm_count && has_left_its_module(*node));
        for (size_t slot = 1; is_folded && slot < (*node)->input_count; slot++)
            if ((*node)->inputs[slot])
                (*node)->inputs[slot]->is_derived = true;
    }
}
