/* An answer's text, made of tokens' bytes. Those may end inside a character, or be no UTF-8. */
#ifndef RUNTIME_GENERATE_ANSWER_TEXT_H
#define RUNTIME_GENERATE_ANSWER_TEXT_H

#include "base/vector.h"

#include <stdint.h>

/* All zeros is an empty one. Once anything has been added, a zero follows the characters. */
struct answer_text {
    VECTOR(char) characters;
    uint8_t begun[4]; /* a character that is not whole yet */
    size_t begun_count;
};

/*
 * What is no character becomes U+FFFD, and so does a zero. `is_last` gives up on a character that
 * is not whole. False if memory ran out.
 */
bool answer_text_add(struct answer_text *text, const char *bytes, size_t length, bool is_last);

#endif
