/* The steps that find out what a file's tensors are, and the notes on what its exporter did. */
#include "io/model/roles/roles.h"

#include "base/sizes.h"
#include "io/model/payload.h"
#include "io/model/roles/equal_rows.h"
#include "io/model/roles/survey.h"

#include <string.h>

#define LOADED_FLOAT_BYTES (16 * KIB)
#define LOADED_INTEGER_BYTES (64 * KIB)
#define MAX_LOADED_BYTES (64 * MIB) /* in all; further constants stay in the file */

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

/* Of two fresh norms that read one input, as in GPT-NeoX, the exporter keeps only the first. */
static bool note_lost_norms(struct survey *survey)
{
    struct table present = {0};
    bool listed = true;
    FOR_EACH (tensor, &survey->model->stored) {
        const struct origin *origin = hints_origin(survey->hints, *tensor);
        const char *name = origin && origin->parameter ? origin->parameter : (*tensor)->name;
        listed = listed && table_put(&present, fingerprint_text(name, 0), 1) &&
                 table_put(&present, fingerprint_text(model_torch_name(*tensor), 0), 1);
    }
    const char *example = NULL;
    size_t count = 0;
    FOR_EACH (name, &survey->hints->norm_weights)
        if (!table_get(&present, fingerprint_text(*name, 0), NULL) && count++ == 0)
            example = *name;
    table_free(&present);
    return listed &&
           (!count || model_note(survey->model,
                                 "The file lacks PyTorch's '%s'%s. If the model uses it, the "
                                 "exporter merged that norm with an equal one, and the two train "
                                 "as one. Export with optimize=False to keep them apart.",
                                 example, count > 1 ? ", among others" : ""));
}

static bool note_noise(struct survey *survey)
{
    FOR_EACH (node, &survey->model->nodes)
        if (model_node_is_among(*node, "RandomUniform RandomUniformLike Bernoulli"))
            return model_note(
                survey->model,
                "Node '%s' draws random numbers, in evaluation and in the saved model "
                "too. If it is meant for training alone, export with its rate at 0.",
                (*node)->name);
    return true;
}

static ebb_status add_notes(struct survey *survey)
{
    bool noted = note_batch_norms(survey) && note_precomputed(survey) && note_noise(survey) &&
                 (survey->hints->batch_norm_count || note_lost_norms(survey)) &&
                 (!survey->hints->declared.count || note_shared(survey));
    return noted ? EBB_OK : fail_memory(survey->error);
}

ebb_status roles_decide(struct model *model, const struct export_hints *hints, ebb_error *error)
{
    static ebb_status (*const steps[])(struct survey *) = {
        note_lost_bias, restore_training_modes, rewrite_stochastic_depth, split_behind_identity,
        split_filled,   restore_zero_biases,    tie_copied_head,          assign_roles,
        add_notes,      load_constants};
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < COUNT_OF(steps) && status == EBB_OK; i++) {
        struct survey survey = {model, hints, uses_find(model), .error = error};
        status = survey.uses ? steps[i](&survey) : fail_memory(error);
        free(survey.uses);
        region_free(&survey.scratch);
    }
    return status;
}
