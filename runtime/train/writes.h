/* What a trainer's work will write, beyond the main step's paging. */
#ifndef RUNTIME_TRAIN_WRITES_H
#define RUNTIME_TRAIN_WRITES_H

#include "runtime/train/trainer.h"

struct batch_writes {
    uint64_t paged_bytes;
    uint64_t leaving_bytes; /* the resident state, which goes home when the program changes */
};

/*
 * Plans a batch of `samples`, as its first use would, before the trainer loads. False if that
 * cannot be told, as for a dynamic model or a cluster.
 */
bool trainer_batch_writes(struct ebb_trainer *trainer, enum step_kind kind, uint64_t samples,
                          struct batch_writes *writes);

/* Estimates of the sizes of files. */
struct file_sizes {
    uint64_t checkpoint_bytes, model_bytes, adapter_bytes;
    uint64_t source_bytes; /* of the weights, in the types that they came in */
};
struct file_sizes trainer_file_sizes(const struct ebb_trainer *trainer);

#endif
