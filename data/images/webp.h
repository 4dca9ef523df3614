/* What the module that holds libwebp offers. Its input is a "VP8 " or "VP8L" chunk, with its head.
 */
#ifndef DATA_IMAGES_WEBP_H
#define DATA_IMAGES_WEBP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WEBP_SYMBOL "ebb_webp"

enum webp_outcome { WEBP_DECODED, WEBP_DAMAGED, WEBP_NO_MEMORY };

struct webp_codec {
    /* The chunk's first 32 bytes will do. */
    bool (*measure)(const uint8_t *chunk, size_t bytes, int *width, int *height);

    /* To RGB of that size, which may be smaller than the image. */
    enum webp_outcome (*decode)(const uint8_t *chunk, size_t bytes, int width, int height,
                                uint8_t *pixels);
};

#endif
