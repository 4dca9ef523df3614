/* A file of prompts: chats in any of their formats, or a text with a prompt on each line. */
#ifndef RUNTIME_FIT_SETUP_PROMPTS_H
#define RUNTIME_FIT_SETUP_PROMPTS_H

#include "base/status.h"

#include <ebbtrain/generate.h>

/* It lasts for the call that takes it. */
struct prompt_row {
    const struct ebb_message *messages; /* up to the last answer */
    size_t message_count;
    const char *variables; /* JSON for the template, or NULL */
    const char *expected;  /* that answer; NULL if there is none, or it calls a tool */
    uint64_t line;
};

typedef ebb_status prompt_taker(void *context, const struct prompt_row *row, ebb_error *error);

/* A failure names its line. */
ebb_status prompts_read(const char *path, prompt_taker *take, void *context, ebb_error *error);

/* Whether the two are the same text, but for a <think> block and white space at their ends. */
bool answer_is_exact(const char *answer, const char *expected);

#endif
