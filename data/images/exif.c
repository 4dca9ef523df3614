/* The one tag of EXIF that changes what a photo shows. */
#include "data/images/decoder.h"

#define HEADER_BYTES 8
#define ENTRY_BYTES 12
#define ORIENTATION_TAG 0x0112
#define TYPE_LONG 4

static uint32_t number_at(const uint8_t *tiff, size_t offset, size_t bytes)
{
    bool is_big_endian = tiff[0] == 'M';
    uint32_t value = 0;
    for (size_t i = 0; i < bytes; i++)
        value = value << 8 | tiff[offset + (is_big_endian ? i : bytes - 1 - i)];
    return value;
}

int exif_orientation(const uint8_t *tiff, size_t bytes)
{
    if (bytes < HEADER_BYTES)
        return 1;
    size_t entry = number_at(tiff, 4, 4);
    if (entry > bytes - 2)
        return 1;
    size_t count = number_at(tiff, entry, 2);
    for (entry += 2; count-- && entry + ENTRY_BYTES <= bytes; entry += ENTRY_BYTES) {
        if (number_at(tiff, entry, 2) != ORIENTATION_TAG)
            continue;
        uint32_t value =
            number_at(tiff, entry + 8, number_at(tiff, entry + 2, 2) == TYPE_LONG ? 4 : 2);
        return value >= 1 && value <= 8 ? (int)value : 1;
    }
    return 1;
}
