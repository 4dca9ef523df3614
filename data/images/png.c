/* PNG, through libpng, a row at a time. The passes of an interlaced one add up in the resizer. */
#include "data/images/decoder.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

/* zlib's window, a chunk of EXIF, and libpng's two rows at up to eight bytes a pixel. */
#define TABLE_BYTES (256 * KIB)
#define CODEC_BYTES_PER_COLUMN 16

#define EXIF_CHUNK 0x65584966 /* "eXIf" */

struct png {
    png_structp codec;
    png_infop info;
    struct decoding *decoding;
    ebb_status status;
    size_t exif_bytes;
    uint8_t exif[64 * KIB]; /* its start, where the orientation is */
};

static void on_error(png_structp codec, png_const_charp message)
{
    struct png *png = png_get_error_ptr(codec);
    if (png->status == EBB_OK)
        png->status = decoding_fail_damaged(png->decoding, message);
    png_longjmp(codec, 1);
}

static void on_warning(png_structp codec, png_const_charp message)
{
    (void)codec, (void)message;
}

static void read_bytes(png_structp codec, png_bytep buffer, size_t wanted)
{
    struct png *png = png_get_io_ptr(codec);
    size_t bytes;
    png->status = decoding_read(png->decoding, buffer, wanted, &bytes);
    if (png->status != EBB_OK || bytes < wanted)
        png_error(codec, "it is cut short");
    if (png_get_io_chunk_type(codec) == EXIF_CHUNK && png_get_io_state(codec) & PNG_IO_CHUNK_DATA) {
        bytes = MIN(bytes, sizeof png->exif - png->exif_bytes);
        memcpy(png->exif + png->exif_bytes, buffer, bytes);
        png->exif_bytes += bytes;
    }
}

/* Returns the channels that rows then have. Alpha is dropped, as PIL's convert("RGB") does. */
static int choose_transforms(const struct png *png, bool is_mask)
{
    int type = png_get_color_type(png->codec, png->info);
    if (is_mask)
        png_set_packing(png->codec);
    else
        png_set_expand(png->codec);
    png_set_strip_alpha(png->codec);
    return type & PNG_COLOR_MASK_COLOR && !(is_mask && type == PNG_COLOR_TYPE_PALETTE) ? 3 : 1;
}

/* In place, from grey of 8 or 16 bits, or from colour that is grey, to one value a pixel. */
static ebb_status to_classes(struct decoding *decoding, size_t pixels, size_t channels,
                             size_t value_bytes)
{
    size_t pixel_bytes = channels * value_bytes;
    for (size_t x = 0; x < pixels; x++) {
        const uint8_t *pixel = decoding->row + x * pixel_bytes;
        if (channels == 3 && memcmp(pixel, pixel + value_bytes, 2 * value_bytes) != 0)
            return fail(decoding->error, EBB_INVALID,
                        "%s has colours. A mask is grey or has a palette, and its pixels are class "
                        "numbers",
                        decoding->file.name);
        uint32_t value = value_bytes == 2 ? (uint32_t)pixel[0] << 8 | pixel[1] : pixel[0];
        memmove(decoding->row + x * value_bytes, pixel, value_bytes);
        if (value != UINT8_MAX && value != UINT16_MAX)
            decoding->facts->largest_value = MAX(decoding->facts->largest_value, value);
    }
    return EBB_OK;
}

static ebb_status read_image(const struct png *png)
{
    struct decoding *decoding = png->decoding;
    bool is_mask = decoding->picture->is_mask;
    /* libpng keeps no optional chunk, so it needs no limit, which before 1.6.39 refuses a file
     * even for a chunk that is skipped. */
    png_set_keep_unknown_chunks(png->codec, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_chunk_malloc_max(png->codec, PNG_UINT_31_MAX);
    png_read_info(png->codec, png->info);
    int channels = choose_transforms(png, is_mask);
    struct raster raster = {png_get_image_width(png->codec, png->info),
                            png_get_image_height(png->codec, png->info),
                            1,
                            is_mask ? 1 : channels,
                            exif_orientation(png->exif, png->exif_bytes),
                            png_get_bit_depth(png->codec, png->info) == 16};
    TRY(decoding_start(decoding, &raster,
                       TABLE_BYTES + (uint64_t)raster.width * CODEC_BYTES_PER_COLUMN));

    int passes = png_set_interlace_handling(png->codec);
    png_read_update_info(png->codec, png->info);
    size_t row_bytes = png_get_rowbytes(png->codec, png->info);
    size_t value_bytes = png_get_bit_depth(png->codec, png->info) / 8;
    for (int pass = 0; pass < passes; pass++) {
        for (uint32_t y = 0; y < raster.height; y++) {
            bool is_in_pass = passes == 1 || PNG_ROW_IN_INTERLACE_PASS(y, pass);
            if (is_in_pass)
                memset(decoding->row, 0, row_bytes);
            png_read_row(png->codec, decoding->row, NULL);
            if (is_in_pass && is_mask)
                TRY(to_classes(decoding, raster.width, (size_t)channels, value_bytes));
            if (is_in_pass)
                resizer_add(&decoding->resizer, y, decoding->row);
        }
    }
    return EBB_OK;
}

static ebb_status read_or_escape(struct png *png)
{
    if (setjmp(png_jmpbuf(png->codec)))
        return png->status;
    png_set_read_fn(png->codec, png, read_bytes);
    return read_image(png);
}

static ebb_status decode_png(struct decoding *decoding)
{
    struct png *png = calloc(1, sizeof *png);
    if (!png)
        return fail_memory(decoding->error);
    png->decoding = decoding;
    png->codec = png_create_read_struct(PNG_LIBPNG_VER_STRING, png, on_error, on_warning);
    png->info = png->codec ? png_create_info_struct(png->codec) : NULL;
    ebb_status status = png->info ? read_or_escape(png) : fail_memory(decoding->error);
    png_destroy_read_struct(&png->codec, &png->info, NULL);
    free(png);
    return status;
}

const struct image_format png_format = {"\x89PNG\r\n\x1a\n", 8, decode_png};
