/* Drives text through a tokenizer's steps, and keeps the account of its memory. */
#include "data/text/steps.h"

#include <malloc.h>
#include <string.h>

#define MAX_RUN_BYTES (16 * MIB)

/* Steps see no more new text than this at once, however much the caller has. */
#define FEED_BYTES (16 * KIB)

/* The patterns, the readers' windows, and text on its way between steps. */
#define UNCOUNTED_BYTES MIB

static uint64_t held_bytes(const struct tokenizer *tokenizer)
{
    uint64_t bytes = UNCOUNTED_BYTES + table_bytes(&tokenizer->vocabulary) +
                     table_bytes(&tokenizer->merges) + table_bytes(&tokenizer->raw_tokens.tokens) +
                     table_bytes(&tokenizer->normalized_tokens.tokens) +
                     vector_bytes(&tokenizer->scratch);
    for (size_t i = 0; i < tokenizer->step_count; i++)
        bytes += vector_bytes(&tokenizer->steps[i].held);
    return bytes;
}

ebb_status tokenizer_check_room(const struct tokenizer *tokenizer, uint64_t more_bytes,
                                const char *purpose, ebb_error *error)
{
    uint64_t bytes = held_bytes(tokenizer) + tokenizer->lent_bytes + more_bytes;
    if (bytes <= tokenizer->room_bytes)
        return EBB_OK;
    return fail(error, EBB_NO_PLAN, "%s does not fit the budget. Raise --budget by at least %s",
                purpose, format_bytes(round_up(bytes - tokenizer->room_bytes, MIB)).text);
}

ebb_status tokenizer_lend(struct tokenizer *tokenizer, uint64_t bytes, const char *purpose,
                          ebb_error *error)
{
    tokenizer->lent_bytes = bytes;
    return tokenizer_check_room(tokenizer, 0, purpose, error);
}

static ebb_status hold(struct step *step, struct text text, ebb_error *error)
{
    if (!text.length)
        return EBB_OK;
    size_t bytes = step->held.count + text.length;
    if (bytes > MAX_RUN_BYTES)
        return fail(error, EBB_INVALID, "a word, or a run of spaces, is longer than %s",
                    format_bytes(MAX_RUN_BYTES).text);
    if (bytes > step->held.capacity)
        TRY(tokenizer_check_room(step->tokenizer, 2 * bytes, "a very long word", error));
    if (!vector_reserve(&step->held, bytes))
        return fail_memory(error);
    memmove(step->held.items + step->held.count, text.bytes, text.length);
    step->held.count = bytes;
    return EBB_OK;
}

static ebb_status feed(struct step *step, struct text text, bool ends, ebb_error *error)
{
    if (step->held.count) {
        TRY(hold(step, text, error));
        if (!ends && step->held.count < step->retry_bytes)
            return EBB_OK;
        text = (struct text){step->held.items, step->held.count};
        step->held.count = 0;
    }
    size_t used = 0;
    TRY(step->cut(step, text, ends, &used, error));
    step->retry_bytes = 2 * (text.length - used);
    return hold(step, (struct text){text.bytes + used, text.length - used}, error);
}

ebb_status step_pass_on(struct step *step, struct text text, bool ends, ebb_error *error)
{
    return feed(step + 1, text, ends, error);
}

ebb_status tokenizer_begin(struct tokenizer *tokenizer, ebb_error *error)
{
    FOR_EACH (id, &tokenizer->opening)
        TRY(tokenizer_put(tokenizer, *id, error));
    return EBB_OK;
}

ebb_status tokenizer_feed(struct tokenizer *tokenizer, struct text piece, ebb_error *error)
{
    for (size_t start = 0, end; start < piece.length; start = end) {
        end = MIN(start + FEED_BYTES, piece.length);
        if (end < piece.length)
            character_before(piece.bytes, &end);
        TRY(feed(tokenizer->steps, (struct text){piece.bytes + start, end - start}, false, error));
    }
    return EBB_OK;
}

ebb_status tokenizer_end(struct tokenizer *tokenizer, ebb_error *error)
{
    TRY(feed(tokenizer->steps, (struct text){"", 0}, true, error));
    FOR_EACH (id, &tokenizer->closing)
        TRY(tokenizer_put(tokenizer, *id, error));
    return EBB_OK;
}

ebb_status tokenizer_open(const char *path, uint64_t room_bytes, struct id_sink sink,
                          struct tokenizer **result, ebb_error *error)
{
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return fail_memory(error);
    tokenizer->sink = sink;
    tokenizer->room_bytes = room_bytes;
    ebb_status status = tokenizer_load(tokenizer, path, error);
    malloc_trim(0); /* the tables that were outgrown */
    if (status == EBB_OK)
        *result = tokenizer;
    else
        tokenizer_close(tokenizer);
    return status;
}

static void free_added_tokens(struct added_tokens *added)
{
    table_free(&added->tokens);
    vector_free(&added->lengths);
}

void tokenizer_close(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    for (size_t i = 0; i < tokenizer->step_count; i++) {
        vector_free(&tokenizer->steps[i].held);
        pcre2_match_data_free(tokenizer->steps[i].match);
        pcre2_code_free(tokenizer->steps[i].pattern);
    }
    free_added_tokens(&tokenizer->raw_tokens);
    free_added_tokens(&tokenizer->normalized_tokens);
    vector_free(&tokenizer->opening);
    vector_free(&tokenizer->closing);
    vector_free(&tokenizer->scratch);
    table_free(&tokenizer->vocabulary);
    table_free(&tokenizer->merges);
    free(tokenizer);
    malloc_trim(0); /* or the trainer would be charged for it */
}
