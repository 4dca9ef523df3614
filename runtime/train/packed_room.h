/*
 * The budget is checked for the padded batch. Packed, a nearly full one can be sliced into more
 * tasks, and then stays padded. That changes its rounding, so it is decided from the sizes of the
 * two programs, and never from the room that there happens to be.
 */
#ifndef RUNTIME_TRAIN_PACKED_ROOM_H
#define RUNTIME_TRAIN_PACKED_ROOM_H

#include "runtime/train/trainer.h"

/* Whether every budget that holds the main step holds this one. A new cut ends the active program.
 */
ebb_status packed_room_suffices(struct ebb_trainer *trainer, struct sequence_cut cut,
                                bool *suffices, ebb_error *error);

#endif
