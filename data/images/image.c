#include "data/images/decoder.h"

#include <malloc.h>
#include <string.h>
#include <strings.h>

#define HEAD_BYTES 18
#define READ_AHEAD_BYTES (512 * KIB)
#define MAX_IMAGE_PIXELS ((uint64_t)1 << 30)

static const struct image_format *const formats[] = {&jpeg_format, &png_format, &webp_format,
                                                     &bmp_format};

static const char *const readable_suffixes[] = {"jpg", "jpeg", "jpe",  "jfif",
                                                "mpo", "png",  "webp", "bmp"};
static const char *const foreign_suffixes[] = {"heic", "heif", "hif", "avif", "jxl", "jp2", "gif",
                                               "tif",  "tiff", "ppm", "pgm",  "dng", "cr2", "cr3",
                                               "nef",  "arw",  "raf", "orf",  "rw2"};

/* What files that are called photos turn out to be. */
static const struct {
    size_t offset;
    const char *magic, *name;
} lookalikes[] = {
    {4, "ftypavi", "AVIF"},    {4, "ftyp", "HEIC or a video"}, {0, "GIF8", "GIF"},
    {0, "II*", "TIFF or raw"}, {0, "MM", "TIFF or raw"},
};

static bool has_suffix_among(const char *name, const char *const *suffixes, size_t count)
{
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < count; i++)
        if (!strcasecmp(dot + 1, suffixes[i]))
            return true;
    return false;
}

enum image_kind image_kind_of_name(const char *name)
{
    if (has_suffix_among(name, readable_suffixes, COUNT_OF(readable_suffixes)))
        return IMAGE_READABLE;
    return has_suffix_among(name, foreign_suffixes, COUNT_OF(foreign_suffixes)) ? IMAGE_FOREIGN
                                                                                : IMAGE_NONE;
}

static ebb_status find_format(const struct file *file, const struct image_format **format,
                              ebb_error *error)
{
    char head[HEAD_BYTES] = "";
    TRY(file_read(file, 0, head, MIN(file->bytes, sizeof head), error));
    file_drop_cache(file, 0, sizeof head);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        *format = formats[i];
        size_t same = 0;
        while (same < MIN(formats[i]->magic_bytes, file->bytes) &&
               (formats[i]->magic[same] == '?' || formats[i]->magic[same] == head[same]))
            same++;
        if (same == formats[i]->magic_bytes)
            return EBB_OK;
    }
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++)
        if (!memcmp(head + lookalikes[i].offset, lookalikes[i].magic, strlen(lookalikes[i].magic)))
            return fail(error, EBB_INVALID, "%s is %s, and must be converted to JPEG or PNG",
                        file->name, lookalikes[i].name);
    return fail(error, EBB_INVALID, "%s is %s", file->name,
                file->bytes ? "no JPEG, PNG, WebP or BMP" : "empty");
}

bool image_is_readable(const char *path)
{
    struct file file;
    const struct image_format *format;
    bool is_readable =
        file_open(path, &file, NULL) == EBB_OK && find_format(&file, &format, NULL) == EBB_OK;
    file_close(&file);
    return is_readable;
}

ebb_status decoding_fail_damaged(const struct decoding *decoding, const char *detail)
{
    return fail(decoding->error, EBB_INVALID, "%s cannot be decoded (%s)", decoding->file.name,
                detail);
}

ebb_status decoding_read(struct decoding *decoding, void *buffer, size_t capacity, size_t *bytes)
{
    const struct file *file = &decoding->file;
    uint64_t from = decoding->position;
    *bytes = MIN(capacity, file->bytes - from);
    decoding->position += *bytes;
    if (!from || from / READ_AHEAD_BYTES != decoding->position / READ_AHEAD_BYTES) {
        file_drop_cache(file, 0, from);
        file_prefetch(file, from, MIN(2 * READ_AHEAD_BYTES, file->bytes - from));
    }
    return file_read(file, from, buffer, *bytes, decoding->error);
}

ebb_status decoding_start(struct decoding *decoding, const struct raster *raster,
                          uint64_t own_bytes)
{
    if ((uint64_t)raster->width * raster->height > MAX_IMAGE_PIXELS)
        return decoding_fail_damaged(decoding, "it is over the limit of 2^30 pixels");
    size_t row_bytes = MAX_PIXEL_BYTES * (size_t)ceil_div(raster->width, raster->reduction);
    bool is_transposed = raster_is_transposed(raster);
    *decoding->facts = (struct image_facts){
        .width = is_transposed ? raster->height : raster->width,
        .height = is_transposed ? raster->width : raster->height,
        .is_16_bit = raster->is_16_bit,
        .orientation = (uint8_t)raster->orientation,
        .memory_bytes = own_bytes + row_bytes + resizer_bytes(raster, decoding->picture),
    };
    if (decoding->facts->memory_bytes > decoding->room_bytes)
        return EBB_NO_PLAN;
    decoding->row = malloc(row_bytes);
    return decoding->row && resizer_open(&decoding->resizer, raster, decoding->picture)
               ? EBB_OK
               : fail_memory(decoding->error);
}

ebb_status image_decode(const char *path, const struct picture *picture, uint64_t room_bytes,
                        uint8_t *pixels, struct image_facts *facts, ebb_error *error)
{
    *facts = (struct image_facts){0};
    struct decoding decoding = {
        .picture = picture, .room_bytes = room_bytes, .facts = facts, .error = error};
    TRY(file_open(path, &decoding.file, error));
    const struct image_format *format;
    ebb_status status = find_format(&decoding.file, &format, error);
    if (status == EBB_OK && picture->is_mask && format != &png_format)
        status = fail(error, EBB_INVALID, "%s is %s. A mask is a PNG", path,
                      format == &jpeg_format ? "a JPEG, which blurs class numbers" : "WebP or BMP");
    uint64_t of_file = 0;
    /* First, so that the decoder finds most photos in the page cache. No room reads only the
     * header. */
    if (status == EBB_OK && room_bytes > 0)
        status = file_fingerprint(&decoding.file, &of_file, error);
    if (status == EBB_OK)
        status = format->decode(&decoding);
    facts->fingerprint = of_file;
    if (status == EBB_OK)
        resizer_finish(&decoding.resizer, picture, pixels);
    resizer_close(&decoding.resizer);
    free(decoding.row);
    file_drop_cache(&decoding.file, 0, decoding.file.bytes);
    file_close(&decoding.file);
    if (facts->memory_bytes > 2 * MIB)
        malloc_trim(0); /* or the next image would come on top of it */
    return status;
}
