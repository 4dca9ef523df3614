/* The steps that find out what a file's tensors are. */
#include "model/roles/roles.h"

#include "base/sizes.h"
#include "model/payload.h"
#include "model/roles/derived.h"
#include "model/roles/equal_rows.h"
#include "model/roles/survey.h"

#define LOADED_FLOAT_BYTES (16 * KIB)
#define LOADED_INTEGER_BYTES (64 * KIB)
#define LOADED_WEIGHT_BYTES 256     /* a graph holds its constants widened */
#define MAX_LOADED_BYTES (64 * MIB) /* in all; further constants stay in the file */

static ebb_status load_if_small(struct survey *survey, struct model_tensor *tensor,
                                uint64_t *loaded_bytes)
{
    uint64_t bytes = payload_bytes(tensor);
    uint64_t limit = dtype_is_float(tensor->dtype) ? LOADED_FLOAT_BYTES : LOADED_INTEGER_BYTES;
    bool is_weight = dtype_is_quantized(tensor->dtype) ||
                     model_node_is(survey->uses[tensor->index].first, "DequantizeLinear");
    if (is_weight)
        limit = LOADED_WEIGHT_BYTES;
    if (tensor->role == ROLE_CONSTANT && !is_weight)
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

static ebb_status find_derived(struct survey *survey)
{
    mark_derived(survey->model, survey->hints);
    return EBB_OK;
}

static const struct step {
    ebb_status (*run)(struct survey *survey);
    enum roles_revision since;
} steps[] = {
    {note_lost_bias},
    {restore_training_modes},
    {rewrite_stochastic_depth},
    {split_behind_identity},
    {split_filled},
    {split_by_calls, ROLES_BY_EVIDENCE},
    {split_keras_variables, ROLES_BY_EVIDENCE},
    {halve_keras_biases, ROLES_BY_EVIDENCE},
    {restore_zero_biases},
    {tie_copies},
    {restore_folded_rows, ROLES_BY_EVIDENCE},
    {name_branch_results},
    {assign_roles},
    {freeze_quantized},
    {find_derived},
    {find_padding_rows},
    {add_notes},
    {load_constants},
};

ebb_status roles_decide(struct model *model, struct export_hints *hints,
                        enum roles_revision revision, ebb_error *error)
{
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < COUNT_OF(steps) && status == EBB_OK; i++) {
        if (revision < steps[i].since)
            continue;
        struct survey survey = {model, hints, revision, uses_find(model), .error = error};
        status = survey.uses ? steps[i].run(&survey) : fail_memory(error);
        free(survey.uses);
        region_free(&survey.scratch);
    }
    return status;
}
