/* Finding out what an imported model's stored tensors are, which ONNX does not record. */
#ifndef MODEL_ROLES_ROLES_H
#define MODEL_ROLES_ROLES_H

#include "model/roles/hints.h"

/*
 * The rules decide which tensors a checkpoint holds. A checkpoint therefore records their revision,
 * and its run goes on by those that it began with.
 */
enum roles_revision {
    ROLES_BY_USE,      /* what looks like a weight trains */
    ROLES_BY_EVIDENCE, /* what the file shows to be one trains, tied as in its framework */
    ROLES_LATEST = ROLES_BY_EVIDENCE,
};

/*
 * Undoes the exporter's merging and copying of weights, gives each stored tensor a role, a reason
 * and PyTorch's name, loads the small constants, and adds the notes and flaws. The nodes are in
 * order.
 */
ebb_status roles_decide(struct model *model, struct export_hints *hints,
                        enum roles_revision revision, ebb_error *error);

#endif
