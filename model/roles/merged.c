/*
 * The newer exporter merges all small tensors that are equal: the layers that nn.TransformerEncoder
 * clones, two layer scales, a buffer and a parameter. Each node records the arguments of its call
 * in PyTorch, though, and this step gives it those again. A tied weight has one name in every call.
 */
#include "model/roles/survey.h"

#include "model/roles/scan.h"

#include <string.h>

struct splitting {
    struct survey *survey;
    struct table holders; /* a parameter's or buffer's name -> the tensor that holds it */
};

static struct model_tensor *holder_of(const struct splitting *splitting, const char *name)
{
    uint64_t index;
    return table_get(&splitting->holders, fingerprint_text(name, 0), &index)
               ? splitting->survey->model->tensors.items[index]
               : NULL;
}

static bool set_holder(struct splitting *splitting, const struct model_tensor *tensor)
{
    const char *name = hints_source(splitting->survey->hints, tensor);
    return table_put(&splitting->holders, fingerprint_text(name, 0), tensor->index);
}

/* PyTorch's name for the argument of the call that an input with this use stands for, or NULL. */
static const char *name_by_call(const struct export_hints *hints, const struct call *call,
                                const struct use *use)
{
    if (call->argument_count == 1)
        return hints_argument(hints, call, 0);
    const char *leaf = leaf_for_use(use), *found = NULL;
    for (size_t i = 0; leaf && i < call->argument_count; i++) {
        const char *name = hints_argument(hints, call, i);
        if (!name || !model_name_ends_with(name, leaf))
            continue;
        if (found)
            return NULL;
        found = name;
    }
    return found;
}

/* A node that the optimizer rewrote has lost its metadata, but the one before it may not have. */
static const char *module_near(const struct model_node *node)
{
    const struct model_tensor *input = model_node_input(node, 0);
    return node->module ? node->module : input && input->producer ? input->producer->module : NULL;
}

/* The length of the text's first `count` dotted parts, or 0 if it has fewer. */
static size_t length_of_parts(const char *text, size_t count)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && !text[length++])
            return 0;
        length += strcspn(text + length, ".");
    }
    return length;
}

/*
 * Finds the name for a node whose call was not recorded. A merged tensor is named after its first
 * reader's module, so this reader's name is at the same place in its own module. A tied tensor is
 * named after its last reader.
 */
static ebb_status name_by_module(struct survey *survey, const struct model_tensor *shared,
                                 const struct use *use, const char **name)
{
    const char *own = hints_source(survey->hints, shared), *here = module_near(use->first);
    const char *first = module_near(survey->uses[shared->index].first);
    *name = NULL;
    if (!here || !first || !(use->kinds & (USE_LAYER | USE_LAYER_BIAS | USE_MATRIX | USE_NORM)))
        return EBB_OK;
    size_t parts = 0, common = 0;
    for (size_t length; (length = length_of_parts(first, parts + 1)) &&
                        strncmp(own, first, length) == 0 && own[length] == '.';
         parts++)
        common = length;
    size_t length = length_of_parts(here, parts);
    if (!length)
        return EBB_OK;
    const char *guess = region_format(&survey->scratch, "%.*s%s", (int)length, here, own + common);
    *name = guess && hints_declared(survey->hints, guess) ? guess : NULL;
    return guess ? EBB_OK : fail_memory(survey->error);
}

/* A transposed matrix keeps a made-up name, which is how a saved model's is known to be one. */
static ebb_status give_own(struct splitting *splitting, struct model_tensor **input,
                           const char *name, bool is_transposed)
{
    struct survey *survey = splitting->survey;
    struct model_tensor *holder = holder_of(splitting, name);
    if (holder &&
        !(is_same_payload(holder, *input) && shape_equal(&holder->shape, &(*input)->shape)))
        return EBB_OK;
    mark_revised(survey, true);
    if (holder) {
        *input = holder;
        return EBB_OK;
    }
    bool is_parameter = hints_declared(survey->hints, name) == DECLARED_PARAMETER;
    TRY(use_copy(survey, input, is_transposed ? NULL : name, "val"));
    struct origin origin = {is_parameter ? region_string(&survey->hints->region, name) : NULL,
                            is_parameter, 1};
    bool is_added = !is_transposed || hints_add_origin(survey->hints, *input, origin);
    return is_added && set_holder(splitting, *input) ? EBB_OK : fail_memory(survey->error);
}

