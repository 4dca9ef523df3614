/*
 * Writing photos as JPEG and masks as PNG. Each file starts with a mark that image editors drop, so
 * that a later run can tell what it may replace.
 */
#ifndef DATA_IMAGES_WRITE_H
#define DATA_IMAGES_WRITE_H

#include "data/images/canvas.h"

#include <stdio.h>

/* A class for each pixel of a model's output. */
struct class_map {
    int width, height;
    const uint16_t *labels;
    uint32_t classes;
    bool is_black_and_white; /* class 1 is written as 255 */
};

/* The most that either takes, for a row of `width` pixels. */
uint64_t image_writing_bytes(uint32_t width);

/* Both leave a failure of the stream for its owner to find. `quality` is from 1 to 100. */
ebb_status image_write_jpeg(FILE *stream, const struct canvas *canvas, int quality,
                            ebb_error *error);

/* Stretches the map to that size, by the nearest pixel. */
ebb_status image_write_mask(FILE *stream, const struct class_map *map, uint32_t width,
                            uint32_t height, ebb_error *error);

/* Whether one of those wrote the file. */
bool image_has_our_mark(const char *path);

#endif
