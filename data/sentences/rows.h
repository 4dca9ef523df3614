/* The sentences of one file, with their labels: from CSV, from JSON, or one a line. */
#ifndef DATA_SENTENCES_ROWS_H
#define DATA_SENTENCES_ROWS_H

#include "data/text/tokenizer.h"

#define MAX_TEXT_KEYS 8

struct sentence_row {
    struct text texts[MAX_TEXT_KEYS]; /* one for each key */
    const char *label;                /* empty if the row has none */
    unsigned long long line;
};

struct sentence_reader {
    const char *keys[MAX_TEXT_KEYS];
    size_t key_count;
    const char *label;           /* NULL if none is read */
    struct tokenizer *tokenizer; /* whose room a long line borrows */

    /* A failure of `take` gets the file and the line put in front. */
    ebb_status (*take)(void *context, const struct sentence_row *row, ebb_error *error);
    void (*skip)(void *context, uint64_t rows, unsigned long long first_line);
    void *context;
};

ebb_status sentences_read_csv(const char *path, const struct sentence_reader *reader,
                              ebb_error *error);
ebb_status sentences_read_json(const char *path, const struct sentence_reader *reader,
                               ebb_error *error);
ebb_status sentences_read_lines(const char *path, const struct sentence_reader *reader,
                                ebb_error *error);

#endif
