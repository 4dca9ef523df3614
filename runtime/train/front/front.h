/*
 * Running a model's frozen front once for each sample. A trainer that has one takes each step in
 * two parts: the front, on one sample at a time, and the rest, which receives their outputs.
 *
 * 1. Whether the step is so divided follows from the model and the options, and never from the
 *    budget or from what is cached.
 * 2. A sample runs alone, so its output is the same in any batch.
 * 3. So the cache decides how often the front runs, and nothing else.
 */
#ifndef RUNTIME_TRAIN_FRONT_FRONT_H
#define RUNTIME_TRAIN_FRONT_FRONT_H

#include "base/table.h"
#include "model/step/front.h"
#include "runtime/train/front/store.h"

#include <ebbtrain/ebbtrain.h>

struct ports;

/* All zeros for a trainer without a front. */
struct front_cache {
    struct front layers;
    struct front_store store;
    char *batch;                /* the outputs of the running part of a batch */
    struct known_sample *known; /* spares reading a sample again to find its key */
    uint64_t known_count;
    struct table weight_digests; /* of the model's own values */
    bool has_key; /* the store's; false again once weights or tiles may have changed */
    uint64_t runs;
};

/* Before planning: divides the engine's step, if the model has a front for which that pays. */
ebb_status front_open(ebb_trainer *trainer, ebb_error *error);
void front_close(ebb_trainer *trainer);

/* After planning, takes RAM for the outputs if the plans leave it; and gives that back. */
void front_take_ram(ebb_trainer *trainer);
void front_give_back_ram(ebb_trainer *trainer);

/* Makes `batch` hold the outputs for the ports' running part, and adds its cost to theirs. */
ebb_status front_fill(struct ports *ports, ebb_error *error);

/* Elements of those outputs. They repeat, for a program that takes more samples. */
void front_read(const struct ports *ports, uint64_t first, size_t count, float *elements);

#endif
