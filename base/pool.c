/*
 * A round is open while `unclaimed` is above zero. A worker claims an item by lowering that count,
 * and reads the job only while it holds an item; the caller returns once `unfinished` is zero. So a
 * worker that wakes late delays nobody, and never sees a job that has ended.
 */
#include "base/pool.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Longer than the gap between two tasks, and far shorter than a wait for storage. */
#define SPIN_SECONDS 200e-6
#define STACK_BYTES (1 * MIB)

struct worker {
    struct pool *pool;
    pthread_t thread;
    int number;
};

struct pool {
    pool_job job;
    void *context;
    size_t count;
    atomic_size_t unclaimed, unfinished;
    atomic_int sleepers;
    atomic_bool stopping;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int threads;
    char *workspaces;
    size_t workspace_bytes; /* of all together */
    struct worker workers[];
};

static _Thread_local float *own_workspace;

float *pool_workspace(void)
{
    return own_workspace;
}

static bool has_work(const struct pool *pool)
{
    return pool->unclaimed > 0 || pool->stopping;
}

static bool is_finished(const struct pool *pool)
{
    return pool->unfinished == 0;
}

static void wait_until(struct pool *pool, bool (*ready)(const struct pool *))
{
    for (double end = clock_seconds() + SPIN_SECONDS; clock_seconds() < end; sched_yield())
        if (ready(pool))
            return;
    pthread_mutex_lock(&pool->lock);
    pool->sleepers++;
    while (!ready(pool))
        pthread_cond_wait(&pool->changed, &pool->lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
}

static void wake(struct pool *pool)
{
    if (pool->sleepers == 0)
        return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

static void take_items(struct pool *pool, int worker)
{
    for (size_t left = pool->unclaimed; left > 0;) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1))
            continue;
        pool->job(pool->context, pool->count - left, worker);
        if (--pool->unfinished == 0 && worker != 0)
            wake(pool);
        left = pool->unclaimed;
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    own_workspace = (float *)(worker->pool->workspaces + worker->number * POOL_WORKSPACE_BYTES);
    while (!worker->pool->stopping) {
        wait_until(worker->pool, has_work);
        take_items(worker->pool, worker->number);
    }
    return NULL;
}

static void run_round(struct pool *pool, size_t count, pool_job job, void *context)
{
    if (pool_threads(pool) == 1 || count <= 1) {
        for (size_t item = 0; item < count; item++)
            job(context, item, 0);
        return;
    }
    pool->job = job;
    pool->context = context;
    pool->count = count;
    pool->unfinished = count;
    pool->unclaimed = count;
    wake(pool);
    take_items(pool, 0);
    wait_until(pool, is_finished);
}

void pool_run(struct pool *pool, size_t count, pool_job job, void *context)
{
    float *before = own_workspace;
    if (pool)
        own_workspace = (float *)pool->workspaces;
    run_round(pool, count, job, context);
    own_workspace = before;
}

int thread_start(pthread_t *thread, const cpu_set_t *cpus, void *(*body)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (cpus)
        pthread_attr_setaffinity_np(&attributes, sizeof *cpus, cpus);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, &attributes, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

ebb_status pool_create(int threads, const cpu_set_t *cpus, struct pool **result, ebb_error *error)
{
    if (threads < 1 || threads > POOL_MAX_THREADS)
        return fail(error, EBB_INVALID, "the thread count is %d, and must be from 1 to %d", threads,
                    POOL_MAX_THREADS);
    struct pool *pool = calloc(1, sizeof *pool + (size_t)threads * sizeof *pool->workers);
    if (!pool)
        return fail_memory(error);
    pool->workspace_bytes = (size_t)threads * POOL_WORKSPACE_BYTES;
    pool->workspaces = mmap(NULL, pool->workspace_bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool->workspaces == MAP_FAILED) {
        free(pool);
        return fail_memory(error);
    }
    /* The budget counts only the part that is used. */
    (void)madvise(pool->workspaces, pool->workspace_bytes, MADV_NOHUGEPAGE);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        struct worker *worker = &pool->workers[pool->threads];
        *worker = (struct worker){.pool = pool, .number = pool->threads};
        int failure = thread_start(&worker->thread, cpus, work, worker);
        if (failure) {
            pool_destroy(pool);
            return fail_errno(error, EBB_FAILED, failure, "cannot start %d threads", threads);
        }
    }
    *result = pool;
    return EBB_OK;
}

void pool_destroy(struct pool *pool)
{
    if (!pool)
        return;
    pool->stopping = true;
    wake(pool);
    for (int i = 1; i < pool->threads; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    munmap(pool->workspaces, pool->workspace_bytes);
    free(pool);
}

int pool_threads(const struct pool *pool)
{
    return pool ? pool->threads : 1;
}

int pool_available_cores(void)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        return 1;
    return MIN(CPU_COUNT(&cpus), POOL_MAX_THREADS);
}
