/* The key of a front: all that decides the bits of its output, but for the sample. */
#ifndef RUNTIME_TRAIN_FRONT_KEY_H
#define RUNTIME_TRAIN_FRONT_KEY_H

#include "runtime/train/trainer.h"

/*
 * It goes by what the weights hold and not by their names or files, so a model that was saved with
 * a new head has the key of the one that it came from. Deactivates the engine.
 */
ebb_status front_find_key(struct ebb_trainer *trainer, uint64_t *key, ebb_error *error);

#endif
