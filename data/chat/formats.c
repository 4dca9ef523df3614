/* The shapes that a chat's row comes in: messages, ShareGPT, prompt and completion, and Alpaca. */
#include "data/chat/rows.h"

#include "base/sizes.h"
#include "base/table.h"
#include "data/text/json_walk.h"

#include <strings.h>

#define MAX_LISTED_KEYS 12

static const char *const list_keys[] = {"messages", "conversations", "conversation", NULL};
static const char *const prompt_keys[] = {"prompt", "instruction", "question", NULL};
static const char *const input_keys[] = {"input", "context", NULL};
static const char *const answer_keys[] = {"completion", "output", "response", "answer", NULL};
static const char *const system_keys[] = {"system", "system_prompt", NULL};
static const char *const role_keys[] = {"role", "from", NULL};
static const char *const content_keys[] = {"content", "value", NULL};
static const char *const reasoning_keys[] = {"reasoning_content", "thinking", "reasoning", NULL};

static const struct {
    const char *name, *role;
} roles[] = {
    {"system", "system"},       {"developer", "system"},
    {"user", "user"},           {"human", "user"},
    {"assistant", "assistant"}, {"gpt", "assistant"},
    {"chatgpt", "assistant"},   {"model", "assistant"},
    {"bot", "assistant"},       {"function_call", "assistant"},
    {"tool", "tool"},           {"ipython", "tool"},
    {"observation", "tool"},    {"function", "tool"},
};

/* A table that is saved as JSON gives every row every key, and marks those it lacks like this. */
static bool is_empty(const json_t *value)
{
    return !value || json_is_null(value) || (json_is_string(value) && !json_string_length(value)) ||
           (json_is_array(value) && !json_array_size(value));
}

/* The first that is not empty, or NULL. */
static json_t *member_of(const json_t *object, const char *const *keys)
{
    for (; *keys; keys++)
        if (!is_empty(json_object_get(object, *keys)))
            return json_object_get(object, *keys);
    return NULL;
}

bool chat_keys_are_whole(const json_t *keys)
{
    return member_of(keys, list_keys) ||
           (member_of(keys, answer_keys) &&
            (member_of(keys, prompt_keys) || member_of(keys, input_keys)));
}

enum chat_evidence chat_keys_evidence(const json_t *keys)
{
    bool has_prompt = member_of(keys, prompt_keys), has_answer = member_of(keys, answer_keys);
    bool is_whole = chat_keys_are_whole(keys);
    if (json_object_get(keys, "text"))
        return is_whole ? CHATS_BESIDE_TEXT : CHATS_UNLIKELY;
    return is_whole || has_prompt || has_answer || member_of(keys, role_keys) ? CHATS_LIKELY
                                                                              : CHATS_UNLIKELY;
}

bool chat_message_is_answer(const json_t *message)
{
    const json_t *weight = json_object_get(message, "weight");
    return !strcmp(json_string_value(json_object_get(message, "role")), "assistant") &&
           !json_is_false(weight) && !(json_is_number(weight) && json_number_value(weight) == 0);
}

size_t chat_row_next_answer(const struct chat_row *row, size_t first)
{
    size_t count = json_array_size(row->messages);
    while (first < count && !chat_message_is_answer(json_array_get(row->messages, first)))
        first++;
    return MIN(first, count);
}

uint64_t chat_message_key(const struct chat_row *row, size_t index, uint64_t key)
{
    const json_t *message = json_array_get(row->messages, index);
    struct text content = json_text_of(json_object_get(message, "content"));
    content = text_trimmed_left(text_trimmed_right(content));
    key = fingerprint_text(json_string_value(json_object_get(message, "role")), key);
    return fingerprint(content.bytes, content.length, key);
}

uint64_t chat_row_key(const struct chat_row *row, size_t opening)
{
    uint64_t key = 0;
    size_t end = MIN(chat_row_next_answer(row, opening) + 1, json_array_size(row->messages));
    for (size_t i = 0; i < end; i++)
        key = chat_message_key(row, i, key);
    return key;
}

