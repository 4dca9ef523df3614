/*
 * Generating text with a language model, inside a RAM budget. The model is a Llama, Qwen, Gemma 3
 * or GPT-2 from a Hugging Face folder or a GGUF file, with or without an adapter. Weights that do
 * not fit are read again from its file for each token, and nothing is written.
 */
#ifndef EBBTRAIN_GENERATE_H
#define EBBTRAIN_GENERATE_H

#include <ebbtrain/ebbtrain.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EBB_DEFAULT_MAX_TOKENS 256

/* A model with its tokenizer and chat template, and the keys and values of the latest prompt. */
typedef struct ebb_generator ebb_generator;

/*
 * The model must outlive the generator, and stay as it is. Of `options`, which may be NULL, it
 * takes the limits, `tile_bytes`, `no_paging`, `io_backend`, `seed` and `notify`. A `tokenizer` of
 * NULL is the model's own. If there is none, prompts must be ids, and answers have no text.
 */
EBB_API ebb_status ebb_generator_create(const ebb_model *model, const struct ebb_options *options,
                                        const char *tokenizer, ebb_generator **generator,
                                        ebb_error *error);
EBB_API void ebb_generator_destroy(ebb_generator *generator);

struct ebb_message {
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
};

/* What is left as zero has its default. */
struct ebb_prompt {
    size_t size;

    /* One of these three. A model without a chat template continues `text` as it is. */
    const char *text; /* a user's turn, in UTF-8 */
    const struct ebb_message *messages;
    size_t message_count;
    const uint32_t *ids;
    size_t id_count;

    bool raw;              /* `text` is continued as it is, without the chat template */
    const char *system;    /* a system turn, for a chat that has none */
    const char *variables; /* a JSON object of more names for the template, such as `tools` */

    uint64_t max_tokens; /* of the answer; the cache takes room for all of them */
    double temperature;  /* 0 always takes the likeliest token */
    uint64_t top_k;      /* samples among this many of the likeliest; 0 is all */
    double top_p;        /* and of those, among the fewest that have this share; 0 is all */
    uint64_t seed;

    /*
     * Hears the answer as it grows, in whole characters of UTF-8 and with a zero after them. It is
     * called after every step, with a length of 0 if that added none. Returning false stops.
     */
    bool (*listen)(void *context, const char *text, size_t length);
    void *context;
};

enum ebb_answer_end {
    EBB_ANSWER_COMPLETE, /* the model ended its turn */
    EBB_ANSWER_MAX_TOKENS,
    EBB_ANSWER_CONTEXT_FULL, /* the model takes no longer a sequence */
    EBB_ANSWER_STOPPED,      /* by `listen` */
};

/* What it points to lasts until the generator's next call. */
struct ebb_answer {
    size_t size;
    const char *text;    /* valid UTF-8, which may hold control characters */
    const uint32_t *ids; /* without the token that ends the turn */
    size_t id_count;
    enum ebb_answer_end end;
    uint64_t prompt_tokens;
    double loading_seconds; /* planning, and reading the weights that stay in RAM */
    double prompt_seconds;
    double token_seconds; /* the mean of the steps after the prompt; 0 if there was none */
    uint64_t read_bytes;  /* of weights that did not stay in RAM */
};

/*
 * Answers a prompt. The first call plans and loads the weights, and so does one that needs a larger
 * cache than any before. Returns EBB_NO_PLAN, naming a budget that works, if the budget is too
 * small. An answer does not depend on the prompts before it. `answer` may be NULL.
 */
EBB_API ebb_status ebb_generate(ebb_generator *generator, const struct ebb_prompt *prompt,
                                struct ebb_answer *answer, ebb_error *error);

#ifdef __cplusplus
}
#endif
#endif
