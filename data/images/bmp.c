/* BMP, a row at a time: with a palette, with bit fields, and run-length coded. */
#include "data/images/decoder.h"

#include <stdlib.h>
#include <string.h>

#define FILE_HEAD_BYTES 14
#define OLD_HEADER_BYTES 12 /* OS/2's, with sides of 16 bits */
#define HEADER_BYTES 40
#define MAX_BMP_SIDE (1 << 20)

enum compression { PLAIN = 0, RUNS_OF_8 = 1, RUNS_OF_4 = 2, FIELDS = 3, FIELDS_WITH_ALPHA = 6 };

struct bmp {
    struct decoding *decoding;
    uint32_t width, height, bits, compression;
    bool is_top_down;
    uint32_t masks[3];
    uint8_t palette[256][3];
    size_t taken, held; /* of the input */
    uint8_t input[DECODER_INPUT_BYTES];
};

static ebb_status read_palette(struct bmp *bmp, uint64_t offset, size_t colours, size_t entry_bytes)
{
    struct decoding *decoding = bmp->decoding;
    if (offset + colours * entry_bytes > decoding->file.bytes)
        return decoding_fail_damaged(decoding, "it is cut short");
    TRY(file_read(&decoding->file, offset, bmp->input, colours * entry_bytes, decoding->error));
    for (size_t i = 0; i < colours; i++)
        for (size_t channel = 0; channel < 3; channel++)
            bmp->palette[i][channel] = bmp->input[i * entry_bytes + 2 - channel];
    return EBB_OK;
}

static bool is_supported(const struct bmp *bmp)
{
    switch (bmp->compression) {
    case PLAIN:
        return bmp->bits == 24 || (bmp->bits && bmp->bits <= 32 && !(bmp->bits & (bmp->bits - 1)));
    case RUNS_OF_8:
    case RUNS_OF_4:
        return bmp->bits == 8 / bmp->compression;
    case FIELDS:
    case FIELDS_WITH_ALPHA:
        return bmp->bits == 16 || bmp->bits == 32;
    default:
        return false;
    }
}

static ebb_status read_header(struct bmp *bmp)
{
    struct decoding *decoding = bmp->decoding;
    uint8_t head[FILE_HEAD_BYTES + HEADER_BYTES + sizeof bmp->masks] = {0};
    const uint8_t *header = head + FILE_HEAD_BYTES;
    TRY(file_read(&decoding->file, 0, head, MIN(decoding->file.bytes, sizeof head),
                  decoding->error));
    uint32_t header_bytes = little_endian(header, 4);
    bool is_old = header_bytes == OLD_HEADER_BYTES;
    size_t side_bytes = is_old ? 2 : 4;
    int64_t height = (int32_t)little_endian(header + 4 + side_bytes, side_bytes);
    bmp->width = little_endian(header + 4, side_bytes);
    bmp->height = (uint32_t)llabs(height);
    bmp->is_top_down = height < 0;
    bmp->bits = little_endian(header + 6 + 2 * side_bytes, 2);
    bmp->compression = is_old ? PLAIN : little_endian(header + 16, 4);
    decoding->position = little_endian(head + 10, 4);
    if ((!is_old && header_bytes < HEADER_BYTES) || !bmp->width || !bmp->height ||
        MAX(bmp->width, bmp->height) > MAX_BMP_SIDE || decoding->position > decoding->file.bytes)
        return decoding_fail_damaged(decoding, "its header is damaged");
    if (!is_supported(bmp))
        return decoding_fail_damaged(decoding, "it is of a rare kind of BMP");
    for (size_t i = 0; i < 3; i++)
        bmp->masks[i] = bmp->compression != PLAIN ? little_endian(header + HEADER_BYTES + 4 * i, 4)
                        : bmp->bits == 16         ? UINT32_C(0x7c00) >> 5 * i
                                                  : UINT32_C(0xff0000) >> 8 * i;
    if (bmp->bits > 8)
        return EBB_OK;
    size_t stated = is_old ? 0 : little_endian(header + 32, 4), most = (size_t)1 << bmp->bits;
    return read_palette(bmp, FILE_HEAD_BYTES + (uint64_t)header_bytes,
                        stated ? MIN(stated, most) : most, is_old ? 3 : 4);
}

static ebb_status take(struct bmp *bmp, uint8_t *bytes, size_t count)
{
    for (size_t piece; count; bytes += piece, count -= piece, bmp->taken += piece) {
        if (bmp->taken == bmp->held) {
            bmp->taken = 0;
            TRY(decoding_read(bmp->decoding, bmp->input, sizeof bmp->input, &bmp->held));
        }
        piece = MIN(count, bmp->held - bmp->taken);
        if (!piece)
            return decoding_fail_damaged(bmp->decoding, "it is cut short");
        memcpy(bytes, bmp->input + bmp->taken, piece);
    }
    return EBB_OK;
}

