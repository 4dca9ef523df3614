/*
 * Most templates do not mark their answers, and may trim, move or rewrite them. So an answer is
 * never searched for. The chat is rendered again with a probe in the answer's place, and the answer
 * ends where the two texts agree again. It starts after the prompt that an application would send
 * for it. Where the template rewrites earlier turns, as Qwen3's does, that prompt may be no prefix
 * of the whole text, and the answer then starts where the probe does.
 */
#include "data/chat/answers.h"

#include "base/sizes.h"
#include "base/table.h"
#include "data/text/json_walk.h"

#include <stdio.h>

#define PROBE "qzprobe%zuzq"
#define SPACES " \t\n"

/* All zeros is a rendering that the template refused. */
struct rendered {
    char *bytes;
    size_t length;
};

static size_t shared_start(struct text a, struct text b)
{
    size_t length = 0;
    while (length < MIN(a.length, b.length) && a.bytes[length] == b.bytes[length])
        length++;
    return length;
}

static size_t shared_end(struct text a, struct text b)
{
    size_t length = 0;
    while (length < MIN(a.length, b.length) &&
           a.bytes[a.length - 1 - length] == b.bytes[b.length - 1 - length])
        length++;
    return length;
}

/* Takes over the messages, which are NULL if there was no memory for them. */
static ebb_status try_rendering(const struct chat_format *format, json_t *messages,
                                json_t *variables, bool adds_prompt, struct rendered *result,
                                ebb_error *error)
{
    *result = (struct rendered){0};
    if (!messages)
        return fail_memory(error);
    ebb_error cause;
    ebb_status status = chat_template_apply(format->chat_template, messages, variables, adds_prompt,
                                            &result->bytes, &result->length, &cause);
    json_decref(messages);
    return status == EBB_OK || status == EBB_INVALID ? EBB_OK
                                                     : fail(error, status, "%s", cause.message);
}

/* The first `count` messages, with the one at `index` replaced by the probe if that is not NULL. */
static json_t *messages_with(json_t *messages, size_t count, size_t index, const char *probe)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count && list; i++) {
        json_t *message = i == index && probe
                              ? json_pack("{ssss}", "role", "assistant", "content", probe)
                              : json_incref(json_array_get(messages, i));
        if (json_array_append_new(list, message)) {
            json_decref(list);
            list = NULL;
        }
    }
    return list;
}

/* What lies before and after the probe. False if the text lacks it. */
static bool cut_at_probe(struct rendered text, const char *probe, struct text *head,
                         struct text *tail)
{
    const char *at = text.bytes ? memmem(text.bytes, text.length, probe, strlen(probe)) : NULL;
    if (!at)
        return false;
    *head = (struct text){text.bytes, (size_t)(at - text.bytes)};
    *tail = (struct text){at + strlen(probe), text.length - head->length - strlen(probe)};
    return true;
}

/* It is the first word or token that follows an answer, both at a chat's end and in its middle. */
ebb_status chat_format_learn(struct chat_format *format, ebb_error *error)
{
    static const char probe[] = "qzprobezq";
    *format->closing = '\0';
    json_t *chat = json_pack("[{ssss} {} {ssss} {ssss}]", "role", "user", "content", "a", "role",
                             "user", "content", "b", "role", "assistant", "content", "c");
    struct rendered texts[2] = {{0}};
    ebb_status status = chat ? EBB_OK : fail_memory(error);
    for (size_t i = 0; i < 2 && status == EBB_OK && format->chat_template; i++)
        status = try_rendering(format, messages_with(chat, 2 + 2 * i, 1, probe), NULL, false,
                               &texts[i], error);
    struct text head, last, middle;
    if (cut_at_probe(texts[0], probe, &head, &last)) {
        size_t shared = cut_at_probe(texts[1], probe, &head, &middle) ? shared_start(last, middle)
                                                                      : last.length;
        size_t start = strspn(last.bytes, SPACES);
        size_t end = start + strcspn(last.bytes + start, SPACES ">");
        end = MIN(end + (last.bytes[end] == '>'), shared);
        if (end > start)
            snprintf(format->closing, sizeof format->closing, "%.*s", (int)end, last.bytes);
    }
    json_decref(chat);
    free(texts[0].bytes);
    free(texts[1].bytes);
    return status;
}

