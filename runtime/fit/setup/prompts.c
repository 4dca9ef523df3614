#include "runtime/fit/setup/prompts.h"

#include "base/sizes.h"
#include "data/chat/rows.h"
#include "data/text/reader.h"

#include <inttypes.h>
#include <jansson.h>

/* A row is read in the slack that every budget has for buffers. */
#define ROW_ROOM_BYTES (3 * MIB / 2)
#define MAX_LINE_BYTES (256 * KIB)

#define THOUGHT_END "</think>"

struct reading {
    const char *path;
    prompt_taker *take;
    void *context;
    uint64_t rows;
    bool was_refused; /* a row, by `take` */
};

static ebb_status hand_over(struct reading *reading, const struct prompt_row *row, ebb_error *error)
{
    reading->rows++;
    ebb_status status = row->message_count
                            ? reading->take(reading->context, row, error)
                            : fail(error, EBB_INVALID, "there is an answer, and no prompt");
    reading->was_refused = status != EBB_OK;
    return status;
}

static const char *member_of(const json_t *message, const char *key)
{
    const char *text = json_string_value(json_object_get(message, key));
    return text ? text : "";
}

static bool calls_tool(const struct chat_row *chat, size_t index)
{
    return json_object_get(json_array_get(chat->messages, index), "tool_calls");
}

/* A struct ebb_message has only text. So a call cannot be in a prompt, and is never scored. */
static ebb_status take_chat(void *context, const struct chat_row *chat, ebb_error *error)
{
    size_t count = json_array_size(chat->messages);
    for (size_t i = 0; i + 1 < count; i++)
        if (calls_tool(chat, i))
            return fail(error, EBB_INVALID,
                        "message %zu calls a tool, which a prompt cannot hold. End the chat "
                        "there, or write the call as the message's text",
                        i + 1);
    struct ebb_message *messages = calloc(count + 1, sizeof *messages);
    char *variables = chat->variables ? json_dumps(chat->variables, JSON_COMPACT) : NULL;
    ebb_status status = messages && (variables || !chat->variables) ? EBB_OK : fail_memory(error);
    if (status == EBB_OK) {
        for (size_t i = 0; i < count; i++) {
            const json_t *message = json_array_get(chat->messages, i);
            messages[i] =
                (struct ebb_message){member_of(message, "role"), member_of(message, "content")};
        }
        bool has_answer = count > 0 && strcmp(messages[count - 1].role, "assistant") == 0;
        bool is_scored = has_answer && !calls_tool(chat, count - 1);
        const struct prompt_row row = {messages, count - has_answer, variables,
                                       is_scored ? messages[count - 1].content : NULL, chat->line};
        status = hand_over(context, &row, error);
    }
    free(messages);
    free(variables);
    return status;
}

static ebb_status take_lines(struct reading *reading, struct text_reader *reader, ebb_error *error)
{
    for (uint64_t number = 1;; number++) {
        struct text line;
        TRY(text_reader_line(reader, MAX_LINE_BYTES, &line, error));
        if (line.length == 0)
            return EBB_OK;
        line = text_trimmed_right(text_without_bom(line));
        if (line.length == 0)
            continue;
        char *text = strndup(line.bytes, line.length);
        if (!text)
            return fail_memory(error);
        const struct prompt_row row = {&(struct ebb_message){"user", text}, 1, .line = number};
        ebb_status status = hand_over(reading, &row, error);
        free(text);
        if (status != EBB_OK) {
            error_prefix(error, "%s, line %" PRIu64, reading->path, number);
            return status;
        }
    }
}

static ebb_status read_lines(struct reading *reading, ebb_error *error)
{
    struct text_reader reader;
    ebb_status status = text_reader_open(&reader, reading->path, error);
    if (status == EBB_OK)
        status = take_lines(reading, &reader, error);
    text_reader_close(&reader);
    return status;
}

static ebb_status read_chats(struct reading *reading, ebb_error *error)
{
    ebb_status status = chat_file_read(reading->path, ROW_ROOM_BYTES, take_chat, reading, error);
    if (status != EBB_NO_PLAN || reading->was_refused)
        return status;
    return fail(error, EBB_INVALID,
                "%s has a chat that takes over %s to read, which is the limit here", reading->path,
                format_bytes(ROW_ROOM_BYTES).text);
}

ebb_status prompts_read(const char *path, prompt_taker *take, void *context, ebb_error *error)
{
    struct reading reading = {path, take, context};
    TRY(path_has_suffix(path, ".txt") ? read_lines(&reading, error) : read_chats(&reading, error));
    return reading.rows ? EBB_OK : fail(error, EBB_INVALID, "%s holds no prompt", path);
}

/* Qwen3's template teaches a thought before each answer, even where the data has none. */
static struct text conclusion_of(const char *text)
{
    const char *thought_end = strstr(text, THOUGHT_END);
    text = thought_end ? thought_end + strlen(THOUGHT_END) : text;
    return text_trimmed_left(text_trimmed_right((struct text){text, strlen(text)}));
}

bool answer_is_exact(const char *answer, const char *expected)
{
    struct text ours = conclusion_of(answer), theirs = conclusion_of(expected);
    return ours.length == theirs.length && memcmp(ours.bytes, theirs.bytes, ours.length) == 0;
}