/*
 * Splits off a literal that was merged with a fresh parameter, as in x * torch.ones(8), so that it
 * does not change when the parameter trains.
 */
static ebb_status split_literal(struct survey *survey, struct model_node *node, size_t slot)
{
    const struct model_tensor *tensor = node->inputs[slot];
    bool is_filled = false;
    if (survey->uses[tensor->index].reader_count > 1 &&
        hints_declared(survey->hints, tensor->name) == DECLARED_PARAMETER &&
        model_node_is_among(node, "Add Sub Mul Div Pow Max Min Clip Where"))
        TRY(scan_is_filled(survey->model, tensor, &is_filled, survey->error));
    if (!is_filled)
        return EBB_OK;
    mark_revised(survey, false);
    TRY(use_copy(survey, &node->inputs[slot], NULL, "val"));
    return hints_add_origin(survey->hints, node->inputs[slot], (struct origin){0})
               ? EBB_OK
               : fail_memory(survey->error);
}

static ebb_status split_input(struct splitting *splitting, struct model_node *node, size_t slot)
{
    struct survey *survey = splitting->survey;
    struct export_hints *hints = survey->hints;
    struct model_tensor *tensor = node->inputs[slot];
    struct use use = use_through(survey->uses, node, slot);
    if (!use.first || !model_tensor_is_stored(tensor) || !dtype_is_float(tensor->dtype))
        return EBB_OK;
    const struct call *call = hints_call(hints, node);
    if (call && !call->argument_count)
        return split_literal(survey, node, slot);
    const char *name = call ? name_by_call(hints, call, &use) : NULL;
    if (!call && survey->uses[tensor->index].reader_count > 1)
        TRY(name_by_module(survey, tensor, &use, &name));
    const char *own = hints_source(hints, tensor);
    if (!name || strcmp(name, own) == 0)
        return EBB_OK;
    const struct origin *origin = hints_origin(hints, tensor);
    bool is_transposed = !hints_declared(hints, tensor->name) && tensor->shape.rank == 2 &&
                         slot == 1 && model_node_is(node, "MatMul");
    if (hints_declared(hints, own) && !(origin && origin->foldings))
        return give_own(splitting, &node->inputs[slot], name, is_transposed);
    if (origin || !is_transposed || !model_name_ends_with(name, "weight"))
        return EBB_OK;
    /* Such a copy in a saved model has no origin any more. */
    bool is_parameter = hints_declared(hints, name) == DECLARED_PARAMETER;
    bool is_added = hints_add_origin(hints, tensor,
                                     (struct origin){is_parameter ? name : NULL, is_parameter, 1});
    return is_added && set_holder(splitting, tensor) ? EBB_OK : fail_memory(survey->error);
}

static ebb_status split_all(struct splitting *splitting)
{
    struct survey *survey = splitting->survey;
    FOR_EACH (tensor, &survey->model->stored)
        if (!set_holder(splitting, *tensor))
            return fail_memory(survey->error);
    FOR_EACH (node, &survey->model->nodes)
        for (size_t slot = 0; slot < (*node)->input_count; slot++)
            if ((*node)->inputs[slot])
                TRY(split_input(splitting, *node, slot));
    return EBB_OK;
}

ebb_status split_by_calls(struct survey *survey)
{
    struct splitting splitting = {survey};
    ebb_status status = survey->hints->declared.count ? split_all(&splitting) : EBB_OK;
    table_free(&splitting.holders);
    return status;
}