static ebb_status append(struct chat_text *text, struct text more, ebb_error *error)
{
    char *bytes = realloc(text->bytes, text->length + more.length + 1);
    if (!bytes)
        return fail_memory(error);
    *(char *)mempcpy(bytes + text->length, more.bytes, more.length) = '\0';
    text->bytes = bytes;
    text->length += more.length;
    return EBB_OK;
}

static struct text text_of(const char *string)
{
    return (struct text){string, strlen(string)};
}

/* Where the turn ends, if its words end at `at`. Without a closing, the next token ends it. */
static size_t turn_end(const struct chat_format *format, const struct chat_text *text, size_t at)
{
    size_t length = strlen(format->closing);
    if (length && !strncmp(text->bytes + at, format->closing, length))
        return at + length;
    return MIN(at + strspn(text->bytes + at, SPACES) + 1, text->length);
}

/* Either rendering may be absent. */
static ebb_status place_answer(const struct chat_format *format, const struct chat_text *text,
                               struct rendered prompt, struct rendered probed, const char *probe,
                               struct answer_span *span, ebb_error *error)
{
    struct text whole = {text->bytes, text->length}, head = {0}, tail = {0};
    bool has_probe = cut_at_probe(probed, probe, &head, &tail);
    bool has_prompt = prompt.bytes && prompt.length <= whole.length &&
                      !memcmp(prompt.bytes, whole.bytes, prompt.length);
    if (probed.bytes && !has_probe)
        return fail(error, EBB_INVALID, "the chat template leaves this answer out");
    span->first = has_prompt ? prompt.length : shared_start(whole, head);
    size_t agreed = shared_end(whole, tail);
    size_t end = whole.length - agreed;
    if (has_probe && agreed == tail.length && end >= span->first) {
        span->end = turn_end(format, text, end);
        return EBB_OK;
    }
    /* What follows depends on the answer, as it may on a tool call. */
    size_t length = strlen(format->closing);
    const char *closing =
        memmem(whole.bytes + span->first, whole.length - span->first, format->closing, length);
    span->end = closing && length ? (size_t)(closing - whole.bytes) + length : SIZE_MAX;
    span->end = has_probe ? MIN(span->end, turn_end(format, text, end)) : span->end;
    if ((!has_prompt && !has_probe) || span->end <= span->first || span->end == SIZE_MAX)
        return fail(error, EBB_INVALID, "cannot tell where the chat template puts this answer");
    return EBB_OK;
}

/* Many templates pass over tool calls without a word. */
static ebb_status check_calls(const json_t *message, struct text answer, ebb_error *error)
{
    const json_t *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = json_object_get(json_array_get(calls, i), "function");
        struct text name = json_text_of(json_object_get(function, "name"));
        if (!memmem(answer.bytes, answer.length, name.bytes, name.length))
            return fail(error, EBB_INVALID,
                        "it calls the tool '%.40s', and the chat template leaves that out. Write "
                        "the call as the answer's text",
                        name.bytes);
    }
    return EBB_OK;
}

