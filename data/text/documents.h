/* Feeds the documents of one file to a tokenizer: a text file is one, and JSON Lines has one a
 * line. */
#ifndef DATA_TEXT_DOCUMENTS_H
#define DATA_TEXT_DOCUMENTS_H

#include "data/text/tokenizer.h"

#include <jansson.h>

#define DOCUMENT_SUFFIXES ".txt .text .md .markdown .rst .org .jsonl .ndjson"
#define RECORD_SUFFIXES ".jsonl .ndjson .json"

/* Which of the records of JSON Lines are read. */
struct record_choice {
    const char *keys; /* the members that hold the text, with commas; NULL is "text" */
    double from, to;  /* of their places, which follow from their text; see split.h */
    double highest;   /* rises to the place of each record, chosen or not */
};

/* A failure gets the file and the line put in front. Numbers are as json_mend() leaves them. */
typedef ebb_status record_visitor(void *context, json_t *record, unsigned long long line,
                                  ebb_error *error);

/* Visits the value on each line of JSON Lines, in room that it borrows from the tokenizer. */
ebb_status documents_visit_records(struct text_reader *reader, struct tokenizer *tokenizer,
                                   record_visitor *visit, void *context, ebb_error *error);

ebb_status documents_tokenize(const char *path, struct record_choice *choice,
                              struct tokenizer *tokenizer, ebb_error *error);

#endif
