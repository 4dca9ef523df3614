#include "data/images/write.h"

#include "base/sizes.h"

#include <png.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#define MARK "ebbtrain"

/* A private chunk. Its last capital tells an editor not to keep it once the pixels change. */
#define MARK_CHUNK "ebBT"

/* Where the marks lie: after the JFIF segment, and after the IHDR chunk. */
#define JPEG_MARK_OFFSET 24
#define PNG_MARK_OFFSET 41

/* zlib's tables and the libraries' code, and then libjpeg's few rows of blocks. */
#define TABLE_BYTES MIB
#define BYTES_PER_COLUMN 128

uint64_t image_writing_bytes(uint32_t width)
{
    return TABLE_BYTES + (uint64_t)width * BYTES_PER_COLUMN;
}

bool image_has_our_mark(const char *path)
{
    char head[PNG_MARK_OFFSET + sizeof MARK];
    struct file file;
    bool is_read = file_open(path, &file, NULL) == EBB_OK &&
                   file_read(&file, 0, head, sizeof head, NULL) == EBB_OK;
    file_close(&file);
    return is_read && (!memcmp(head + JPEG_MARK_OFFSET, MARK, sizeof MARK) ||
                       !memcmp(head + PNG_MARK_OFFSET, MARK, sizeof MARK));
}

/* ---- JPEG ---- */

struct jpeg_writer {
    struct jpeg_compress_struct codec; /* first, so that a callback finds the rest */
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    char problem[JMSG_LENGTH_MAX];
};

static void on_jpeg_error(j_common_ptr codec)
{
    struct jpeg_writer *writer = (struct jpeg_writer *)codec;
    codec->err->format_message(codec, writer->problem);
    longjmp(writer->escape, 1);
}

static void on_jpeg_message(j_common_ptr codec, int level)
{
    (void)codec, (void)level;
}

static bool compress(struct jpeg_writer *writer, FILE *stream, const struct canvas *canvas,
                     int quality)
{
    struct jpeg_compress_struct *codec = &writer->codec;
    if (setjmp(writer->escape))
        return false;
    jpeg_create_compress(codec);
    jpeg_stdio_dest(codec, stream);
    codec->image_width = (JDIMENSION)canvas->width;
    codec->image_height = (JDIMENSION)canvas->height;
    codec->input_components = 3;
    codec->in_color_space = JCS_RGB;
    jpeg_set_defaults(codec);
    jpeg_set_quality(codec, quality, TRUE);
    jpeg_start_compress(codec, TRUE);
    jpeg_write_marker(codec, JPEG_APP0 + 15, (const JOCTET *)MARK, sizeof MARK);
    while (codec->next_scanline < codec->image_height) {
        JSAMPROW row = canvas->pixels + (size_t)codec->next_scanline * codec->image_width * 3;
        jpeg_write_scanlines(codec, &row, 1);
    }
    jpeg_finish_compress(codec);
    return true;
}

ebb_status image_write_jpeg(FILE *stream, const struct canvas *canvas, int quality,
                            ebb_error *error)
{
    struct jpeg_writer writer = {0};
    writer.codec.err = jpeg_std_error(&writer.errors);
    writer.errors.error_exit = on_jpeg_error;
    writer.errors.emit_message = on_jpeg_message;
    bool is_whole = compress(&writer, stream, canvas, quality);
    jpeg_destroy_compress(&writer.codec);
    return is_whole || ferror(stream)
               ? EBB_OK
               : fail(error, EBB_FAILED, "cannot encode a JPEG (%s)", writer.problem);
}

/* ---- PNG ---- */

struct png_writer {
    png_structp codec;
    png_infop info;
    const struct class_map *map;
    uint32_t width, height;
    uint8_t *row;
    char problem[128];
};

static void on_png_error(png_structp codec, png_const_charp message)
{
    struct png_writer *writer = png_get_error_ptr(codec);
    snprintf(writer->problem, sizeof writer->problem, "%s", message);
    png_longjmp(codec, 1);
}

