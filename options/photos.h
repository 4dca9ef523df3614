/* The text of --image-size and --normalize. */
#ifndef OPTIONS_PHOTOS_H
#define OPTIONS_PHOTOS_H

#include "base/status.h"

#include <stdbool.h>

#define MAX_SIDE 4096

ebb_status parse_image_size(const char *text, int *width_pixels, int *height_pixels,
                            ebb_error *error);

/* `channels` is 1 or 3, and both arrays have room for 3. They are in the input's order. */
ebb_status parse_normalization(const char *given, int channels, double *mean, double *deviation,
                               bool *is_bgr, ebb_error *error);
bool normalization_is_in_range(int channels, const double *mean, const double *deviation);

#endif
