/* The readers of each kind of file that a tokenizer comes in. */
#ifndef DATA_TEXT_LOAD_H
#define DATA_TEXT_LOAD_H

#include "data/text/steps.h"
#include "model/formats/tokenizer_files.h"

#include <jansson.h>

#define TOKENIZER_MAX_FILE_BYTES (256 * MIB)

/* These fill the tables and make the steps. The first also sets the special tokens. */
ebb_status tokenizer_load_gguf(struct tokenizer *tokenizer, const char *path, ebb_error *error);
ebb_status tokenizer_load_json(struct tokenizer *tokenizer, const struct file_part *file,
                               ebb_error *error);

/* Does nothing for NO_ID, for one that is there, or past MAX_STOP_IDS. */
void tokenizer_add_stop(struct tokenizer *tokenizer, uint32_t id);

#endif