/* Takes over the value, which is NULL if there was no memory for it. */
static ebb_status set(json_t *object, const char *key, json_t *value, ebb_error *error)
{
    return json_object_set_new(object, key, value) ? fail_memory(error) : EBB_OK;
}

/* A new reference to the value, or to the object or array that it spells, if it is such a string.
 */
static json_t *unpacked(json_t *value)
{
    struct text text = json_text_of(value);
    json_t *inner = text.length ? json_loadb(text.bytes, text.length, 0, NULL) : NULL;
    return inner ? inner : json_incref(value);
}

/* ---- Content ---- */

/* Replaces `*text`, which is NULL once memory has run out. */
static void append_text(json_t **text, const char *glue, const json_t *more)
{
    struct text first = json_text_of(*text), second = json_text_of(more);
    if (!*text || !second.length)
        return;
    glue = first.length ? glue : "";
    size_t length = first.length + strlen(glue) + second.length;
    char *bytes = malloc(length + 1);
    if (bytes)
        memcpy(stpcpy(mempcpy(bytes, first.bytes, first.length), glue), second.bytes,
               second.length);
    json_decref(*text);
    *text = bytes ? json_stringn_nocheck(bytes, length) : NULL;
    free(bytes);
}

/* A line end joins the parts, as in llama.cpp. */
static ebb_status set_parts(json_t *message, const json_t *parts, ebb_error *error)
{
    if (json_array_size(parts) > CHAT_MAX_MESSAGES)
        return fail(error, EBB_INVALID, "it has more than %d parts", CHAT_MAX_MESSAGES);
    json_t *text = json_string("");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const json_t *words = json_is_string(part) ? part : json_object_get(part, "text");
        if (!json_is_string(words)) {
            const char *type = json_string_value(json_object_get(part, "type"));
            json_decref(text);
            return fail(error, EBB_INVALID,
                        "a part of its content, of type '%.40s', has no text. Only text is read",
                        type ? type : "unknown");
        }
        append_text(&text, "\n", words);
    }
    return set(message, "content", text, error);
}

static ebb_status set_content(json_t *message, json_t *content, ebb_error *error)
{
    if (json_is_string(content))
        return set(message, "content", json_incref(content), error);
    if (!content || json_is_array(content))
        return set_parts(message, content, error);
    return fail(error, EBB_INVALID,
                "its content is %s, and not a string. Write it in quotes, exactly as the model "
                "should see it",
                json_is_object(content) ? "an object" : "a number or a truth value");
}

/* ---- Tool calls ---- */

/* Templates take {"function": {"name", "arguments"}}, with arguments that are not in a string. */
static ebb_status add_call(json_t *calls, json_t *given, ebb_error *error)
{
    json_t *call = json_object_get(given, "function")
                       ? json_incref(given)
                       : json_pack("{ss sO}", "type", "function", "function", given);
    if (json_array_append_new(calls, call))
        return fail_memory(error);
    json_t *function = json_object_get(call, "function");
    json_t *arguments = json_object_get(function, "arguments");
    if (!json_is_string(json_object_get(function, "name")))
        return fail(error, EBB_INVALID, "a tool call has no name");
    return set(function, "arguments", is_empty(arguments) ? json_object() : unpacked(arguments),
               error);
}

static ebb_status set_calls(json_t *message, json_t *given, ebb_error *error)
{
    json_t *calls = json_array(), *list = unpacked(given);
    ebb_status status = set(message, "tool_calls", calls, error);
    size_t count = json_is_array(list) ? json_array_size(list) : 1;
    for (size_t i = 0; i < count && status == EBB_OK; i++)
        status = add_call(calls, json_is_array(list) ? json_array_get(list, i) : list, error);
    json_decref(list);
    return status;
}

/* ---- Messages ---- */

