/*
 * One sequence of tokens on its way through a language model. An engine holds the weights and the
 * caches, and has two programs: one takes a chunk of the prompt, the other a single token.
 */
#ifndef RUNTIME_GENERATE_SEQUENCE_H
#define RUNTIME_GENERATE_SEQUENCE_H

#include "runtime/engine/engine.h"

/* Enough rows to repay decoding the weights, and few enough that a short prompt wastes little. */
#define CHUNK_TOKENS 32

/* It must not move while it is open. */
struct sequence_runner {
    struct engine engine;
    struct model model; /* in the form that decodes */
    const struct model *source;
    const struct model_tensor *table;
    int64_t capacity;
    uint64_t caller_bytes;  /* of the budget, for the logits and what the caller does with them */
    uint64_t program_bytes; /* what either program leaves for the other's heap */
    uint64_t read_bytes;
};

struct sequence_setting {
    const struct model *model;
    const struct model_tensor *table;
    const struct ebb_options *options;
    int64_t capacity;
    uint64_t held_bytes;  /* that the caller has in RAM already */
    uint64_t later_bytes; /* that it will fill */
};

/* Plans, and loads the weights. The runner is zeros. Close it whatever happens. */
ebb_status sequence_open(struct sequence_runner *runner, const struct sequence_setting *setting,
                         ebb_error *error);

/* Generously, and without building anything. */
uint64_t sequence_estimate_room(const struct model *model, int64_t capacity,
                                const struct ebb_options *options);

/* Leaves zeros. */
void sequence_close(struct sequence_runner *runner);

/* Tokens at the positions from `first` on. All before those are in the caches. */
struct sequence_step {
    const uint32_t *ids;
    int64_t first, count;
    bool is_chunk; /* of up to CHUNK_TOKENS; else there is one */
};

/* Gives the logits of the token that follows the last. */
ebb_status sequence_advance(struct sequence_runner *runner, const struct sequence_step *step,
                            float *logits, ebb_error *error);

/* ---- planning.c ---- */

/* Its data is the runner. */
extern const struct stepper sequence_stepper;

struct step_request sequence_request(const struct engine *engine, bool is_chunk);

/* `is_estimate` says that the budget was too small to find the least room in. */
ebb_status sequence_refuse_budget(const struct sequence_runner *runner, uint64_t room_bytes,
                                  bool is_estimate, ebb_error *error);

#endif
