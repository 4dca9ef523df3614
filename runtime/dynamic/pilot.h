/*
 * The pilot tells how likely each block ahead is to run. It is asked at the start of a step and
 * after each decision that opens a block, and learns from the path once the step has shown it.
 */
#ifndef RUNTIME_DYNAMIC_PILOT_H
#define RUNTIME_DYNAMIC_PILOT_H

#include "runtime/dynamic/blocks.h"
#include "runtime/dynamic/network.h"

#define PILOT_BLOCKS 256 /* later ones are left to the table */
#define PILOT_QUERIES 16 /* it learns from at most this many queries a step */
#define SAMPLE_FEATURES 64
#define HIDDEN_FEATURES 64

/* What the step shows when the pilot is asked. */
struct observation {
    float features[SAMPLE_FEATURES + HIDDEN_FEATURES];
    const uint8_t *has_run; /* by block, so far */
    uint32_t entered;       /* the block that is about to run, or NO_BLOCK */
    uint32_t first_ahead;
};

/* What a checkpoint keeps of the pilot, beside the network's state and the table. */
struct pilot_memory {
    uint64_t steps, updates;
    float own_error, table_error; /* squared, over the latest steps */
    /* Each query of a step sees another activation, and so has its own feature scales. */
    struct pilot_scale {
        float count, means[SAMPLE_FEATURES + HIDDEN_FEATURES],
            variances[SAMPLE_FEATURES + HIDDEN_FEATURES];
    } scales[PILOT_QUERIES];
};

struct pilot {
    const struct blocks_of_model *blocks;
    struct network network;
    struct pilot_memory memory;
    float *frequencies; /* the table: by block, over the latest steps */
    float *chances;     /* by block: the latest answer */

    float
        *rows; /* a ring of what it was asked, each followed by its answer and later by the truth */
    uint64_t rows_made, rows_trained;
    uint32_t queries, first_ahead[PILOT_QUERIES];
};

/* Close it whatever happens. It must not move. */
ebb_status pilot_open(struct pilot *pilot, const struct board *board,
                      const struct blocks_of_model *blocks, ebb_error *error);
void pilot_close(struct pilot *pilot);
uint64_t pilot_bytes(const struct pilot *pilot);

/* Forgets the queries of a step that did not reach its end. */
void pilot_begin_step(struct pilot *pilot);

/* Sets `chances`. */
ebb_status pilot_ask(struct pilot *pilot, const struct observation *observation, ebb_error *error);

/* Updates the table, and the network if it was asked. */
ebb_status pilot_learn(struct pilot *pilot, const uint8_t *has_run, ebb_error *error);

/* Whether its latest answers have been better than the table's. */
bool pilot_is_trusted(const struct pilot *pilot);

#endif
