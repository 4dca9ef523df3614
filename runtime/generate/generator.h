/* What a generator holds. */
#ifndef RUNTIME_GENERATE_GENERATOR_H
#define RUNTIME_GENERATE_GENERATOR_H

#include "data/chat/template.h"
#include "data/text/tokenizer.h"
#include "runtime/generate/answer_text.h"
#include "runtime/generate/sampling.h"
#include "runtime/generate/sequence.h"

#include <ebbtrain/generate.h>

/* For a model that names no limit of its own. */
#define MAX_CONTEXT_TOKENS (1 << 20)

/* What rendering a short chat may take. */
#define TEMPLATE_BYTES (1 << 20)

typedef VECTOR(uint32_t) id_list;

struct ebb_generator {
    const struct model *model;
    const struct model_tensor *table;
    uint64_t context_tokens; /* the longest sequence that the model takes */
    size_t vocabulary;       /* the number of logits */
    struct ebb_options options;
    struct region strings;

    const char *tokenizer_path;
    struct tokenizer *tokenizer; /* NULL if the model has none */
    ebb_error tokenizer_problem; /* why not. Ids need none, so it waits for the first text */
    struct chat_template *chat_template; /* opened by the first chat, and NULL if there is none */
    bool has_sought_template;

    struct sequence_runner runner; /* open if it has a capacity */
    float *logits;
    struct candidate *candidates;
    id_list cached; /* the start of an earlier prompt, as far as the caches still hold it */
    id_list ids;    /* the prompt, and then the answer */
    struct answer_text text;
};

/* ---- prompt.c ---- */

/* Fails, and says why, if there is none. */
ebb_status generator_check_tokenizer(const struct ebb_generator *generator, ebb_error *error);

/* Sets `ids` to the prompt's. `is_chat` tells whether they end in the start of a turn. */
ebb_status generator_read_prompt(struct ebb_generator *generator, const struct ebb_prompt *prompt,
                                 bool *is_chat, ebb_error *error);

#endif
