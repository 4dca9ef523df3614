/* A small run from start to end: open, plan, train, checkpoint, restore, save, grow and evaluate.
 */
#ifndef TESTS_FAULTS_RUN_H
#define TESTS_FAULTS_RUN_H

#include "tests/support/test.h"

#include <ebbtrain/ebbtrain.h>

#define RUN_STEPS 2

struct run {
    const char *model, *data, *result, *checkpoint;
    struct ebb_options options;
    int lora_rank;
    const char *frozen; /* a glob, or NULL */

    /* What it came to. */
    int saved_checkpoints, uring_notices;
    struct ebb_forecast forecast;
    double loss;
};

/* A network whose weights and activations page, on this back end. */
struct run paged_run(enum ebb_io_backend backend);

/* A wider one, whose largest weight is frozen and is read again from the model's file. */
struct run rereading_run(enum ebb_io_backend backend);

/* A transformer from an exporter, with adapters, that stays in RAM. */
struct run adapted_run(void);

/* Removes what an earlier one left, before anything is armed. */
void run_clear(const struct run *run);
ebb_status run_whole(struct run *run, ebb_error *error);

/* Of a file's contents; 0 if there is none. */
uint64_t file_digest(const char *path);

bool uring_works(void);

#endif
