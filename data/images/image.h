/* Decoding a photo's file straight to a small picture, without ever holding the large one. */
#ifndef DATA_IMAGES_IMAGE_H
#define DATA_IMAGES_IMAGE_H

#include "base/files.h"

#define MAX_PICTURE_SIDE 5120

enum picture_fit {
    FIT_CROP,      /* scale until the picture is covered, and take the centre */
    FIT_STRETCH,   /* scale each side by itself */
    FIT_LETTERBOX, /* scale until all of it shows, and fill the rest with grey */
};

#define LETTERBOX_GREY 114

/* What is wanted: rows of pixels of `channels` bytes, the right way up. */
struct picture {
    int width, height;
    int channels; /* 1 or 3 */
    enum picture_fit fit;
    bool is_mask; /* pixels are class numbers: never blended, and a palette is not looked up */
    bool is_bicubic;
    double crop_pct; /* the share of each scaled side that is kept, around the centre; 0 is all */
};

static inline size_t picture_bytes(const struct picture *picture)
{
    return (size_t)picture->width * (size_t)picture->height * (size_t)picture->channels;
}

struct picture_area {
    int left, top, width, height;
};

/* The part of the picture that an upright image of that size fills. */
struct picture_area picture_content(const struct picture *picture, uint32_t width, uint32_t height);

/* Of EXIF's orientations, which count from 1: whether it swaps the width and the height. */
static inline bool orientation_transposes(int orientation)
{
    return orientation >= 5;
}

struct image_facts {
    uint32_t width, height; /* of the file's image, the right way up */
    uint32_t largest_value; /* of a mask, less 255 and 65535 */
    bool is_16_bit;
    uint8_t orientation;   /* that was applied; 0 or 1 is none */
    uint64_t memory_bytes; /* that decoding takes */
    uint64_t fingerprint;  /* of the file, since decoders differ in their pixels */
};

/*
 * `pixels` has room for two pictures. An image of 16 bits fills both, the first with the high byte
 * of each value and the second with the low one.
 *
 * EBB_NO_PLAN, with the facts and no message, if it would take more than `room_bytes`.
 * EBB_INVALID names the file and what is wrong with it.
 */
ebb_status image_decode(const char *path, const struct picture *picture, uint64_t room_bytes,
                        uint8_t *pixels, struct image_facts *facts, ebb_error *error);

enum image_kind { IMAGE_NONE, IMAGE_READABLE, IMAGE_FOREIGN /* HEIC, TIFF and so on */ };

/* By its suffix, in either case. */
enum image_kind image_kind_of_name(const char *name);

/* By its first bytes. False for a file that cannot be read. */
bool image_is_readable(const char *path);

#endif
