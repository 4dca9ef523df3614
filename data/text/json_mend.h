/* What Python's json module writes and reads, and jansson refuses. */
#ifndef DATA_TEXT_JSON_MEND_H
#define DATA_TEXT_JSON_MEND_H

#include <stddef.h>

/*
 * In place, NaN, Infinity and each number that is too large become an empty array, so
 * that none is taken for another. Half of a surrogate pair, and a zero in a key, become U+FFFD.
 */
void json_mend(char *json, size_t length);

#endif
