/* What a trainer holds: an engine, and what it needs to turn a caller's batches into steps. */
#ifndef RUNTIME_TRAIN_TRAINER_H
#define RUNTIME_TRAIN_TRAINER_H

#include "runtime/engine/engine.h"
#include "runtime/train/buckets.h"
#include "runtime/train/checkpoint/history.h"

struct ebb_trainer {
    struct engine engine;
    enum dtype label_dtype;  /* DTYPE_NONE until first needed */
    uint64_t label_elements; /* of one sample */
    struct buckets buckets;  /* found with them */
    struct checkpoint_history checkpoints;
};

/* As ebb_least_budget(), but within the budget of the options, and so perhaps an estimate. */
ebb_status trainer_sufficient_budget(const ebb_model *model, const struct ebb_options *options,
                                     uint64_t *bytes, ebb_error *error);

/* All that comes before planning. The caller destroys the trainer whatever happens. */
ebb_status trainer_start(const ebb_model *model, const struct ebb_options *options,
                         ebb_trainer **result, ebb_error *error);

#endif
