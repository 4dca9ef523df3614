/*
 * Tells whether a pack still holds the pictures that were decoded into it. Other runs add to a pack
 * at any time, so no seal can cover it whole. Each picture is verified when it is first read, and
 * again after the file has been written to.
 */
#ifndef DATA_PHOTOS_GUARD_H
#define DATA_PHOTOS_GUARD_H

#include "data/photos/pack.h"

struct pack_guard;

/* To be freed with pack_guard_close(), which takes NULL. It outlives the pack. */
ebb_status pack_guard_open(const struct pack *pack, struct pack_guard **guard, ebb_error *error);
void pack_guard_close(struct pack_guard *guard);

/* Call it after reading from a slot of the pack's file. */
ebb_status pack_guard_check(struct pack_guard *guard, const struct file *file, uint32_t slot,
                            ebb_error *error);

#endif