static ebb_status find_answer(const struct chat_format *format, const struct chat_row *row,
                              size_t index, const char *probe, struct chat_text *text,
                              ebb_error *error)
{
    json_t *messages = row->messages;
    struct rendered prompt, probed = {0};
    struct answer_span span = {0};
    ebb_status status = try_rendering(format, messages_with(messages, index, 0, NULL),
                                      row->variables, true, &prompt, error);
    if (status == EBB_OK)
        status =
            try_rendering(format, messages_with(messages, json_array_size(messages), index, probe),
                          row->variables, false, &probed, error);
    if (status == EBB_OK)
        status = place_answer(format, text, prompt, probed, probe, &span, error);
    /* A model learns to stop only from a token that follows its answer. */
    struct text head, tail;
    if (status == EBB_OK && cut_at_probe(probed, probe, &head, &tail) &&
        strspn(tail.bytes, SPACES) == tail.length) {
        status = append(text, text_of(format->specials->eos), error);
        span.end = text->length;
    }
    free(prompt.bytes);
    free(probed.bytes);
    TRY(status);
    if (text->answers.count && span.first < text->answers.items[text->answers.count - 1].end)
        return fail(error, EBB_INVALID,
                    "the chat template joins this answer to the one before, so what lies between "
                    "them would be trained too");
    struct text answer = {text->bytes + span.first, span.end - span.first};
    TRY(check_calls(json_array_get(messages, index), answer, error));
    return vector_push(&text->answers, span) ? EBB_OK : fail_memory(error);
}

static struct text content_of(const struct chat_row *row, size_t index)
{
    return json_text_of(json_object_get(json_array_get(row->messages, index), "content"));
}

static ebb_status check_messages(const struct chat_row *row, ebb_error *error)
{
    size_t answers = 0;
    for (size_t i = 0; i < json_array_size(row->messages); i++) {
        const json_t *message = json_array_get(row->messages, i);
        bool has_calls = json_object_get(message, "tool_calls");
        if (!chat_message_is_answer(message))
            continue;
        if (!has_calls && !text_trimmed_left(content_of(row, i)).length)
            return fail(error, EBB_INVALID, "it has no answer in message %zu, which is empty",
                        i + 1);
        answers++;
    }
    return answers ? EBB_OK : fail(error, EBB_INVALID, "it has no answer to learn from");
}

static ebb_status join_pair(const struct chat_format *format, const struct chat_row *row,
                            struct chat_text *text, ebb_error *error)
{
    const struct special_tokens *specials = format->specials;
    if (!row->is_pair)
        return fail(error, EBB_INVALID,
                    "the model has no chat template, so it cannot take roles. Use its Instruct "
                    "version, or that one's --tokenizer; or write the rows as 'prompt' and "
                    "'completion'");
    if (!*specials->eos)
        return fail(error, EBB_INVALID,
                    "the tokenizer names no token that ends a text. Put the model's "
                    "tokenizer_config.json beside it");
    struct text prompt = content_of(row, 0), bos = text_of(specials->adds_bos ? specials->bos : "");
    TRY(append(text, shared_start(prompt, bos) == bos.length ? text_of("") : bos, error));
    TRY(append(text, prompt, error));
    struct answer_span span = {text->length};
    TRY(append(text, content_of(row, 1), error));
    struct text eos = text_of(specials->eos);
    TRY(append(text, shared_end(content_of(row, 1), eos) == eos.length ? text_of("") : eos, error));
    span.end = text->length;
    return vector_push(&text->answers, span) ? EBB_OK : fail_memory(error);
}

ebb_status chat_text_make(const struct chat_format *format, const struct chat_row *row,
                          struct chat_text *text, ebb_error *error)
{
    *text = (struct chat_text){0};
    TRY(check_messages(row, error));
    if (!format->chat_template)
        return join_pair(format, row, text, error);
    TRY(chat_template_apply(format->chat_template, row->messages, row->variables, false,
                            &text->bytes, &text->length, error));
    /* No text holds its own hash. */
    char probe[40];
    snprintf(probe, sizeof probe, PROBE, (size_t)fingerprint(text->bytes, text->length, 0));
    for (size_t i = 0; i < json_array_size(row->messages); i++) {
        ebb_status status = chat_message_is_answer(json_array_get(row->messages, i))
                                ? find_answer(format, row, i, probe, text, error)
                                : EBB_OK;
        if (status != EBB_OK) {
            error_prefix(error, "message %zu", i + 1);
            return status;
        }
    }
    return EBB_OK;
}

void chat_text_free(struct chat_text *text)
{
    free(text->bytes);
    vector_free(&text->answers);
    *text = (struct chat_text){0};
}
