/* What a trainer remembers for the sake of its checkpoints. All zeros at first. */
#ifndef RUNTIME_TRAIN_CHECKPOINT_HISTORY_H
#define RUNTIME_TRAIN_CHECKPOINT_HISTORY_H

#include "base/files.h"
#include "base/table.h"

struct checkpoint_history {
    struct table set_weights; /* by model index: set by the caller, and so saved even if frozen */
    uint64_t damaged_key;     /* of a path whose file must not become the one to fall back on */
    double save_seconds;      /* of the latest save */
    uint64_t held_room_bytes; /* these two are for held.h */
    struct file *file_in_ram;
};

#endif
