/*
 * The part of Jinja that chat templates use, with the settings and the few functions that
 * transformers adds. Whatever it lacks is refused by name. A template cannot reach a file, and its
 * time, depth and memory have limits.
 */
#ifndef DATA_JINJA_JINJA_H
#define DATA_JINJA_JINJA_H

#include "base/sizes.h"
#include "data/text/reader.h"

#include <jansson.h>

#define JINJA_MAX_SOURCE_BYTES (256 * KIB)
#define JINJA_MAX_STEPS 50000000

struct jinja;

ebb_status jinja_parse(struct text source, struct jinja **result, ebb_error *error);
void jinja_free(struct jinja *jinja);

/* Whether the template has that name, or that string, anywhere in its code. */
bool jinja_mentions(const struct jinja *jinja, const char *name);

struct jinja_request {
    json_t *variables;   /* an object */
    uint32_t date;       /* for strftime_now(), such as 20250131. The time is midnight */
    uint64_t room_bytes; /* for the text and all values; past it, the status is EBB_NO_PLAN */
    uint64_t most_steps; /* 0 is JINJA_MAX_STEPS */
};

/* A zero follows the text, which the caller frees. */
ebb_status jinja_render(const struct jinja *jinja, const struct jinja_request *request, char **text,
                        size_t *length, ebb_error *error);

#endif
