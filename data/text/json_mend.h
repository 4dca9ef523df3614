/* What Python's json module writes and reads, and jansson refuses. */
#ifndef DATA_TEXT_JSON_MEND_H
#define DATA_TEXT_JSON_MEND_H

#include <stddef.h>

/*
 * For a reader of strings alone. In place, every number becomes 0, NaN, Infinity and those too
 * large for a double among them. Half of a surrogate pair, and a zero in a key, become U+FFFD.
 */
void json_mend(char *json, size_t length);

#endif