static void on_png_warning(png_structp codec, png_const_charp message)
{
    (void)codec, (void)message;
}

/* In a mask of 8 bits, 255 would be a pixel to ignore. */
static bool needs_16_bits(const struct class_map *map)
{
    return map->classes > UINT8_MAX;
}

/* A palette lets people see the classes, where greys of 0, 1 and 2 would all look black. */
static void write_header(const struct png_writer *writer)
{
    const struct class_map *map = writer->map;
    bool has_palette = !needs_16_bits(map) && !map->is_black_and_white;
    png_set_IHDR(writer->codec, writer->info, writer->width, writer->height,
                 needs_16_bits(map) ? 16 : 8,
                 has_palette ? PNG_COLOR_TYPE_PALETTE : PNG_COLOR_TYPE_GRAY, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_color palette[UINT8_MAX] = {{0}};
    for (uint32_t label = 1; has_palette && label < map->classes; label++) {
        struct colour colour = colour_of_class(label);
        palette[label] = (png_color){colour.red, colour.green, colour.blue};
    }
    if (has_palette)
        png_set_PLTE(writer->codec, writer->info, palette, (int)map->classes);
    png_set_filter(writer->codec, PNG_FILTER_TYPE_BASE, PNG_FILTER_UP);
    png_write_info_before_PLTE(writer->codec, writer->info);
    png_write_chunk(writer->codec, (png_const_bytep)MARK_CHUNK, (png_const_bytep)MARK, sizeof MARK);
    png_write_info(writer->codec, writer->info);
}

/* The source under the middle of pixel `index` of `count`. */
static size_t nearest(uint32_t index, uint32_t count, int sources)
{
    return (size_t)((2 * (uint64_t)index + 1) * (uint64_t)sources / (2 * (uint64_t)count));
}

static void stretch_row(const struct png_writer *writer, size_t source_row)
{
    const struct class_map *map = writer->map;
    uint8_t *out = writer->row;
    for (uint32_t x = 0; x < writer->width; x++) {
        uint16_t label =
            map->labels[source_row * (size_t)map->width + nearest(x, writer->width, map->width)];
        if (needs_16_bits(map))
            *out++ = (uint8_t)(label >> 8);
        *out++ = map->is_black_and_white && label ? UINT8_MAX : (uint8_t)label;
    }
}

static void write_rows(const struct png_writer *writer)
{
    for (uint32_t y = 0; y < writer->height; y++) {
        size_t source_row = nearest(y, writer->height, writer->map->height);
        if (y == 0 || source_row != nearest(y - 1, writer->height, writer->map->height))
            stretch_row(writer, source_row);
        png_write_row(writer->codec, writer->row);
    }
}

static bool write_or_escape(struct png_writer *writer, FILE *stream)
{
    if (setjmp(png_jmpbuf(writer->codec)))
        return false;
    png_init_io(writer->codec, stream);
    write_header(writer);
    write_rows(writer);
    png_write_end(writer->codec, NULL);
    return true;
}

ebb_status image_write_mask(FILE *stream, const struct class_map *map, uint32_t width,
                            uint32_t height, ebb_error *error)
{
    struct png_writer writer = {.map = map, width, height, calloc(width, 2)};
    writer.codec =
        png_create_write_struct(PNG_LIBPNG_VER_STRING, &writer, on_png_error, on_png_warning);
    writer.info = writer.codec ? png_create_info_struct(writer.codec) : NULL;
    ebb_status status = writer.info && writer.row ? EBB_OK : fail_memory(error);
    if (status == EBB_OK && !write_or_escape(&writer, stream) && !ferror(stream))
        status = fail(error, EBB_FAILED, "cannot encode a PNG (%s)", writer.problem);
    png_destroy_write_struct(&writer.codec, &writer.info);
    free(writer.row);
    return status;
}
