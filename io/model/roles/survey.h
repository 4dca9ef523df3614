/* What the steps of roles_decide() share. */
#ifndef IO_MODEL_ROLES_SURVEY_H
#define IO_MODEL_ROLES_SURVEY_H

#include "io/model/roles/hints.h"
#include "io/model/roles/uses.h"

struct survey {
    struct model *model;
    const struct export_hints *hints;
    struct use *uses; /* of the tensors that there were when the step began */
    struct region scratch;
    ebb_error *error;
};

/* ---- judge.c ---- */

ebb_status assign_roles(struct survey *survey);

/* ---- modes.c ---- */

ebb_status restore_training_modes(struct survey *survey);
ebb_status rewrite_stochastic_depth(struct survey *survey);

/* ---- names.c ---- */

/* Whether an exporter made the name up, as it does "onnx::MatMul_12" and "val_58". */
bool name_is_generated(const char *name);

/* Whether at most one dimension exceeds 1. */
bool is_vector_like(const struct shape *shape);

/* PyTorch's name for what is used so, or NULL if the graph does not tell. It is in the scratch. */
ebb_status name_for_use(struct survey *survey, const struct use *use, const char **name);

ebb_status recover_names(struct survey *survey);

/* ---- sharing.c ---- */

ebb_status note_lost_bias(struct survey *survey);
ebb_status split_behind_identity(struct survey *survey);
ebb_status split_filled(struct survey *survey);
ebb_status restore_zero_biases(struct survey *survey);
ebb_status tie_copied_head(struct survey *survey);

#endif
