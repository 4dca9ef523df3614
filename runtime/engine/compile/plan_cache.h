/* Where a job's plan is kept between runs, so that a second start need not search. */
#ifndef RUNTIME_ENGINE_COMPILE_PLAN_CACHE_H
#define RUNTIME_ENGINE_COMPILE_PLAN_CACHE_H

#include "runtime/engine/compile/planning.h"

struct plan_cache_entry {
    const char *path; /* NULL if this job is not cached. Another job's plan may be there */
    uint64_t job_key; /* never 0 */
};

/* For a program that has its default graph. */
struct plan_cache_entry plan_cache_entry(const struct planning *planning,
                                         const struct program *program);

#endif
