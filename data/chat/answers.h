/* A chat's text, and where its answers lie in it. */
#ifndef DATA_CHAT_ANSWERS_H
#define DATA_CHAT_ANSWERS_H

#include "data/chat/rows.h"
#include "data/chat/template.h"
#include "data/text/tokenizer.h"

struct chat_format {
    const struct chat_template *chat_template; /* NULL if the model has none */
    const struct special_tokens *specials;
    char closing[64]; /* what ends an answer, such as "<|im_end|>"; may be empty */
};

/* The bytes that the model itself has to write: after the generation prompt, through `closing`. */
struct answer_span {
    size_t first, end;
};

/* All zeros is an empty one. */
struct chat_text {
    char *bytes;
    size_t length;
    VECTOR(struct answer_span) answers; /* in order, and one at least */
};

/* Sets `closing`. */
ebb_status chat_format_learn(struct chat_format *format, ebb_error *error);

/* Refuses a row with no answer. The caller frees the text whatever happens. */
ebb_status chat_text_make(const struct chat_format *format, const struct chat_row *row,
                          struct chat_text *text, ebb_error *error);
void chat_text_free(struct chat_text *text);

#endif
