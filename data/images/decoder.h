/* What an image format provides, and is given. Adding one is a file and a line in image.c. */
#ifndef DATA_IMAGES_DECODER_H
#define DATA_IMAGES_DECODER_H

#include "base/sizes.h"
#include "data/images/resize.h"

#define DECODER_INPUT_BYTES (64 * KIB)
#define MAX_PIXEL_BYTES 6 /* colour of 16 bits */

struct decoding {
    struct file file;
    uint64_t position; /* in the file */
    const struct picture *picture;
    uint64_t room_bytes;
    struct image_facts *facts;
    struct resizer resizer;
    uint8_t *row; /* room for one, at the widest */
    ebb_error *error;
};

struct image_format {
    const char *magic; /* in which "?" stands for any byte */
    size_t magic_bytes;

    /* Calls decoding_start(), and then gives every row to the resizer. */
    ebb_status (*decode)(struct decoding *decoding);
};

extern const struct image_format jpeg_format, png_format, webp_format, bmp_format;

/* Checks that the resizer and `own_bytes` fit the room, before any of it is taken. */
ebb_status decoding_start(struct decoding *decoding, const struct raster *raster,
                          uint64_t own_bytes);

/* The file's next bytes, which do not stay in the page cache. Fewer than asked at its end. */
ebb_status decoding_read(struct decoding *decoding, void *buffer, size_t capacity, size_t *bytes);

ebb_status decoding_fail_damaged(const struct decoding *decoding, const char *detail);

static inline uint32_t little_endian(const uint8_t *bytes, size_t count)
{
    uint32_t value = 0;
    while (count--)
        value = value << 8 | bytes[count];
    return value;
}

/* Of a TIFF structure, as EXIF has it: 1 to 8, and 1 if it does not say. */
int exif_orientation(const uint8_t *tiff, size_t bytes);

#endif
