/*
 * Training on several boards, over MPI, in a program that mpirun starts on each.
 *
 * Every rank opens the cluster, the model and the data, and adds the data sets in the same order.
 * Rank 0 then makes a trainer with `cluster` in its options, and trains, evaluates, saves and
 * restores as on one board; `batch` is the global batch. The others call ebb_cluster_follow(). A
 * failure on any board ends the work of all, and only a checkpoint outlives it.
 */
#ifndef EBBTRAIN_CLUSTER_H
#define EBBTRAIN_CLUSTER_H

#include <ebbtrain/data.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ebb_options;
struct ebb_trainer;

typedef struct ebb_cluster ebb_cluster;

#define EBB_CLUSTER_TIMEOUT_SECONDS 30.0

struct ebb_cluster_options {
    size_t size;
    double timeout_seconds; /* a board that is silent for so long is lost; 0 is the above */

    /* Only rank 0's count. With `layout` NULL the search chooses all three. */
    const char *layout;     /* "data", "pipeline", "tensor", or stages as in "2x1,1x2" */
    const char *shares;     /* by rank, as in "2,1,1"; NULL is equal ones; "auto" follows speeds */
    unsigned micro_batches; /* 0 chooses */
};

/*
 * Starts MPI, unless the program has with MPI_THREAD_MULTIPLE. If it fails after that it still sets
 * `cluster`, which must then be settled and closed. `options` may be NULL. MPI waits without a
 * limit for a board that falls silent while it starts or ends, and so do this and the closing.
 * One cluster is open at a time. Open MPI installs handlers for crashes, and may itself print and
 * end the process if it cannot start or a connection breaks.
 */
EBB_API ebb_status ebb_cluster_open(const struct ebb_cluster_options *options,
                                    ebb_cluster **cluster, ebb_error *error);
EBB_API int ebb_cluster_rank(const ebb_cluster *cluster);

/* Gives every rank the `value` of rank 0. All ranks call it, before the trainer or the following.
 */
EBB_API ebb_status ebb_cluster_broadcast(ebb_cluster *cluster, uint64_t *value, ebb_error *error);

/* A cluster's trainer takes only batches of these, from ebb_data_batch(). There may be 8. */
EBB_API ebb_status ebb_cluster_add_data(ebb_cluster *cluster, ebb_data *data, ebb_error *error);

/*
 * Does this board's part of whatever rank 0 does, until that closes the cluster. The options give
 * this board's limits, planning and storage; the training settings are rank 0's.
 */
EBB_API ebb_status ebb_cluster_follow(ebb_cluster *cluster, const ebb_model *model,
                                      const struct ebb_options *options, ebb_error *error);

/*
 * Takes how this rank's work ended, with `error` if it failed, and gives how the cluster's did.
 * Sets `reports` on the one rank that should tell the user; the others return once it has closed.
 */
EBB_API ebb_status ebb_cluster_settle(ebb_cluster *cluster, ebb_status status, bool *reports,
                                      ebb_error *error);

/*
 * After the trainer. If the cluster has failed, its buffers stay allocated, and the process must
 * then end with a failure and without MPI_Finalize(), which would wait for a lost board.
 */
EBB_API void ebb_cluster_close(ebb_cluster *cluster);

/* Each board's part at the start, in sentences. NULL past the last, and without a cluster. */
EBB_API const char *ebb_trainer_layout(const struct ebb_trainer *trainer, size_t index);

#ifdef __cplusplus
}
#endif
#endif
