/* Feeds the documents of one file to a tokenizer: a text file is one, and JSON Lines has one a
 * line. */
#ifndef IO_DATA_TEXT_DOCUMENTS_H
#define IO_DATA_TEXT_DOCUMENTS_H

#include "io/data/text/tokenizer.h"

#define DOCUMENT_SUFFIXES ".txt .text .md .markdown .rst .org .jsonl .ndjson"

/* `keys` names the members of a line that hold its text, with commas; NULL is "text". */
ebb_status documents_tokenize(const char *path, const char *keys, struct tokenizer *tokenizer,
                              ebb_error *error);

#endif
