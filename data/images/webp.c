/*
 * WebP. libwebp gives no rows one at a time, so it reduces a large image as it decodes. It gets the
 * chunk of pixels alone, and so spends no memory on an alpha plane, which would be dropped.
 */
#include "data/images/webp.h"

#include "data/images/decoder.h"
#include "data/module.h"

#include <stdlib.h>
#include <string.h>

#define FILE_HEAD_BYTES 12
#define CHUNK_HEAD_BYTES 8
#define MOST_CHUNKS 64
#define EXIF_BYTES (16 * KIB) /* its start, where the orientation is */
#define EXIF_PREFIX "Exif\0"

/* What is left for our own filter, so that libwebp's plain averaging does not show. */
#define LEAST_RESIZE_RATIO 3

/* The library's code and tables, and its rows. Lossless pixels refer back to any before them, so
 * all are kept, with their transforms and codes. */
#define CODEC_BYTES MIB
#define CODEC_BYTES_PER_COLUMN 160
#define LOSSLESS_BYTES_PER_PIXEL 5

static const struct module_name webp_module = {"libebbwebp.so", WEBP_SYMBOL, "WebP", "libwebp-dev"};

struct contents {
    uint64_t offset, bytes; /* of the chunk of pixels, with its head */
    bool is_lossless;
    int orientation;
};

static ebb_status read_orientation(struct decoding *decoding, uint64_t offset, uint64_t bytes,
                                   int *orientation)
{
    uint8_t exif[EXIF_BYTES];
    bytes = MIN(bytes, sizeof exif);
    TRY(file_read(&decoding->file, offset, exif, bytes, decoding->error));
    size_t start = bytes >= sizeof EXIF_PREFIX && !memcmp(exif, EXIF_PREFIX, sizeof EXIF_PREFIX)
                       ? sizeof EXIF_PREFIX
                       : 0;
    *orientation = exif_orientation(exif + start, bytes - start);
    return EBB_OK;
}

static ebb_status find_contents(struct decoding *decoding, struct contents *contents)
{
    const struct file *file = &decoding->file;
    uint64_t offset = FILE_HEAD_BYTES;
    for (int i = 0; i < MOST_CHUNKS && offset + CHUNK_HEAD_BYTES <= file->bytes; i++) {
        uint8_t head[CHUNK_HEAD_BYTES];
        TRY(file_read(file, offset, head, sizeof head, decoding->error));
        uint64_t bytes = sizeof head + (uint64_t)little_endian(head + 4, 4);
        if (!memcmp(head, "ANIM", 4))
            return decoding_fail_damaged(decoding, "it is an animation");
        if (bytes > file->bytes - offset)
            break;
        if (!contents->bytes && (!memcmp(head, "VP8 ", 4) || !memcmp(head, "VP8L", 4)))
            *contents = (struct contents){offset, bytes, head[3] == 'L', contents->orientation};
        if (!memcmp(head, "EXIF", 4))
            TRY(read_orientation(decoding, offset + sizeof head, bytes - sizeof head,
                                 &contents->orientation));
        offset += round_up(bytes, 2);
    }
    return contents->bytes ? EBB_OK : decoding_fail_damaged(decoding, "it is cut short");
}

static ebb_status read_pixels(struct decoding *decoding, const struct webp_codec *codec,
                              const struct contents *contents, size_t width, size_t height)
{
    uint8_t *chunk = malloc(contents->bytes + 3 * width * height);
    if (!chunk)
        return fail_memory(decoding->error);
    uint8_t *pixels = chunk + contents->bytes;
    ebb_status status =
        file_read(&decoding->file, contents->offset, chunk, contents->bytes, decoding->error);
    enum webp_outcome outcome =
        status == EBB_OK ? codec->decode(chunk, contents->bytes, (int)width, (int)height, pixels)
                         : WEBP_DECODED;
    if (outcome != WEBP_DECODED)
        status = outcome == WEBP_DAMAGED ? decoding_fail_damaged(decoding, "its pixels are damaged")
                                         : fail_memory(decoding->error);
    for (size_t y = 0; status == EBB_OK && y < height; y++)
        resizer_add(&decoding->resizer, (uint32_t)y, pixels + 3 * width * y);
    free(chunk);
    return status;
}

static ebb_status read_image(struct decoding *decoding, const struct webp_codec *codec,
                             const struct contents *contents)
{
    uint8_t head[32];
    size_t head_bytes = MIN(contents->bytes, sizeof head);
    int width, height;
    TRY(file_read(&decoding->file, contents->offset, head, head_bytes, decoding->error));
    if (!codec->measure(head, head_bytes, &width, &height) || contents->bytes <= CHUNK_HEAD_BYTES)
        return decoding_fail_damaged(decoding, "its header is damaged");
    struct raster raster = {(uint32_t)width,       (uint32_t)height,        1, 3,
                            contents->orientation, .has_whole_pixels = true};
    raster.reduction =
        (uint32_t)MAX(resize_ratio(&raster, decoding->picture) / LEAST_RESIZE_RATIO, 1);
    size_t across = (size_t)ceil_div(width, raster.reduction);
    size_t down = (size_t)ceil_div(height, raster.reduction);
    uint64_t column_bytes = CODEC_BYTES_PER_COLUMN +
                            (contents->is_lossless ? LOSSLESS_BYTES_PER_PIXEL * raster.height : 0);
    TRY(decoding_start(decoding, &raster,
                       CODEC_BYTES + contents->bytes + column_bytes * raster.width +
                           3 * across * down));
    return read_pixels(decoding, codec, contents, across, down);
}

static ebb_status decode_webp(struct decoding *decoding)
{
    struct contents contents = {0};
    TRY(find_contents(decoding, &contents));
    struct module module = {0};
    ebb_status status = module_load(&module, &webp_module, decoding->file.name, decoding->error);
    if (status == EBB_OK)
        status = read_image(decoding, module.interface, &contents);
    module_unload(&module);
    return status;
}

const struct image_format webp_format = {"RIFF????WEBP", 12, decode_webp};
