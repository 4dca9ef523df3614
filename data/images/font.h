/* Capitals, digits and punctuation of five by seven dots. A board may have no font installed. */
#ifndef DATA_IMAGES_FONT_H
#define DATA_IMAGES_FONT_H

#include <stdbool.h>

#define GLYPH_WIDTH 5
#define GLYPH_HEIGHT 7

/* A small letter is drawn as its capital, and a character that it lacks as a question mark. */
bool font_has(char character);
bool font_has_ink(char character, int x, int y);

#endif
