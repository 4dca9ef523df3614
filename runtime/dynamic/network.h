/*
 * The pilot's network: a perceptron with one hidden layer and a sigmoid on each output. It is an
 * ordinary model, which the same operators, planner and executor train, on the calling thread.
 */
#ifndef RUNTIME_DYNAMIC_NETWORK_H
#define RUNTIME_DYNAMIC_NETWORK_H

#include "runtime/engine/executor.h"

#define NETWORK_BATCH 32

struct network {
    struct model model;
    struct board board;
    struct state state; /* all of it is in `home` */
    struct program *predicting, *training;
    struct arena arena;
    size_t inputs, outputs;
};

/* Close it whatever happens. It must not move. */
ebb_status network_open(struct network *network, const struct board *board, size_t inputs,
                        size_t outputs, ebb_error *error);
void network_close(struct network *network);
uint64_t network_bytes(const struct network *network);

ebb_status network_predict(struct network *network, const float *inputs, float *outputs,
                           ebb_error *error);

/* One step of Adam, the `update`-th, on NETWORK_BATCH rows. Each is the inputs and then the
 * targets. */
ebb_status network_train(struct network *network, float *const *rows, uint64_t update,
                         ebb_error *error);

#endif
