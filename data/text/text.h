/* The sources for language models. Each cuts one stream of ids into sequences, end to end. */
#ifndef DATA_TEXT_TEXT_H
#define DATA_TEXT_TEXT_H

#include "data/sources/source.h"

extern const struct source text_source;       /* a file of documents, or a folder of them */
extern const struct source token_file_source; /* an .npy of ids in one dimension */

#endif
