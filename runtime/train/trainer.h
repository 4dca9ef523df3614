/* What a trainer holds: an engine, and what it needs to turn a caller's batches into steps. */
#ifndef RUNTIME_TRAIN_TRAINER_H
#define RUNTIME_TRAIN_TRAINER_H

#include "ops/training/loss.h"
#include "runtime/engine/engine.h"
#include "runtime/train/buckets.h"
#include "runtime/train/checkpoint/history.h"
#include "runtime/train/front/front.h"
#include "runtime/train/packing.h"
#include "runtime/train/typical.h"

/* What the ports of one target take, and what they have last given. */
struct target_ports {
    enum dtype dtype;  /* DTYPE_NONE for a model's own loss, which takes nothing */
    uint64_t elements; /* of one sample */
    double metrics[WEIGHTED_SUMMARY_LENGTH];
};

struct ebb_trainer {
    struct engine engine;
    struct targets targets;       /* the model's, when the trainer was made */
    bool is_described;            /* the next three are found when first needed */
    struct own_labels own_labels; /* if the model computes its own loss */
    struct target_ports ports[EBB_MAX_TARGETS];
    struct buckets buckets;
    struct packing packing;    /* of the batch that is running */
    struct table needs_by_cut; /* see packed_room.h */
    VECTOR(double) class_sums; /* as PORT_CLASS_SUMS has them, over the latest evaluation */
    struct {
        const struct model_tensor *tensor;
        uint64_t elements; /* of one sample */
    } named_output;        /* the latest that was predicted by name */
    struct checkpoint_history checkpoints;
    struct front_cache front;
    struct typical_step typical;
};

/* How its step would shorten a training batch. One that packs is laid out in `packing`. */
ebb_status trainer_choose_cut(ebb_trainer *trainer, const struct ebb_batch *batch,
                              struct sequence_cut *cut, ebb_error *error);

/* As ebb_least_budget(), but within the budget of the options, and so perhaps an estimate. */
ebb_status trainer_sufficient_budget(const ebb_model *model, const struct ebb_options *options,
                                     uint64_t *bytes, ebb_error *error);

/* All that comes before planning. The caller destroys the trainer whatever happens. */
ebb_status trainer_start(const ebb_model *model, const struct ebb_options *options,
                         ebb_trainer **result, ebb_error *error);

#endif
