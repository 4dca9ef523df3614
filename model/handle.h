/* What the public model handle holds. */
#ifndef MODEL_HANDLE_H
#define MODEL_HANDLE_H

#include "model/model.h"

#include <ebbtrain/model.h>

struct ebb_model {
    struct model model;
};

#define fail_null(error) fail(error, EBB_INVALID, "%s() was given NULL", __func__)

/* How ebb_model_open() will read it. A name of the zoo is ORIGIN_BUILT. */
enum model_origin model_origin_of(const char *source);

/* If the model was asked for by an hf: name, messages use that and not its long path in the cache.
 */
ebb_status model_keep_hub_name(struct model *model, const char *given, ebb_error *error);

/* Refuses a downloaded model that came without a classifier, until it has been given one. */
ebb_status model_check_has_head(const struct model *model, ebb_error *error);

/* Imports the file again, by an earlier `enum roles_revision`. A failure changes nothing. */
ebb_status model_reopen(struct model *model, uint32_t roles_revision, ebb_error *error);

/* Whether its own name, or PyTorch's for it, matches. */
bool model_tensor_matches(const struct model_tensor *tensor, const char *glob);

/* The first choice of what to train freezes the rest. A new head and adapters count as chosen. */
void model_freeze_unchosen(struct model *model);

/* `attributes` is as for ebb_model_add_node(). An operator that is not supported passes. */
ebb_status model_check_attribute_names(const char *op_type, const char *attributes,
                                       ebb_error *error);

#endif
