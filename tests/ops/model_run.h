/* Lowers a model and evaluates it, with its stored tensors read from their payloads. */
#ifndef TESTS_OPS_MODEL_RUN_H
#define TESTS_OPS_MODEL_RUN_H

#include "model/lower/lower.h"

struct model_run {
    int64_t batch;
    bool training;
    uint64_t tile_bytes;
    const void *const *inputs; /* by port, in their computed types */
    struct tensor *outputs;    /* set: one for each of the model's, in ONNX's order */
    struct graph graph;        /* set; its region holds the outputs. The caller frees it */
};

ebb_status model_run(const struct model *model, struct model_run *run, ebb_error *error);

/* A copy of `from` with axis 1 moved to the end. */
struct tensor tensor_channels_last(struct region *memory, const struct tensor *from);

#endif
