/* Where a run leaves its weights. No folder is made for them until there is something to keep. */
#ifndef RUNTIME_FIT_FOLDER_RESULTS_H
#define RUNTIME_FIT_FOLDER_RESULTS_H

#include "runtime/fit/folder/folder.h"

struct result {
    const char *path;
    const char *folder; /* to make first, with its parents; or NULL */
    bool is_adapter;
    const struct run_folder *owner; /* of a run folder's own model; else NULL */
    uint64_t bytes;                 /* as the check found */
};

/* All zeros is none. */
struct results {
    struct result items[3]; /* the run folder's model, --out and --adapter-out */
    size_t count;
};

/* Decides on the paths, and checks that each can be written. `folder` may be NULL. */
ebb_status results_choose(struct results *results, const struct setup *setup,
                          const struct run_folder *folder, ebb_error *error);

struct results_cost {
    double bytes, seconds;  /* of saving them all, in whole blocks */
    double reading_seconds; /* of one pass over the model's own weights */
};

/* A guess, at the rate of writing that `checkpoint` has. */
struct results_cost results_cost(const struct results *results, const ebb_trainer *trainer,
                                 const struct ebb_checkpoint_cost *checkpoint);

/*
 * For an unfinished run, keeps the results from replacing the input model, which its checkpoints
 * still need.
 */
void results_spare_model(struct results *results, const struct setup *setup);

ebb_status results_save(struct results *results, const struct setup *setup, ebb_error *error);

#endif
