/*
 * A checkpoint that waits in RAM, so that one which is soon replaced is never written. It takes
 * only what the trainer's plan leaves of the budget.
 */
#ifndef RUNTIME_TRAIN_CHECKPOINT_HELD_H
#define RUNTIME_TRAIN_CHECKPOINT_HELD_H

#include "base/files.h"

#include <ebbtrain/ebbtrain.h>

/* All zeros is none. ebb_checkpoint_open() reads it by the name of its file. */
struct held_checkpoint {
    struct file file;
    void *contents; /* mapped, so that it counts as RSS */
};

/* Sets room aside for one, and adds it to the forecast. False if the budget has none to spare. */
bool held_make_room(ebb_trainer *trainer);
bool held_has_room(const ebb_trainer *trainer);

/* Gives the room back. Nothing may be held. */
void held_give_up_room(ebb_trainer *trainer);

/*
 * Between these two, ebb_checkpoint_save() saves to `next` and not to its path. `next` then
 * replaces `held`, if it `is_saved`. Either returns false if it cannot, and `held` stays.
 */
bool held_begin(ebb_trainer *trainer, struct held_checkpoint *next);
bool held_end(ebb_trainer *trainer, struct held_checkpoint *next, bool is_saved,
              struct held_checkpoint *held);

/* Makes it the checkpoint at `path`. */
ebb_status held_write(ebb_trainer *trainer, const struct held_checkpoint *held, const char *path,
                      ebb_error *error);

void held_close(struct held_checkpoint *held);

#endif
