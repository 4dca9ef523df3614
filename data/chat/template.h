/* A model's chat template, which turns a list of messages into the text that the model reads. */
#ifndef DATA_CHAT_TEMPLATE_H
#define DATA_CHAT_TEMPLATE_H

#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

struct chat_template;
struct json_t;
struct special_tokens;

/*
 * `tokenizer_path` is a tokenizer.json, its folder, or a GGUF file. The template comes from
 * chat_template.jinja, tokenizer_config.json or that file, and is NULL if there is none. It copies
 * what it needs of `specials`.
 */
ebb_status chat_template_open(const char *tokenizer_path, const struct special_tokens *specials,
                              struct chat_template **result, ebb_error *error);
void chat_template_close(struct chat_template *chat_template);

/* The date that the template prints, such as 20250131. It starts as today's. */
void chat_template_set_date(struct chat_template *chat_template, uint32_t date);

/*
 * `messages` is a JSON array of {role, content}. The text is ready for tokenizer_encode(): if the
 * model takes a BOS token, it starts with exactly one. A zero follows it, and the caller frees it.
 */
ebb_status chat_template_render(const struct chat_template *chat_template, struct json_t *messages,
                                bool adds_generation_prompt, char **text, size_t *length,
                                ebb_error *error);

/* The same with more variables, such as "tools", in a JSON object that may be NULL. */
ebb_status chat_template_apply(const struct chat_template *chat_template, struct json_t *messages,
                               struct json_t *variables, bool adds_generation_prompt, char **text,
                               size_t *length, ebb_error *error);

/* The memory that one rendering may take. It starts as 64 MiB. */
void chat_template_set_room(struct chat_template *chat_template, uint64_t bytes);

/* Whether its code has that name, such as "tools". */
bool chat_template_mentions(const struct chat_template *chat_template, const char *name);

/* Follows its text, and its date if it prints that. */
uint64_t chat_template_fingerprint(const struct chat_template *chat_template);

#endif
