/* Telling one model from another, and noticing that its files have changed since it was loaded. */
#ifndef MODEL_IDENTITY_H
#define MODEL_IDENTITY_H

#include "model/model.h"

/* A fingerprint of the nodes and of every stored element. Never 0. */
ebb_status model_key(const struct model *model, uint64_t *key, ebb_error *error);

/* All zeros at first. */
struct model_identity {
    uint64_t key;         /* of the model as it was loaded; 0 until first needed */
    uint64_t files_stamp; /* of the model's files, when they were last found unchanged; or 0 */
};

/* Gives `key` its value, unless it has one. */
ebb_status model_identify(struct model_identity *identity, const struct model *model,
                          ebb_error *error);

/* EBB_INVALID if the model's files no longer hold what was loaded. Call it after reading them. */
ebb_status model_check_unchanged(struct model_identity *identity, const struct model *model,
                                 ebb_error *error);

#endif
