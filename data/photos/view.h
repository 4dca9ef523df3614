/* A pack's pictures as an array: normalised photos or masks of classes, augmented as they are read.
 */
#ifndef DATA_PHOTOS_VIEW_H
#define DATA_PHOTOS_VIEW_H

#include "data/photos/pack.h"
#include "data/photos/preprocessing.h"

/* What a pack must hold. To be cropped at random, a picture is kept larger, so that no crop is
 * enlarged. */
struct picture view_stored_picture(const struct preprocessing *recipe, bool is_augmented,
                                   bool is_mask);

/* The array outlives its arguments. A photo and its mask are augmented alike. */
ebb_status view_open(const struct pack *pack, const uint32_t *slots, size_t count,
                     const struct preprocessing *recipe, const struct ebb_data_options *options,
                     struct array *array, ebb_error *error);

#endif
