/* The words of sentences without labels are kept, so that a prediction can say which it is about.
 */
#ifndef DATA_SENTENCES_TEXTS_H
#define DATA_SENTENCES_TEXTS_H

#include "data/sources/cache.h"
#include "data/text/tokenizer.h"

#define MAX_KEPT_TEXT_BYTES 4096

struct kept_text {
    char bytes[MAX_KEPT_TEXT_BYTES + 1];
};

/* The text, cut between two characters and ended by "..." if it has over `most_bytes`. */
struct kept_text text_shortened(struct text text, size_t most_bytes);

/* Adds the next sentence to that section of the cache. */
ebb_status texts_append(struct cache_writer *writer, int section, struct text text,
                        ebb_error *error);

/* Reads the sentence at `*offset` of that section, which starts at 0, and moves on to the next. */
ebb_status texts_read(const struct array *texts, uint64_t *offset, struct kept_text *text,
                      ebb_error *error);

#endif