static ebb_status add_message(struct chat_row *row, const char *role, json_t *content,
                              json_t **message, ebb_error *error)
{
    if (json_array_size(row->messages) == CHAT_MAX_MESSAGES)
        return fail(error, EBB_INVALID, "the chat has more than %d messages", CHAT_MAX_MESSAGES);
    *message = json_pack("{ss}", "role", role);
    if (json_array_append_new(row->messages, *message))
        return fail_memory(error);
    return set_content(*message, content, error);
}

static ebb_status find_role(const json_t *given, const char **name, const char **role,
                            ebb_error *error)
{
    *name = json_string_value(member_of(given, role_keys));
    if (!*name)
        return fail(error, EBB_INVALID, "it has no 'role'");
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        *role = roles[i].role;
        if (!strcasecmp(*name, roles[i].name))
            return EBB_OK;
    }
    return fail(error, EBB_INVALID,
                "the role '%.40s' is not one of system, user, assistant and tool", *name);
}

/* The template may read keys of its own, such as "name". */
static ebb_status copy_other_keys(json_t *given, json_t *message, ebb_error *error)
{
    const char *key;
    json_t *value, *reasoning = member_of(given, reasoning_keys);
    json_object_foreach (given, key, value)
        if (!is_empty(value) && !json_object_get(message, key))
            TRY(set(message, key, json_incref(value), error));
    return reasoning ? set(message, "reasoning_content", json_incref(reasoning), error) : EBB_OK;
}

static ebb_status convert_message(json_t *given, struct chat_row *row, ebb_error *error)
{
    static const char *const call_keys[] = {"tool_calls", "function_call", NULL};
    const char *name, *role;
    TRY(find_role(given, &name, &role, error));
    json_t *content = member_of(given, content_keys), *calls = member_of(given, call_keys);
    if (!calls && !content && !json_is_string(json_object_get(given, "content")) &&
        !json_is_string(json_object_get(given, "value")))
        return fail(error, EBB_INVALID, "it has no 'content'");
    bool is_call = !strcasecmp(name, "function_call");
    json_t *message;
    TRY(add_message(row, role, is_call ? NULL : content, &message, error));
    if (is_call ? content : calls)
        TRY(set_calls(message, is_call ? content : calls, error));
    return copy_other_keys(given, message, error);
}

static ebb_status convert_list(json_t *list, struct chat_row *row, ebb_error *error)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        ebb_status status = convert_message(json_array_get(list, i), row, error);
        if (status != EBB_OK) {
            error_prefix(error, "message %zu", i + 1);
            return status;
        }
    }
    return EBB_OK;
}

/* ---- Rows ---- */

static bool is_list_of_messages(const json_t *value)
{
    return member_of(json_array_get(value, 0), role_keys);
}

static ebb_status add_turn(struct chat_row *row, const char *role, json_t *value, const char *part,
                           ebb_error *error)
{
    json_t *message;
    row->is_pair &= !is_list_of_messages(value);
    ebb_status status = is_list_of_messages(value) ? convert_list(value, row, error)
                                                   : add_message(row, role, value, &message, error);
    if (status != EBB_OK)
        error_prefix(error, "the %s", part);
    return status;
}

/* A blank line sets Alpaca's input apart from its instruction. */
static ebb_status add_prompt(json_t *record, struct chat_row *row, ebb_error *error)
{
    json_t *prompt = member_of(record, prompt_keys), *input = member_of(record, input_keys);
    if (!prompt || !input)
        return add_turn(row, "user", prompt ? prompt : input, "prompt", error);
    if (!json_is_string(prompt) || !json_is_string(input))
        return fail(error, EBB_INVALID, "its instruction and its input must be strings");
    json_t *both = json_incref(prompt);
    append_text(&both, "\n\n", input);
    ebb_status status = both ? add_turn(row, "user", both, "prompt", error) : fail_memory(error);
    json_decref(both);
    return status;
}

