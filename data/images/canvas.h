/* A photo's pixels, to draw on and to show to people. */
#ifndef DATA_IMAGES_CANVAS_H
#define DATA_IMAGES_CANVAS_H

#include "data/images/image.h"

/* Upright rows of RGB. All zeros is a closed one. */
struct canvas {
    int width, height;
    uint32_t photo_width, photo_height; /* of the file's image, the right way up */
    uint8_t *pixels;
};

struct colour {
    uint8_t red, green, blue;
};

/* In the canvas's pixels. The right and the bottom are just outside. */
struct rectangle {
    int left, top, right, bottom;
};

/* Reads only the header. */
ebb_status image_size(const char *path, uint32_t *width, uint32_t *height, ebb_error *error);

/*
 * Decodes the photo, reduced if a side is longer than `longest_side`. EBB_NO_PLAN, with no message,
 * if that would take more than `room_bytes`. Close it whatever happens.
 */
ebb_status canvas_open(struct canvas *canvas, const char *path, int longest_side,
                       uint64_t room_bytes, ebb_error *error);
void canvas_close(struct canvas *canvas);

/* Bright, and unlike those of the classes next to it. */
struct colour colour_of_class(uint32_t label);

void canvas_draw_frame(struct canvas *canvas, struct rectangle box, struct colour colour);

/* Writes on a patch of that colour above the box, or inside it at the canvas's edge. */
void canvas_draw_caption(struct canvas *canvas, struct rectangle box, struct colour colour,
                         const char *text);

/* Whether the font has all of it. That is ASCII, drawn in capitals. */
bool canvas_can_write(const char *text);

#endif
