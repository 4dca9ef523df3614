/* Reading the pictures that a data set has in a pack, a band of rows at a time. */
#ifndef DATA_PHOTOS_PICTURES_H
#define DATA_PHOTOS_PICTURES_H

#include "base/sizes.h"
#include "data/photos/pack.h"

struct pictures;

/*
 * They outlive the pack. Each of the `bands` keeps its rows while the others are read. Gives the
 * array its file, and mixes the photos into its fingerprint. The caller closes them whatever
 * happens; NULL is closed.
 */
ebb_status pictures_open(const struct pack *pack, const uint32_t *slots, size_t count, int bands,
                         struct pictures **pictures, struct array *array, ebb_error *error);
void pictures_close(struct pictures *pictures);

bool picture_is_16_bit(const struct pictures *pictures, size_t sample);

/* A stored row, and the one after it if there is one. `low_bytes` is NULL at 8 bits. */
struct picture_rows {
    const uint8_t *bytes, *low_bytes;
};

ebb_status pictures_fetch(struct pictures *pictures, const struct file *file, int band,
                          size_t sample, size_t y, struct picture_rows *rows, ebb_error *error);

static inline float picture_value(const struct picture_rows *rows, size_t index)
{
    return (float)(rows->low_bytes ? rows->bytes[index] << 8 | rows->low_bytes[index]
                                   : rows->bytes[index]);
}

#define RUN_ELEMENTS 768

/* Renders from the array's element `index` to at most the end of its row, and says how many. */
typedef ebb_status run_renderer(const struct array *array, uint64_t index, size_t *count,
                                float *out, ebb_error *error);

/* An array's `read`, in runs of at most RUN_ELEMENTS. Integers are rounded. */
ebb_status pictures_read_runs(run_renderer *render, const struct array *array, uint64_t first,
                              size_t count, enum dtype dtype, void *elements, ebb_error *error);

void pictures_advise(const struct pictures *pictures, const struct file *file, size_t sample,
                     file_advice advice);

/* Where the samples end that advice on an array's elements is for. */
uint64_t pictures_advised_end(const struct array *array, uint64_t first, uint64_t count,
                              file_advice advice);

/* The two stored pixels around a position along an axis, and the share of the second. */
struct between {
    size_t low, high;
    float share;
};

static inline struct between locate(float position, int length)
{
    position = MIN(MAX(position, 0), (float)(length - 1));
    int low = (int)position;
    return (struct between){(size_t)low, (size_t)MIN(low + 1, length - 1), position - (float)low};
}

#endif
