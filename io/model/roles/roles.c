/* Tells parameters from masks, tables and statistics: by the exporter's word, else by their use. */
#include "io/model/roles/roles.h"

#include "base/sizes.h"
#include "io/model/payload.h"
#include "io/model/roles/equal_rows.h"
#include "io/model/roles/survey.h"

#include <fnmatch.h>
#include <string.h>

#define LOADED_FLOAT_BYTES (16 * KIB)
#define LOADED_INTEGER_BYTES (64 * KIB)
#define MAX_LOADED_BYTES (64 * MIB) /* in all; further constants stay in the file */

struct verdict {
    enum tensor_role role;
    const char *reason;
};

#define PARAMETER(reason) ((struct verdict){ROLE_PARAMETER, reason})
#define CONSTANT(reason) ((struct verdict){ROLE_CONSTANT, reason})

static bool leaf_matches(const char *name, const char *const *globs)
{
    const char *dot = strrchr(name, '.');
    for (; *globs; globs++)
        if (fnmatch(*globs, dot ? dot + 1 : name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

static bool is_named_as_buffer(const char *name)
{
    static const char *const globs[] = {"*mask", "masked_*",  "tril",   "*inv_freq", "freqs*",
                                        "cos",   "sin",       "cos_*",  "sin_*",     "*_cos",
                                        "*_sin", "running_*", "*_mean", "*_std",     "mean",
                                        "std",   "pe",        "window", "filt",      NULL};
    return leaf_matches(name, globs);
}

static bool is_named_as_weight(const char *name)
{
    static const char *const globs[] = {"*weight", "weight_*", "*bias", "gamma*", "beta", NULL};
    return leaf_matches(name, globs);
}

/* For a tensor that no layer takes as its weight. */
static struct verdict judge_operand(const struct model_tensor *tensor, uint32_t kinds)
{
    bool is_generated = name_is_generated(tensor->name), is_vector = is_vector_like(&tensor->shape);
    bool is_named = !is_generated && is_named_as_weight(tensor->name);
    if ((kinds & USE_SOFTMAX) && tensor->shape.rank >= 2 + is_vector)
        return CONSTANT("a mask on attention scores");
    if ((kinds & USE_MULTIPLIED) && !is_vector)
        return CONSTANT("a table or mask that multiplies activations");
    if (is_named)
        return PARAMETER("named as a weight or bias");
    if (shape_elements(&tensor->shape) == 1)
        return CONSTANT("a scalar");
    if (kinds & USE_ANGLE)
        return CONSTANT("frequencies of a position encoding");
    if ((kinds & USE_ON_INPUT) && (is_generated || (is_vector && tensor->shape.rank > 2)))
        return CONSTANT("normalises an input");
    if (is_vector && (kinds & (USE_ADDED | USE_MULTIPLIED)))
        return PARAMETER(kinds & USE_ADDED ? "a bias" : "a scale");
    if (!is_generated && (kinds & (USE_ADDED | USE_JOINED | USE_MATRIX)))
        return PARAMETER("a named embedding or token");
    return CONSTANT("not the weight of any layer");
}

static struct verdict judge_by_use(const struct model_tensor *tensor, uint32_t kinds)
{
    if (is_named_as_buffer(tensor->name))
        return CONSTANT("named as a mask, table or statistic");
    if (kinds & USE_LAYER)
        return PARAMETER("the weight of a layer");
    if (kinds & USE_LAYER_BIAS)
        return PARAMETER("the bias of a layer");
    if ((kinds & USE_NORM) && name_is_generated(tensor->name))
        return CONSTANT("stands in for the scale or shift that a norm lacks");
    if (kinds & USE_NORM)
        return PARAMETER("the scale or shift of a norm");
    if (kinds & USE_SETTING)
        return CONSTANT("a setting of an operator");
    if ((kinds & USE_MATRIX) && tensor->shape.rank == 2 && !(kinds & USE_ANGLE))
        return PARAMETER("the weight of a linear layer");
    if ((kinds & USE_TABLE) && tensor->shape.rank == 2)
        return PARAMETER("an embedding");
    return judge_operand(tensor, kinds);
}

/* A weight that is only transposed or reshaped still trains. One that is spread out cannot. */
static struct verdict judge_by_origin(const struct model_tensor *tensor,
                                      const struct origin *origin, uint32_t kinds)
{
    if (!origin->parameter)
        return CONSTANT("computed by the exporter from constants");
    if ((kinds & (USE_LAYER | USE_LAYER_BIAS | USE_NORM)) ||
        ((kinds & USE_MATRIX) && tensor->shape.rank == 2) ||
        ((kinds & (USE_ADDED | USE_MULTIPLIED)) && is_vector_like(&tensor->shape)))
        return PARAMETER("a parameter that the exporter rearranged");
    return CONSTANT("computed by the exporter from a parameter");
}

static struct verdict judge(const struct survey *survey, const struct model_tensor *tensor,
                            bool has_initializers)
{
    uint32_t kinds = survey->uses[tensor->index].kinds;
    if (!dtype_is_float(tensor->dtype))
        return CONSTANT("not floating-point");
    if (!kinds || shape_elements(&tensor->shape) == 0)
        return CONSTANT("no node reads its elements");
    if (kinds & USE_STATISTIC)
        return (struct verdict){ROLE_STATISTIC, "a running statistic of BatchNorm"};
    if (tensor->from_node && has_initializers) /* some converters keep weights in nodes */
        return CONSTANT("the value of a Constant node");
    enum declared_kind declared = hints_declared(survey->hints, tensor->name);
    if (declared)
        return declared == DECLARED_PARAMETER ? PARAMETER("a parameter in PyTorch")
                                              : CONSTANT("a buffer in PyTorch");
    const struct origin *origin = hints_origin(survey->hints, tensor);
    return origin ? judge_by_origin(tensor, origin, kinds) : judge_by_use(tensor, kinds);
}

static ebb_status assign_roles(struct survey *survey)
{
    bool has_initializers = false;
    FOR_EACH (tensor, &survey->model->stored)
        has_initializers |= !(*tensor)->from_node && dtype_is_float((*tensor)->dtype);
    FOR_EACH (tensor, &survey->model->stored) {
        struct verdict verdict = judge(survey, *tensor, has_initializers);
        (*tensor)->role = verdict.role;
        (*tensor)->reason = verdict.reason;
    }
    return recover_names(survey);
}

static ebb_status load_if_small(struct survey *survey, struct model_tensor *tensor,
                                uint64_t *loaded_bytes)
{
    uint64_t bytes = payload_bytes(tensor);
    uint64_t limit = dtype_is_float(tensor->dtype) ? LOADED_FLOAT_BYTES : LOADED_INTEGER_BYTES;
    if (tensor->role == ROLE_CONSTANT)
        TRY(find_equal_rows(survey->model, tensor, survey->error));
    if (tensor->role != ROLE_CONSTANT || bytes > limit || *loaded_bytes > MAX_LOADED_BYTES)
        return EBB_OK;
    *loaded_bytes += bytes;
    return payload_load(survey->model, tensor, survey->error);
}

static ebb_status load_constants(struct survey *survey)
{
    uint64_t loaded_bytes = 0;
    FOR_EACH (tensor, &survey->model->stored)
        TRY(load_if_small(survey, *tensor, &loaded_bytes));
    FOR_EACH (node, &survey->model->nodes)
        for (size_t i = 0; i < (*node)->attribute_count; i++)
            if ((*node)->attributes[i].tensor)
                TRY(load_if_small(survey, (*node)->attributes[i].tensor, &loaded_bytes));
    return EBB_OK;
}

/* ---- Notes ---- */

#define KEEP_BATCH_NORM                                                                            \
    "To train BatchNorm, export with dynamo=False, training=TrainingMode.TRAINING and "            \
    "do_constant_folding=False."

/* The older exporter makes up names for both the weight and the bias of one that it folded into. */
static bool is_renamed_convolution(const struct model_node *node)
{
    if (strcmp(node->op_type, "Conv") != 0 || node->input_count < 3)
        return false;
    const struct model_tensor *weight = node->inputs[1], *bias = node->inputs[2];
    return weight && bias && weight->role == ROLE_PARAMETER && name_is_generated(weight->name) &&
           name_is_generated(bias->name);
}

static bool note_batch_norms(struct survey *survey)
{
    size_t present = 0, fixed = 0;
    bool is_folded = false;
    FOR_EACH (node, &survey->model->nodes) {
        is_folded |= is_renamed_convolution(*node);
        if (strcmp((*node)->op_type, "BatchNormalization") == 0) {
            present++;
            fixed += (*node)->output_count == 1 && !model_node_integer(*node, "training_mode", 0);
        }
    }
    if (is_folded || present < survey->hints->batch_norm_count)
        return model_note(
            survey->model,
            "The exporter folded BatchNorm into the layers before it. The folded "
            "model trains, best at a low learning rate, and its weights no longer fit "
            "the PyTorch model. " KEEP_BATCH_NORM);
    return !fixed || model_note(survey->model,
                                "BatchNorm was exported for inference, so it keeps its running "
                                "statistics as they are. " KEEP_BATCH_NORM);
}

static bool note_precomputed(struct survey *survey)
{
    const char *example = NULL;
    size_t count = 0;
    FOR_EACH (tensor, &survey->model->stored) {
        const struct origin *origin = hints_origin(survey->hints, *tensor);
        if ((*tensor)->role == ROLE_CONSTANT && origin && origin->parameter &&
            survey->uses[(*tensor)->index].kinds && count++ == 0)
            example = origin->parameter;
    }
    return !count || model_note(survey->model,
                                "The exporter turned '%s'%s into a constant, which does not train. "
                                "Export with optimize=False to train it.",
                                example, count > 1 ? ", among others," : "");
}

/* The newer exporter writes a tie, and equal weights that it merged, in the same way. */
static bool note_shared(struct survey *survey)
{
    FOR_EACH (node, &survey->model->nodes) {
        for (size_t slot = 0; slot < (*node)->input_count && (*node)->module; slot++) {
            const struct model_tensor *input = (*node)->inputs[slot];
            const struct use *use = input ? &survey->uses[input->index] : NULL;
            if (!use || input->role != ROLE_PARAMETER || use->reader_count < 2 ||
                (use->kinds & USE_TABLE) || !use->first || !use->first->module ||
                strcmp(use->first->module, (*node)->module) == 0)
                continue;
            return model_note(survey->model,
                              "The modules '%s' and '%s' share '%s', which trains as one. If they "
                              "are only equal in PyTorch, export with optimize=False.",
                              use->first->module, (*node)->module, model_torch_name(input));
        }
    }
    return true;
}

static ebb_status add_notes(struct survey *survey)
{
    bool noted = note_batch_norms(survey) && note_precomputed(survey) &&
                 (!survey->hints->declared.count || note_shared(survey));
    return noted ? EBB_OK : fail_memory(survey->error);
}

ebb_status roles_decide(struct model *model, const struct export_hints *hints, ebb_error *error)
{
    static ebb_status (*const steps[])(struct survey *) = {
        note_lost_bias,  split_behind_identity, split_filled, restore_zero_biases,
        tie_copied_head, assign_roles,          add_notes,    load_constants};
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < COUNT_OF(steps) && status == EBB_OK; i++) {
        struct survey survey = {model, hints, uses_find(model), .error = error};
        status = survey.uses ? steps[i](&survey) : fail_memory(error);
        free(survey.uses);
        region_free(&survey.scratch);
    }
    return status;
}
