/* Recovers PyTorch's names for the weights that an exporter renamed. */
#include "model/roles/verdict.h"

#include "base/sizes.h"

#include <fnmatch.h>
#include <string.h>

bool name_is_generated(const char *name)
{
    static const char *const prefixes[] = {"onnx::", "/",        "val_",     "_val_",
                                           "_v_",    "Constant", "ortshared"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return !name[strspn(name, "0123456789")];
}

bool leaf_matches(const char *name, const char *const *globs)
{
    const char *dot = strrchr(name, '.');
    for (; *globs; globs++)
        if (fnmatch(*globs, dot ? dot + 1 : name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

bool is_named_as_weight(const char *name)
{
    static const char *const globs[] = {"*weight", "weight_*", "*bias", "gamma*", "beta", NULL};
    return leaf_matches(name, globs);
}

bool is_later_call(const char *own, const char *name)
{
    const char *leaf = strrchr(own, '.');
    size_t length = leaf ? (size_t)(leaf - own) : 0;
    if (!leaf || strncmp(own, name, length) != 0 || name[length] != '_')
        return false;
    return strcmp(name + length + 1 + strspn(name + length + 1, "0123456789"), leaf) == 0;
}

bool starts_alike(const char *text, const char *start, size_t length)
{
    static const char skipped[] = "0123456789_";
    for (const char *end = start + length; (start += strspn(start, skipped)) < end;) {
        text += strspn(text, skipped);
        if (*text++ != *start++)
            return false;
    }
    return true;
}

bool is_vector_like(const struct shape *shape)
{
    int long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        long_axes += shape->dims[axis] > 1;
    return long_axes <= 1;
}

/* GroupNorm is written as Reshape and InstanceNormalization, and its own weights come after. */
static bool is_inside_group_norm(const struct model_node *node)
{
    const struct model_tensor *input = model_node_input(node, 0);
    const struct model_node *before = input ? input->producer : NULL;
    if (!before || !before->module || !node->module || strcmp(node->module, before->module) != 0)
        return false;
    return model_node_is(node, "InstanceNormalization") && model_node_is(before, "Reshape");
}

const char *leaf_for_use(const struct use *use)
{
    static const char *const leaves[] = {NULL, "weight", "bias", "running_mean", "running_var"};
    if (is_inside_group_norm(use->first) || (use->kinds & USE_RECURRENT))
        return NULL;
    if (model_node_is(use->first, "Add"))
        return "bias";
    if (model_node_is_among(use->first, "Mul Gather"))
        return "weight";
    bool is_layer =
        use->kinds & (USE_LAYER | USE_LAYER_BIAS | USE_MATRIX | USE_NORM | USE_STATISTIC);
    return is_layer && use->first_slot < COUNT_OF(leaves) ? leaves[use->first_slot] : NULL;
}

const struct model_tensor *partner(const struct survey *survey, const struct use *use)
{
    const struct model_node *node = use->first;
    if (use->kinds & (USE_LAYER | USE_LAYER_BIAS) || model_node_is(node, "Gemm"))
        return model_node_input(node, use->first_slot == 1 ? 2 : 1);
    if (!model_node_is(node, "MatMul") || !node->output_count || !node->outputs[0])
        return NULL;
    const struct use *after = &survey->uses[node->outputs[0]->index];
    return model_node_is(after->first, "Add") ? model_node_input(after->first, !after->first_slot)
                                              : NULL;
}

ebb_status name_for_use(struct survey *survey, const struct use *use, const char **name)
{
    const char *leaf = use->first ? leaf_for_use(use) : NULL;
    *name = NULL;
    if (!leaf)
        return EBB_OK;
    /*
     * The name of the layer's other tensor (its weight or bias) is better evidence than the
     * module's, which leaves out containers that are never called.
     */
    const struct model_tensor *other = partner(survey, use);
    const char *other_leaf = strcmp(leaf, "weight") == 0 ? "bias" : "weight";
    if (other && model_tensor_is_stored(other) && model_name_ends_with(other->name, other_leaf))
        *name = region_format(&survey->scratch, "%.*s%s",
                              (int)(strlen(other->name) - strlen(other_leaf)), other->name, leaf);
    else if (use->first->module)
        *name = region_format(&survey->scratch, "%s.%s", use->first->module, leaf);
    else
        return EBB_OK;
    return *name ? EBB_OK : fail_memory(survey->error);
}

/* Whether the tensor is its source transposed or reshaped, with nothing computed. */
static bool is_rearranged(const struct model_tensor *tensor, const struct origin *origin,
                          const struct use *use)
{
    if (origin->foldings)
        return false;
    if (use->kinds & USE_MATRIX)
        return origin->source_count == 1 && tensor->shape.rank == 2;
    return origin->parameter_count == 1 && tensor->shape.rank > 1 &&
           is_vector_like(&tensor->shape) &&
           (model_name_ends_with(origin->parameter, ".weight") ||
            model_name_ends_with(origin->parameter, ".bias"));
}

/* A module's own scale, such as ConvNeXt's gamma, need not be called "weight" as a norm's is. */
static bool is_unnamed_operand(const struct survey *survey, const struct model_tensor *tensor)
{
    const struct use *use = &survey->uses[tensor->index];
    return tensor->is_held_back ||
           (survey->revision > ROLES_BY_USE && !survey->hints->declared.count &&
            model_node_is(use->first, "Mul") && !follows_norm(use));
}

static ebb_status propose_name(struct survey *survey, struct model_tensor *tensor)
{
    const struct use *use = &survey->uses[tensor->index];
    const struct origin *origin = hints_origin(survey->hints, tensor);
    bool has_list = survey->hints->declared.count > 0;
    const char *name = NULL;
    if (origin && origin->parameter)
        name = is_rearranged(tensor, origin, use) ? origin->parameter : NULL;
    else if (model_name_ends_with(tensor->name, ROWS_SUFFIX) || is_unnamed_operand(survey, tensor))
        return EBB_OK;
    else if (has_list ? !hints_declared(survey->hints, tensor->name)
                      : name_is_generated(tensor->name))
        TRY(name_for_use(survey, use, &name));
    if (!name || strcmp(name, tensor->name) == 0)
        return EBB_OK;
    tensor->recovered_name = region_string(&survey->model->region, name);
    /* Had the exporter not transposed or reshaped it, it would have kept its name. */
    tensor->transposed = tensor->shape.rank == 2 && model_node_is(use->first, "MatMul");
    tensor->flattened =
        model_node_is_among(use->first, "Add Mul PRelu") && is_vector_like(&tensor->shape);
    return tensor->recovered_name ? EBB_OK : fail_memory(survey->error);
}

/* If two tensors claim one name, as the parts of one weight do, neither gets it. */
static ebb_status drop_ambiguous_names(struct model *model, ebb_error *error)
{
    struct table claims = {0};
    bool counted = true;
    FOR_EACH (tensor, &model->stored) {
        uint64_t key = fingerprint_text(model_torch_name(*tensor), 0);
        counted = counted && table_put(&claims, key, table_get(&claims, key, NULL));
    }
    FOR_EACH (tensor, &model->stored) {
        uint64_t ambiguous = 0;
        table_get(&claims, fingerprint_text(model_torch_name(*tensor), 0), &ambiguous);
        if (ambiguous) {
            (*tensor)->recovered_name = NULL;
            (*tensor)->transposed = (*tensor)->flattened = false;
        }
    }
    table_free(&claims);
    return counted ? EBB_OK : fail_memory(error);
}

/* A weight that two modules share has the name of one, and answers to that of the other too. */
static ebb_status name_tie(struct survey *survey, struct model_node *node, size_t slot)
{
    struct model_tensor *tensor = node->inputs[slot];
    struct use use = use_through(survey->uses, node, slot);
    if (!tensor || tensor->role != ROLE_PARAMETER || tensor->tied_name ||
        survey->uses[tensor->index].reader_count < 2)
        return EBB_OK;
    const char *name, *own = model_torch_name(tensor);
    TRY(name_for_use(survey, &use, &name));
    if (!name || strcmp(name, own) == 0 || is_later_call(own, name))
        return EBB_OK;
    tensor->tied_name = region_string(&survey->model->region, name);
    return tensor->tied_name ? EBB_OK : fail_memory(survey->error);
}

/* The older exporter calls "fc.weight" "fc.weight.1" if a branch hands it on unchanged. */
static ebb_status drop_number(struct survey *survey, struct model_tensor *tensor)
{
    const char *dot = strrchr(tensor->name, '.');
    if (!dot || !dot[1] || dot[1 + strspn(dot + 1, "0123456789")])
        return EBB_OK;
    int length = (int)(dot - tensor->name);
    const char *first_of_list = region_format(&survey->scratch, "%.*s.0", length, tensor->name);
    if (first_of_list && model_find(survey->model, first_of_list))
        return EBB_OK;
    tensor->recovered_name = region_format(&survey->model->region, "%.*s", length, tensor->name);
    return first_of_list && tensor->recovered_name ? EBB_OK : fail_memory(survey->error);
}

ebb_status name_branch_results(struct survey *survey)
{
    if (!is_from_older_exporter(survey))
        return EBB_OK;
    FOR_EACH (body, &survey->model->bodies) {
        for (size_t i = 0; i < (*body)->output_count; i++) {
            const struct model_tensor *result = (*body)->outputs[i].tensor;
            const struct model_node *node = result ? result->producer : NULL;
            if (model_node_is(node, "Identity") && is_float_initializer(model_node_input(node, 0)))
                TRY(drop_number(survey, node->inputs[0]));
        }
    }
    return EBB_OK;
}

ebb_status recover_names(struct survey *survey)
{
    FOR_EACH (tensor, &survey->model->stored)
        if ((*tensor)->role != ROLE_CONSTANT)
            TRY(propose_name(survey, *tensor));
    FOR_EACH (node, &survey->model->nodes)
        for (size_t slot = 0; slot < (*node)->input_count; slot++)
            TRY(name_tie(survey, *node, slot));
    return drop_ambiguous_names(survey->model, survey->error);
}
