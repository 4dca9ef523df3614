/* Makes a tokenizer's steps from the small parts of its file. */
#ifndef DATA_TEXT_SETTINGS_H
#define DATA_TEXT_SETTINGS_H

#include "data/text/json_walk.h"
#include "data/text/steps.h"

/* The added tokens that are found after normalizing, each as an id with its flags. */
typedef VECTOR(uint64_t) normalized_list;

/* `file` is the file's object and `model` its model's. The vocabulary has been read. */
ebb_status tokenizer_apply_settings(struct tokenizer *tokenizer, const json_t *file,
                                    const json_t *model, const normalized_list *normalized,
                                    ebb_error *error);

ebb_status token_id_of(const json_t *number, uint32_t *id, ebb_error *error);

#endif
