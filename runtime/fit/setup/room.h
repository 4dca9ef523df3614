/* What the budget leaves for work that is no trainer's, such as decoding a photo to show it. */
#ifndef RUNTIME_FIT_SETUP_ROOM_H
#define RUNTIME_FIT_SETUP_ROOM_H

#include "runtime/fit/setup/setup.h"

/* Less `kept_bytes`. */
uint64_t setup_room_bytes(const struct setup *setup, uint64_t kept_bytes);

#endif
