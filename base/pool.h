/* The one thread pool. The calling thread is worker 0, and the others sleep when idle. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/status.h"

#include <pthread.h>
#include <sched.h>
#include <stddef.h>

#define POOL_MAX_THREADS 256

struct pool;

/*
 * Which worker gets which item differs from run to run. A result must therefore depend on `item`
 * alone; `worker` only picks scratch space.
 */
typedef void (*pool_job)(void *context, size_t item, int worker);

/* `cpus` confines the other workers, or is NULL. */
ebb_status pool_create(int threads, const cpu_set_t *cpus, struct pool **pool, ebb_error *error);
void pool_destroy(struct pool *pool);

/* Runs items [0, count) and waits for them. A NULL pool is the calling thread. Does not nest. */
void pool_run(struct pool *pool, size_t count, pool_job job, void *context);

/* Only the pages that a kernel touches become resident. */
#define POOL_WORKSPACE_BYTES ((size_t)1 << 20)

/*
 * The calling worker's own memory, in which matrix products pack their operands. It holds nothing
 * from one call to the next. NULL outside the job of a pool.
 */
float *pool_workspace(void);

int pool_threads(const struct pool *pool);

/* How many cores this process may use. */
int pool_available_cores(void);

/* Starts a thread with a small stack and every signal blocked. Returns an errno value. */
int thread_start(pthread_t *thread, const cpu_set_t *cpus, void *(*body)(void *), void *argument);

#endif
