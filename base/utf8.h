/* Cutting UTF-8 text between its characters. */
#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include <stddef.h>

/* How many of the first `length` bytes make whole characters. It reads `text[length]` too. */
static inline size_t utf8_whole_length(const char *text, size_t length)
{
    while (length > 0 && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

#endif
