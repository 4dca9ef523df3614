/*
 * Walks a large JSON file, and hands jansson one small value at a time. As one tree, a tokenizer's
 * file would take ten times its size.
 */
#ifndef DATA_TEXT_JSON_WALK_H
#define DATA_TEXT_JSON_WALK_H

#include "data/text/reader.h"

#include <jansson.h>

/* Takes the value at the reader, by one of the calls below. `key` is NULL in an array. */
typedef ebb_status json_visitor(void *context, const json_t *key, ebb_error *error);

/* Visits each member of an object, if `bracket` is '{', or of an array, if it is '['. */
ebb_status json_walk(struct text_reader *reader, char bracket, json_visitor *visit, void *context,
                     ebb_error *error);

/* The next byte that is not a space, which stays untaken; 0 at the end of the file. */
ebb_status json_walk_peek(struct text_reader *reader, char *sign, ebb_error *error);

/* A value of up to 64 KiB, for the caller to release. */
ebb_status json_walk_value(struct text_reader *reader, json_t **value, ebb_error *error);

/* Passes over an object or array of any size whose members are such values. */
ebb_status json_walk_past(struct text_reader *reader, ebb_error *error);

/* Passes over any value quickly, and holds none of it. It may be 64 levels deep. */
ebb_status json_walk_skip(struct text_reader *reader, ebb_error *error);

static inline struct text json_text_of(const json_t *string)
{
    return (struct text){json_string_value(string), json_string_length(string)};
}

#endif
