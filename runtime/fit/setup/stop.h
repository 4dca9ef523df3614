/* A request to stop a job, which may come from a signal handler or from another thread. */
#ifndef RUNTIME_FIT_SETUP_STOP_H
#define RUNTIME_FIT_SETUP_STOP_H

#include <ebbtrain/ebbtrain.h>
#include <stdatomic.h>

/* All zeros is one that has not been requested. */
struct stop {
    atomic_bool is_requested;
    ebb_trainer *_Atomic trainer;
    atomic_int requests_under_way;
};

/* Cancels the trainer's work, now or once there is a trainer. */
void stop_request(struct stop *stop);

/* When this returns, no request uses the earlier trainer any more. `trainer` may be NULL. */
void stop_set_trainer(struct stop *stop, ebb_trainer *trainer);

#endif