/* `y` counts the file's rows. */
static void give_row(const struct bmp *bmp, uint32_t y)
{
    resizer_add(&bmp->decoding->resizer, bmp->is_top_down ? y : bmp->height - 1 - y,
                bmp->decoding->row);
}

static const uint8_t *colour_at(const struct bmp *bmp, const uint8_t *indices, size_t x)
{
    size_t bit = x * bmp->bits;
    return bmp->palette[indices[bit / 8] >> (8 - bmp->bits - bit % 8) & ((1u << bmp->bits) - 1)];
}

static uint8_t field_of(uint32_t pixel, uint32_t mask)
{
    return mask ? (uint8_t)((uint64_t)(pixel & mask) * UINT8_MAX / mask) : 0;
}

/* The stored row lies at the end of the buffer, where the decoded one never catches up with it. */
static ebb_status read_rows(struct bmp *bmp)
{
    uint8_t *row = bmp->decoding->row;
    size_t bytes = ((size_t)bmp->width * bmp->bits + 7) / 8, pixel_bytes = bmp->bits / 8;
    uint8_t *stored = row + MAX_PIXEL_BYTES * (size_t)bmp->width - bytes, padding[3];
    for (uint32_t y = 0; y < bmp->height; y++) {
        if (y)
            TRY(take(bmp, padding, round_up(bytes, 4) - bytes));
        TRY(take(bmp, stored, bytes));
        for (size_t x = 0; x < bmp->width; x++) {
            uint32_t pixel =
                bmp->bits > 8 ? little_endian(stored + x * pixel_bytes, pixel_bytes) : 0;
            for (size_t channel = 0; channel < 3; channel++)
                row[3 * x + channel] = bmp->bits <= 8    ? colour_at(bmp, stored, x)[channel]
                                       : bmp->bits == 24 ? (uint8_t)(pixel >> (16 - 8 * channel))
                                                         : field_of(pixel, bmp->masks[channel]);
        }
        give_row(bmp, y);
    }
    return EBB_OK;
}

/* Gives rows up to `end`. The pixels that the codes pass over have the first colour. */
static void advance(struct bmp *bmp, uint32_t *y, uint32_t end)
{
    for (; *y < MIN(end, bmp->height); ++*y) {
        give_row(bmp, *y);
        for (size_t x = 0; x < bmp->width; x++)
            memcpy(bmp->decoding->row + 3 * x, bmp->palette[0], 3);
    }
}

static ebb_status read_runs(struct bmp *bmp)
{
    enum { END_OF_ROW, END_OF_IMAGE, JUMP };
    uint8_t *row = bmp->decoding->row;
    for (size_t x = 0; x < bmp->width; x++)
        memcpy(row + 3 * x, bmp->palette[0], 3);
    uint64_t x = 0;
    for (uint32_t y = 0; y < bmp->height;) {
        uint8_t code[2] = {0}, indices[256] = {0};
        TRY(take(bmp, code, 2));
        size_t count = code[0] ? code[0] : code[1] > JUMP ? code[1] : 0;
        if (code[0]) {
            memset(indices, code[1], count);
        } else if (count) {
            TRY(take(bmp, indices, round_up((count * bmp->bits + 7) / 8, 2)));
        } else if (code[1] == JUMP) {
            TRY(take(bmp, code, 2));
            x += code[0];
            advance(bmp, &y, y + code[1]);
        } else {
            x = 0;
            advance(bmp, &y, code[1] == END_OF_ROW ? y + 1 : bmp->height);
        }
        for (size_t i = 0; i < count && x < bmp->width; i++, x++)
            memcpy(row + 3 * x, colour_at(bmp, indices, i), 3);
    }
    return EBB_OK;
}

static ebb_status read_image(struct bmp *bmp)
{
    TRY(read_header(bmp));
    TRY(decoding_start(bmp->decoding, &(struct raster){bmp->width, bmp->height, 1, 3},
                       sizeof *bmp));
    return bmp->compression == RUNS_OF_8 || bmp->compression == RUNS_OF_4 ? read_runs(bmp)
                                                                          : read_rows(bmp);
}

static ebb_status decode_bmp(struct decoding *decoding)
{
    struct bmp *bmp = calloc(1, sizeof *bmp);
    if (!bmp)
        return fail_memory(decoding->error);
    bmp->decoding = decoding;
    ebb_status status = read_image(bmp);
    free(bmp);
    return status;
}

/* The zeros are the high bytes of its header's size. */
const struct image_format bmp_format = {"BM?????????????\0\0\0", 18, decode_bmp};
