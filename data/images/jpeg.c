/*
 * JPEG, through libjpeg, whose inverse transform does the first part of the reduction. A file of
 * one scan streams. A progressive one needs all of its coefficients in memory, at any scale.
 */
#include "data/images/decoder.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#define MAX_SCANS 500
#define MAX_REDUCTION 8

/* The resizer is left at least this reduction, and then the result is all but that of a full
 * decode. */
#define LEAST_RESIZE_RATIO 3

#define EXIF_PREFIX "Exif\0"

/* libjpeg's tables, and its buffers for a few rows of blocks. */
#define TABLE_BYTES (256 * KIB)
#define BUFFERED_ROWS 64

struct jpeg {
    struct jpeg_decompress_struct codec; /* first, so that a callback finds the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_source_mgr source;
    struct jpeg_progress_mgr progress;
    struct decoding *decoding;
    jmp_buf escape;
    ebb_status status;
    int orientation;
    bool may_lack_end;
    uint8_t input[DECODER_INPUT_BYTES], segment[UINT16_MAX];
};

_Noreturn static void escape(struct jpeg *jpeg, ebb_status status)
{
    jpeg->status = status;
    longjmp(jpeg->escape, 1);
}

static void on_error(j_common_ptr codec)
{
    struct jpeg *jpeg = (struct jpeg *)codec;
    char text[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, text);
    escape(jpeg, codec->err->msg_code == JERR_OUT_OF_MEMORY
                     ? fail_memory(jpeg->decoding->error)
                     : decoding_fail_damaged(jpeg->decoding, text));
}

/* Cameras cause other warnings, of stray bytes and odd headers. These mean that pixels are lost. */
static void on_message(j_common_ptr codec, int level)
{
    int code = codec->err->msg_code;
    if (level < 0 &&
        (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(codec);
}

static void on_progress(j_common_ptr codec)
{
    struct jpeg *jpeg = (struct jpeg *)codec;
    if (jpeg->codec.input_scan_number > MAX_SCANS)
        escape(jpeg, decoding_fail_damaged(jpeg->decoding, "it is over the limit of 500 scans"));
}

/* ---- The source of bytes ---- */

static void do_nothing(j_decompress_ptr codec)
{
    (void)codec;
}

/* Where the end marker is supplied, libjpeg itself says whether more than that was missing. */
static boolean refill(j_decompress_ptr codec)
{
    struct jpeg *jpeg = (struct jpeg *)codec;
    size_t bytes;
    ebb_status status = decoding_read(jpeg->decoding, jpeg->input, sizeof jpeg->input, &bytes);
    if (status != EBB_OK)
        escape(jpeg, status);
    if (!bytes && !jpeg->may_lack_end)
        escape(jpeg, decoding_fail_damaged(jpeg->decoding, "it is cut short"));
    if (!bytes) {
        jpeg->input[bytes++] = 0xff;
        jpeg->input[bytes++] = JPEG_EOI;
    }
    jpeg->source.next_input_byte = jpeg->input;
    jpeg->source.bytes_in_buffer = bytes;
    return TRUE;
}

/* `out` may be NULL. */
static void take(struct jpeg *jpeg, uint8_t *out, size_t bytes)
{
    struct jpeg_source_mgr *source = &jpeg->source;
    for (size_t done = 0, piece; done < bytes; done += piece) {
        if (!source->bytes_in_buffer)
            refill(&jpeg->codec);
        piece = MIN(bytes - done, source->bytes_in_buffer);
        if (out)
            memcpy(out + done, source->next_input_byte, piece);
        source->next_input_byte += piece;
        source->bytes_in_buffer -= piece;
    }
}

static void skip(j_decompress_ptr codec, long bytes)
{
    take((struct jpeg *)codec, NULL, (size_t)MAX(bytes, 0));
}

/* libjpeg would save every APP1 segment, and phones put megabytes of depth maps in them. */
static boolean read_app1(j_decompress_ptr codec)
{
    struct jpeg *jpeg = (struct jpeg *)codec;
    take(jpeg, jpeg->segment, 2);
    size_t bytes = (size_t)MAX(jpeg->segment[0] << 8 | jpeg->segment[1], 2) - 2;
    take(jpeg, jpeg->segment, bytes);
    if (!jpeg->orientation && bytes >= sizeof EXIF_PREFIX &&
        !memcmp(jpeg->segment, EXIF_PREFIX, sizeof EXIF_PREFIX))
        jpeg->orientation =
            exif_orientation(jpeg->segment + sizeof EXIF_PREFIX, bytes - sizeof EXIF_PREFIX);
    return TRUE;
}

/* ---- Decoding ---- */

static uint64_t codec_bytes(struct jpeg_decompress_struct *codec)
{
    uint64_t bytes = sizeof(struct jpeg) + TABLE_BYTES +
                     (uint64_t)codec->image_width * (uint64_t)codec->num_components * BUFFERED_ROWS;
    for (int i = 0; i < codec->num_components && jpeg_has_multiple_scans(codec); i++) {
        const jpeg_component_info *part = &codec->comp_info[i];
        bytes += round_up(part->width_in_blocks, (uint64_t)part->h_samp_factor) *
                 round_up(part->height_in_blocks, (uint64_t)part->v_samp_factor) * sizeof(JBLOCK);
    }
    return bytes;
}

/* In place. Adobe's programs store the inks inverted. */
static void inks_to_rgb(uint8_t *row, size_t pixels, bool is_inverted)
{
    int flip = is_inverted ? 0 : 255;
    for (size_t x = 0; x < pixels; x++) {
        int light = row[4 * x + 3] ^ flip;
        for (size_t channel = 0; channel < 3; channel++)
            row[3 * x + channel] = (uint8_t)(((row[4 * x + channel] ^ flip) * light + 127) / 255);
    }
}

static ebb_status read_image(struct jpeg *jpeg)
{
    struct jpeg_decompress_struct *codec = &jpeg->codec;
    struct decoding *decoding = jpeg->decoding;
    jpeg_create_decompress(codec);
    codec->src = &jpeg->source;
    codec->progress = &jpeg->progress;
    jpeg_set_marker_processor(codec, JPEG_APP0 + 1, read_app1);
    jpeg_read_header(codec, TRUE);
    jpeg->may_lack_end = !jpeg_has_multiple_scans(codec) && !codec->arith_code;

    struct raster raster = {codec->image_width, codec->image_height, 1,
                            codec->num_components == 1 ? 1 : 3, jpeg->orientation};
    double ratio = resize_ratio(&raster, decoding->picture);
    while (raster.reduction < MAX_REDUCTION && ratio >= 2.0 * raster.reduction * LEAST_RESIZE_RATIO)
        raster.reduction *= 2;
    codec->scale_num = 1;
    codec->scale_denom = raster.reduction;
    if (codec->out_color_space == JCS_UNKNOWN)
        return decoding_fail_damaged(decoding, "it is not grey, colour or CMYK");
    TRY(decoding_start(decoding, &raster, codec_bytes(codec)));

    jpeg_start_decompress(codec);
    for (uint32_t y = 0; y < codec->output_height; y++) {
        jpeg_read_scanlines(codec, &decoding->row, 1);
        if (codec->out_color_space == JCS_CMYK)
            inks_to_rgb(decoding->row, codec->output_width, codec->saw_Adobe_marker);
        resizer_add(&decoding->resizer, y, decoding->row);
    }
    return EBB_OK;
}

static ebb_status read_or_escape(struct jpeg *jpeg)
{
    if (setjmp(jpeg->escape))
        return jpeg->status;
    return read_image(jpeg);
}

static ebb_status decode_jpeg(struct decoding *decoding)
{
    struct jpeg *jpeg = calloc(1, sizeof *jpeg);
    if (!jpeg)
        return fail_memory(decoding->error);
    jpeg->decoding = decoding;
    jpeg->codec.err = jpeg_std_error(&jpeg->errors);
    jpeg->errors.error_exit = on_error;
    jpeg->errors.emit_message = on_message;
    jpeg->progress.progress_monitor = on_progress;
    jpeg->source = (struct jpeg_source_mgr){.init_source = do_nothing,
                                            .fill_input_buffer = refill,
                                            .skip_input_data = skip,
                                            .resync_to_restart = jpeg_resync_to_restart,
                                            .term_source = do_nothing};
    ebb_status status = read_or_escape(jpeg);
    jpeg_destroy_decompress(&jpeg->codec);
    free(jpeg);
    return status;
}

const struct image_format jpeg_format = {"\xff\xd8\xff", 3, decode_jpeg};
