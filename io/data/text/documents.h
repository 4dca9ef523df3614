/* Feeds the documents of one file to a tokenizer: a text file is one, and JSON Lines has one a
 * line. */
#ifndef IO_DATA_TEXT_DOCUMENTS_H
#define IO_DATA_TEXT_DOCUMENTS_H

#include "io/data/text/tokenizer.h"

#include <ebbtrain/data.h>

#define DOCUMENT_SUFFIXES ".txt .text .md .markdown .rst .org .jsonl .ndjson"
#define RECORD_SUFFIXES ".jsonl .ndjson .json"

/* Of JSON Lines, it takes the options' `text_keys` of the records in the options' part. */
ebb_status documents_tokenize(const char *path, const struct ebb_data_options *options,
                              struct tokenizer *tokenizer, ebb_error *error);

#endif
