/* What a trainer remembers for the sake of its checkpoints. All zeros at first. */
#ifndef RUNTIME_CHECKPOINT_HISTORY_H
#define RUNTIME_CHECKPOINT_HISTORY_H

#include "base/status.h"
#include "base/table.h"

struct model;

struct checkpoint_history {
    struct table set_weights; /* by model index: set by the caller, and so saved even if frozen */
    uint64_t model_key;       /* of the model as it was loaded; 0 until first needed */
    uint64_t files_stamp;     /* of the model's files, when they were last found unchanged; or 0 */
    uint64_t damaged_key;     /* of a path whose file must not become the one to fall back on */
    double save_seconds;      /* of the latest save */
};

/* Gives `model_key` its value, unless it has one. */
ebb_status history_name_model(struct checkpoint_history *history, const struct model *model,
                              ebb_error *error);

/* EBB_INVALID if the model's files no longer hold what was loaded. Call it after reading them. */
ebb_status history_check_model(struct checkpoint_history *history, const struct model *model,
                               ebb_error *error);

#endif
