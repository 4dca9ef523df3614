/*
 * Resizing, cropping and turning an image that arrives a row at a time. The filter widens with the
 * reduction, as the antialiased "bilinear" and "bicubic" of PIL and torchvision do. The result is
 * a sum over the source's pixels, so they may come in any order, as the passes of a PNG do.
 */
#ifndef DATA_IMAGES_RESIZE_H
#define DATA_IMAGES_RESIZE_H

#include "data/images/image.h"

/* The rows that a decoder gives, as they lie in the file. */
struct raster {
    uint32_t width, height; /* of the image at full scale */
    uint32_t reduction;     /* the rows are this many times smaller, rounded up */
    int channels;           /* 1 or 3 */
    int orientation;        /* EXIF's */
    bool is_16_bit;         /* a value is two bytes, the high one first */
    bool has_whole_pixels;  /* reducing has spread the image over them, and left none partial */
};

/* Result i along an axis is the sum of `taps` weighted sources, starting at first[i]. */
struct resize_axis {
    uint32_t sources, results, taps;
    uint32_t *first;
    float *weights;
};

/* All zeros is a closed one. Its axes are the file's. */
struct resizer {
    struct resize_axis across, down;
    int channels;
    bool is_transposed, is_16_bit;
    float *row, *sums;
};

static inline bool raster_is_transposed(const struct raster *raster)
{
    return orientation_transposes(raster->orientation);
}

/* How many pixels of the full image go into one of the picture, along the axis that has fewest. */
double resize_ratio(const struct raster *raster, const struct picture *picture);

uint64_t resizer_bytes(const struct raster *raster, const struct picture *picture);

/* False if memory ran out. Close it whatever happens. */
bool resizer_open(struct resizer *resizer, const struct raster *raster,
                  const struct picture *picture);
void resizer_close(struct resizer *resizer);

/* A row may come several times, with zeros for the pixels that another time brings. */
void resizer_add(struct resizer *resizer, uint32_t y, const uint8_t *row);

/* `pixels` is as image_decode() describes. */
void resizer_finish(const struct resizer *resizer, const struct picture *picture, uint8_t *pixels);

#endif
