/*
 * Where the files of a model's tokenizer lie: in a folder, beside one of them, or inside an ONNX
 * file. There each is a metadata entry, which is too large to be held and is only located.
 */
#ifndef MODEL_FORMATS_TOKENIZER_FILES_H
#define MODEL_FORMATS_TOKENIZER_FILES_H

#include "model/model.h"

#include <limits.h>

#define TOKENIZER_JSON "tokenizer.json"
#define TOKENIZER_WORD_LIST "vocab.txt"
#define TOKENIZER_CONFIG "tokenizer_config.json"

/* The key of such an entry is this, and then the file's name. */
#define CARRIED_FILE_PREFIX "ebbtrain.file."

struct file_part {
    char path[PATH_MAX];
    uint64_t offset, bytes;
};

/*
 * Finds the file `name` of the tokenizer at `source`. A source that is a plain file stands for
 * TOKENIZER_WORD_LIST if it is a .txt, and else for TOKENIZER_JSON. A GGUF file has no such files.
 */
bool tokenizer_files_find(const char *source, const char *name, struct file_part *part);

/* The source of the tokenizer that is saved with the model, which classifies text; or NULL. */
const char *tokenizer_to_carry(const struct model *model);

/* Sets the model's `tokenizer`, unless `path` is NULL. */
ebb_status model_set_tokenizer(struct model *model, const char *path, ebb_error *error);

#endif
