#include "data/images/canvas.h"

#include "base/sizes.h"
#include "data/images/font.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A dot of a line or a letter grows by a pixel for each so many of the canvas's longer side. */
#define SIDE_PER_DOT 640

/* ---- Opening ---- */

/* Without room, decoding stops at the header, and tells what it would have taken. */
static ebb_status read_facts(const char *path, const struct picture *picture,
                             struct image_facts *facts, ebb_error *error)
{
    ebb_status status = image_decode(path, picture, 0, NULL, facts, error);
    return status == EBB_NO_PLAN ? EBB_OK : status;
}

ebb_status image_size(const char *path, uint32_t *width, uint32_t *height, ebb_error *error)
{
    struct image_facts facts;
    TRY(read_facts(path, &(struct picture){1, 1, 3, FIT_STRETCH}, &facts, error));
    *width = facts.width;
    *height = facts.height;
    return EBB_OK;
}

ebb_status canvas_open(struct canvas *canvas, const char *path, int longest_side,
                       uint64_t room_bytes, ebb_error *error)
{
    *canvas = (struct canvas){0};
    TRY(image_size(path, &canvas->photo_width, &canvas->photo_height, error));
    double scale = fmin(longest_side / (double)MAX(canvas->photo_width, canvas->photo_height), 1);
    canvas->width = (int)fmax(round(canvas->photo_width * scale), 1);
    canvas->height = (int)fmax(round(canvas->photo_height * scale), 1);
    const struct picture picture = {canvas->width, canvas->height, 3, FIT_STRETCH};
    size_t bytes = 2 * picture_bytes(&picture);
    if (bytes >= room_bytes)
        return EBB_NO_PLAN;
    canvas->pixels = malloc(bytes);
    if (!canvas->pixels)
        return fail_memory(error);
    return image_decode(path, &picture, room_bytes - bytes, canvas->pixels,
                        &(struct image_facts){0}, error);
}

void canvas_close(struct canvas *canvas)
{
    free(canvas->pixels);
    *canvas = (struct canvas){0};
    malloc_trim(0); /* or the next one would come on top of it */
}

/* ---- Drawing ---- */

/* `turn` is the distance from the channel's own hue, in whole turns. */
static uint8_t channel_at(double turn)
{
    double sixths = 6 * fabs(turn - round(turn));
    return (uint8_t)lround(70 + 185 * fmin(fmax(2 - sixths, 0), 1));
}

/* Steps of the golden angle never come back to a hue. */
struct colour colour_of_class(uint32_t label)
{
    double hue = 0.33 + 0.381966 * label;
    return (struct colour){channel_at(hue), channel_at(hue - 1.0 / 3), channel_at(hue - 2.0 / 3)};
}

static void fill(struct canvas *canvas, struct rectangle area, struct colour colour)
{
    for (int y = MAX(area.top, 0); y < MIN(area.bottom, canvas->height); y++)
        for (int x = MAX(area.left, 0); x < MIN(area.right, canvas->width); x++)
            memcpy(canvas->pixels + 3 * ((size_t)y * (size_t)canvas->width + (size_t)x), &colour,
                   3);
}

static int dot_pixels(const struct canvas *canvas)
{
    return 1 + MAX(canvas->width, canvas->height) / SIDE_PER_DOT;
}

void canvas_draw_frame(struct canvas *canvas, struct rectangle box, struct colour colour)
{
    int line = dot_pixels(canvas) + 1;
    fill(canvas, (struct rectangle){box.left, box.top, box.right, box.top + line}, colour);
    fill(canvas, (struct rectangle){box.left, box.bottom - line, box.right, box.bottom}, colour);
    fill(canvas, (struct rectangle){box.left, box.top, box.left + line, box.bottom}, colour);
    fill(canvas, (struct rectangle){box.right - line, box.top, box.right, box.bottom}, colour);
}

static void draw_glyph(struct canvas *canvas, int left, int top, int dot, char character,
                       struct colour ink)
{
    for (int y = 0; y < GLYPH_HEIGHT; y++)
        for (int x = 0; x < GLYPH_WIDTH; x++)
            if (font_has_ink(character, x, y))
                fill(canvas,
                     (struct rectangle){left + x * dot, top + y * dot, left + (x + 1) * dot,
                                        top + (y + 1) * dot},
                     ink);
}

void canvas_draw_caption(struct canvas *canvas, struct rectangle box, struct colour colour,
                         const char *text)
{
    int dot = dot_pixels(canvas), length = (int)strlen(text), pitch = (GLYPH_WIDTH + 1) * dot;
    int width = length * pitch + dot, height = (GLYPH_HEIGHT + 2) * dot;
    int left = MAX(MIN(box.left, canvas->width - width), 0);
    int top = box.top >= height ? box.top - height : box.top;
    fill(canvas, (struct rectangle){left, top, left + width, top + height}, colour);
    uint8_t ink = 3 * colour.red + 6 * colour.green + colour.blue > 1300 ? 0 : UINT8_MAX;
    for (int i = 0; i < length; i++)
        draw_glyph(canvas, left + dot + i * pitch, top + dot, dot, text[i],
                   (struct colour){ink, ink, ink});
}

bool canvas_can_write(const char *text)
{
    while (font_has(*text))
        text++;
    return !*text;
}
