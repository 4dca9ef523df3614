/* Drives text through a tokenizer's steps, and keeps the account of its memory. */
#include "data/text/vocabulary.h"

#include <malloc.h>
#include <string.h>

#define MAX_RUN_BYTES (16 * MIB)

/* Steps see no more new text than this at once, however much the caller has. */
#define FEED_BYTES (16 * KIB)

/* The patterns, the readers' windows, and text on its way between steps. */
#define UNCOUNTED_BYTES MIB

uint64_t tokenizer_bytes(const struct tokenizer *tokenizer)
{
    uint64_t bytes =
        UNCOUNTED_BYTES + vocabulary_bytes(tokenizer) + table_bytes(&tokenizer->raw_tokens.tokens) +
        table_bytes(&tokenizer->normalized_tokens.tokens) + vector_bytes(&tokenizer->scratch);
    for (const struct step *step = tokenizer->steps;
         step < tokenizer->steps + tokenizer->step_count; step++)
        bytes += vector_bytes(&step->held) + vector_bytes(&step->alignment.edits);
    return bytes;
}

ebb_status tokenizer_check_room(const struct tokenizer *tokenizer, uint64_t more_bytes,
                                const char *purpose, ebb_error *error)
{
    uint64_t bytes = tokenizer_bytes(tokenizer) + tokenizer->lent_bytes + more_bytes;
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

ebb_status step_feed(struct step *step, struct text text, bool ends, ebb_error *error)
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

ebb_status step_count_edit(struct step *step, size_t bytes, size_t new_bytes, ebb_error *error)
{
    struct alignment *alignment = &step->alignment;
    struct edit edit = {alignment->taken, alignment->taken + bytes, alignment->passed,
                        alignment->passed + new_bytes};
    alignment->taken = edit.to;
    alignment->passed = edit.new_to;
    if (bytes == new_bytes || !step->tokenizer->spans.put)
        return EBB_OK;
    if (alignment->edits.count == alignment->edits.capacity && alignment->next) {
        alignment->edits.count -= alignment->next;
        memmove(alignment->edits.items, alignment->edits.items + alignment->next,
                alignment->edits.count * sizeof edit);
        alignment->next = 0;
    }
    if (alignment->edits.count == alignment->edits.capacity)
        TRY(tokenizer_check_room(step->tokenizer, 2 * vector_bytes(&alignment->edits),
                                 "a very long word", error));
    return vector_push(&alignment->edits, edit) ? EBB_OK : fail_memory(error);
}

ebb_status step_pass_on(struct step *step, struct text text, bool ends, ebb_error *error)
{
    TRY(step_count_edit(step, text.length, text.length, error));
    return step_feed(step + 1, text, ends, error);
}

/*
 * Where a place in a step's output was in its input. Places are asked for in rising order. One
 * inside an edit moves outwards, so that a span covers all that its token was made from.
 */
static size_t place_before(struct alignment *alignment, size_t place, bool is_end)
{
    for (; alignment->next < alignment->edits.count; alignment->next++) {
        const struct edit *edit = &alignment->edits.items[alignment->next];
        if (place < edit->new_from + is_end)
            break;
        if (place < edit->new_to + is_end)
            return is_end ? edit->to : edit->from;
        alignment->last = *edit;
    }
    return alignment->last.to + (place - alignment->last.new_to);
}

ebb_status step_put(struct step *step, uint32_t id, size_t bytes, ebb_error *error)
{
    struct tokenizer *tokenizer = step->tokenizer;
    tokenizer->has_started = true;
    if (!tokenizer->spans.put)
        return tokenizer->sink.put(tokenizer->sink.context, id, error);
    size_t first = step->alignment.taken, end = first + bytes;
    bool is_last = step + 1 == tokenizer->steps + tokenizer->step_count;
    TRY(step_count_edit(step, bytes, is_last ? bytes : 0, error));
    while (step > tokenizer->steps) {
        step--;
        first = place_before(&step->alignment, first, false);
        end = place_before(&step->alignment, end, true);
    }
    return tokenizer->spans.put(tokenizer->spans.context, id, first, end, error);
}

/* Forgets the text before, which may have failed halfway. */
static void start_text(struct tokenizer *tokenizer)
{
    tokenizer->has_started = false;
    for (struct step *step = tokenizer->steps; step < tokenizer->steps + tokenizer->step_count;
         step++) {
        step->held.count = step->alignment.edits.count = 0;
        step->is_in_run = false;
        step->alignment = (struct alignment){.edits = step->alignment.edits};
    }
}

ebb_status tokenizer_begin(struct tokenizer *tokenizer, ebb_error *error)
{
    start_text(tokenizer);
    FOR_EACH (id, &tokenizer->opening)
        TRY(tokenizer->sink.put(tokenizer->sink.context, *id, error));
    return EBB_OK;
}

ebb_status tokenizer_feed(struct tokenizer *tokenizer, struct text piece, ebb_error *error)
{
    for (size_t start = 0, end; start < piece.length; start = end) {
        end = MIN(start + FEED_BYTES, piece.length);
        if (end < piece.length)
            character_before(piece.bytes, &end);
        TRY(step_feed(tokenizer->steps, (struct text){piece.bytes + start, end - start}, false,
                      error));
    }
    return EBB_OK;
}

ebb_status tokenizer_end(struct tokenizer *tokenizer, ebb_error *error)
{
    struct id_sink sink = tokenizer->sink;
    TRY(step_feed(tokenizer->steps, TEXT(""), true, error));
    FOR_EACH (id, &tokenizer->closing)
        TRY(sink.put(sink.context, *id, error));
    bool is_closed = tokenizer->closing.count || tokenizer->end_of_text == NO_ID;
    return is_closed ? EBB_OK : sink.put(sink.context, tokenizer->end_of_text, error);
}

ebb_status tokenizer_encode(struct tokenizer *tokenizer, struct text text, struct span_sink sink,
                            ebb_error *error)
{
    if (!text_is_utf8(text))
        return fail(error, EBB_INVALID, "the text is not UTF-8");
    start_text(tokenizer);
    tokenizer->spans = sink;
    ebb_status status = tokenizer_feed(tokenizer, text, error);
    if (status == EBB_OK)
        status = step_feed(tokenizer->steps, TEXT(""), true, error);
    tokenizer->spans = (struct span_sink){0};
    return status;
}

void tokenizer_set_sink(struct tokenizer *tokenizer, struct id_sink sink)
{
    tokenizer->sink = sink;
}

const struct special_tokens *tokenizer_specials(const struct tokenizer *tokenizer)
{
    return &tokenizer->specials;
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
        vector_free(&tokenizer->steps[i].alignment.edits);
        pcre2_match_data_free(tokenizer->steps[i].match);
        pcre2_code_free(tokenizer->steps[i].pattern);
    }
    free_added_tokens(&tokenizer->raw_tokens);
    free_added_tokens(&tokenizer->normalized_tokens);
    vector_free(&tokenizer->opening);
    vector_free(&tokenizer->closing);
    vector_free(&tokenizer->scratch);
    vocabulary_free(tokenizer);
    free(tokenizer);
    malloc_trim(0); /* or the trainer would be charged for it */
}