static ebb_status convert_pair(json_t *record, struct chat_row *row, ebb_error *error)
{
    json_t *history = json_object_get(record, "history");
    if (json_is_string(history) && !is_empty(history)) {
        TRY(set(record, "history", history = unpacked(history), error));
        if (!json_is_array(history))
            return fail(error, EBB_INVALID, "its history is not a JSON list");
    }
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *turns = json_array_get(history, i);
        if (json_array_size(turns) != 2)
            return fail(error, EBB_INVALID,
                        "its history must hold pairs of a prompt and an answer");
        TRY(add_turn(row, "user", json_array_get(turns, 0), "history", error));
        TRY(add_turn(row, "assistant", json_array_get(turns, 1), "history", error));
    }
    size_t first = json_array_size(row->messages);
    row->is_pair = !first;
    TRY(add_prompt(record, row, error));
    for (size_t i = first; i < json_array_size(row->messages); i++)
        if (chat_message_is_answer(json_array_get(row->messages, i)))
            TRY(set(json_array_get(row->messages, i), "weight", json_integer(0), error));
    json_t *answer = member_of(record, answer_keys);
    return answer ? add_turn(row, "assistant", answer, "answer", error) : EBB_OK;
}

static ebb_status fail_no_chat(json_t *record, ebb_error *error)
{
    if (member_of(record, role_keys))
        return fail(error, EBB_INVALID,
                    "it is one message. A row is a whole chat: {\"messages\": [...]}");
    error_set(error, EBB_INVALID,
              "it has no messages, and no prompt or instruction. Its keys are:");
    const char *key;
    const json_t *value;
    size_t listed = 0;
    json_object_foreach (record, key, value)
        if (listed < MAX_LISTED_KEYS)
            error_append(error, "%s %.40s%s", listed++ ? "," : "", key,
                         is_empty(value) ? " (empty)" : "");
    error_append(error, "%s", listed ? "" : " none");
    return EBB_INVALID;
}

static ebb_status convert_variables(json_t *record, struct chat_row *row, ebb_error *error)
{
    static const char *const tool_keys[] = {"tools", NULL};
    json_t *more = json_object_get(record, "chat_template_kwargs");
    if (json_is_object(more) && json_object_update(row->variables, more))
        return fail_memory(error);
    json_t *tools = member_of(record, tool_keys);
    if (tools)
        TRY(set(row->variables, "tools", tools = unpacked(tools), error));
    if (tools && !json_is_array(tools))
        return fail(error, EBB_INVALID, "its 'tools' are not a list");
    if (is_empty(tools))
        json_object_del(row->variables, "tools");
    return EBB_OK;
}

static ebb_status convert_turns(json_t *record, json_t *list, struct chat_row *row,
                                ebb_error *error)
{
    if (list && !json_is_array(list))
        return fail(error, EBB_INVALID, "its messages are not a list");
    if (!list && !member_of(record, prompt_keys) && !member_of(record, input_keys))
        return fail_no_chat(record, error);
    if (json_is_false(json_object_get(record, "label")))
        return fail(error, EBB_INVALID,
                    "its 'label' is false, which marks a rejected answer. Remove such rows");
    const json_t *opening = json_array_get(list ? list : member_of(record, prompt_keys), 0);
    const char *first_role = json_string_value(member_of(opening, role_keys));
    json_t *system = member_of(record, system_keys);
    if (system && !(first_role && !strcasecmp(first_role, "system")))
        TRY(add_turn(row, "system", system, "system prompt", error));
    return list ? convert_list(list, row, error) : convert_pair(record, row, error);
}

ebb_status chat_row_convert(json_t *record, struct chat_row *row, ebb_error *error)
{
    TRY(convert_variables(record, row, error));
    json_t *list = unpacked(json_is_array(record) ? record : member_of(record, list_keys));
    ebb_status status = convert_turns(record, list, row, error);
    json_decref(list);
    return status;
}
