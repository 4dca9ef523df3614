/* The part of the budget that is taken whatever the plan: code, libraries, stacks and panels. */
#ifndef RUNTIME_ENGINE_BOARD_FIXED_PART_H
#define RUNTIME_ENGINE_BOARD_FIXED_PART_H

#include <stdbool.h>
#include <stdint.h>

struct fixed_part {
    uint64_t bytes;
    uint64_t unsteady_bytes; /* how much more it may be in another run of the same program */
};

/*
 * `model_bytes` is what the model holds of the heap. The result follows from sizes alone, and so is
 * the same in every run, unless `includes_host` is set and the process holds more than they allow
 * for.
 */
struct fixed_part fixed_part_of(int threads, uint64_t model_bytes, bool includes_host);

/* Tells one build of that code from another, whose kernels may round otherwise. */
uint64_t own_build_key(void);

#endif
