/* What the steps of roles_decide() share. */
#ifndef MODEL_ROLES_SURVEY_H
#define MODEL_ROLES_SURVEY_H

#include "model/roles/roles.h"
#include "model/roles/uses.h"

/* Ends the name of what is left of a parameter whose other rows the exporter dropped. */
#define ROWS_SUFFIX ".rows"

struct survey {
    struct model *model;
    struct export_hints *hints;
    enum roles_revision revision;
    struct use *uses; /* of the tensors that there were when the step began */
    struct region scratch;
    ebb_error *error;
};

/* For a step that has just made the model differ from what ROLES_BY_USE gives. */
static inline void mark_revised(struct survey *survey, bool is_regrouped)
{
    survey->model->roles_revision = ROLES_BY_EVIDENCE;
    survey->model->is_regrouped |= is_regrouped;
}

static inline bool is_float_initializer(const struct model_tensor *tensor)
{
    return tensor && model_tensor_is_stored(tensor) && !tensor->from_node &&
           dtype_is_float(tensor->dtype) && tensor->shape.rank > 0 &&
           shape_elements(&tensor->shape) > 0;
}

/* ---- edits.c ---- */

bool is_same_payload(const struct model_tensor *a, const struct model_tensor *b);

/* Gives `copy` the contents of `original`. False if memory ran out. */
bool store_copy(struct model *model, struct model_tensor *copy,
                const struct model_tensor *original);

/* Points the input at the copy of that name, or at one under a new name made from `stem`. */
ebb_status use_copy(struct survey *survey, struct model_tensor **input, const char *name,
                    const char *stem);

/* A constant under a name of its own. The values are copied. */
ebb_status add_constant(struct survey *survey, enum dtype dtype, const struct shape *shape,
                        const void *values, struct model_tensor **constant);

/* Makes a stored tensor the result of a new first node. `second` may be NULL. */
ebb_status compute_from(struct survey *survey, struct model_tensor *tensor, const char *op_type,
                        struct model_tensor *first, struct model_tensor *second);

/* ---- folded.c ---- */

ebb_status restore_folded_rows(struct survey *survey);

/* ---- judge.c ---- */

/* Whether the file holds a state_dict under its own names, as with dynamo=False. */
bool is_from_older_exporter(const struct survey *survey);

ebb_status assign_roles(struct survey *survey);

/* ---- quantized.c ---- */

ebb_status freeze_quantized(struct survey *survey);

/* ---- keras.c ---- */

ebb_status split_keras_variables(struct survey *survey);
ebb_status halve_keras_biases(struct survey *survey);

/* ---- merged.c ---- */

ebb_status split_by_calls(struct survey *survey);

/* ---- modes.c ---- */

bool has_training_nodes(const struct model *model);
ebb_status restore_training_modes(struct survey *survey);
ebb_status rewrite_stochastic_depth(struct survey *survey);

/* ---- names.c ---- */

/* Whether an exporter made the name up, as it does "onnx::MatMul_12" and "val_58". */
bool name_is_generated(const char *name);

/* Whether the text after the last dot matches one of the globs, in either case. They end in NULL.
 */
bool leaf_matches(const char *name, const char *const *globs);

bool is_named_as_weight(const char *name);

/* Whether `name` differs from `own` only as the older exporter numbers a module's later calls. */
bool is_later_call(const char *own, const char *name);

/* Whether `text` starts as the first `length` bytes of `start` do, but for digits and underscores.
 */
bool starts_alike(const char *text, const char *start, size_t length);

/* Whether at most one dimension exceeds 1. */
bool is_vector_like(const struct shape *shape);

/* What a layer calls a tensor that it uses so, such as "weight", or NULL. */
const char *leaf_for_use(const struct use *use);

/* The other of a layer's weight and bias, or NULL. A MatMul's bias is in the Add that follows. */
const struct model_tensor *partner(const struct survey *survey, const struct use *use);

/* PyTorch's name for what is used so, or NULL if the graph does not tell. It is in the scratch. */
ebb_status name_for_use(struct survey *survey, const struct use *use, const char **name);

ebb_status name_branch_results(struct survey *survey);
ebb_status recover_names(struct survey *survey);

/* ---- notes.c ---- */

ebb_status note_lost_bias(struct survey *survey);
ebb_status add_notes(struct survey *survey);

/* ---- padding.c ---- */

ebb_status find_padding_rows(struct survey *survey);

/* ---- sharing.c ---- */

ebb_status split_behind_identity(struct survey *survey);
ebb_status split_filled(struct survey *survey);
ebb_status restore_zero_biases(struct survey *survey);

/* ---- ties.c ---- */

ebb_status tie_copies(struct survey *survey);

#endif
