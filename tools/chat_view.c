#include "tools/chat_view.h"

#include "base/vector.h"

#include <string.h>

#define LINE_BYTES 1000

/* The tokens are gathered into parts, each of which is trained or not. */
struct chat_view {
    VECTOR(char) part;
    bool is_trained;
    size_t tokens, trained_tokens;
    json_t *ids, *flags, *parts; /* all NULL for a view that is printed */
};

/* The mark is in the margin, where no text of the chat can imitate it. */
static void print_part(const struct chat_view *view)
{
    char line[LINE_BYTES + 32];
    size_t length = 0;
    const unsigned char *at = (unsigned char *)view->part.items, *end = at + view->part.count;
    while (at < end) {
        unsigned char byte = *at++;
        if (byte == '\n' || byte == '\t')
            length += (size_t)sprintf(line + length, "\\%c", byte == '\n' ? 'n' : 't');
        else if (byte == 0xc2 && at < end && *at < 0xa0)
            length += (size_t)sprintf(line + length, "\\x%02x", *at++);
        else if (byte < ' ' || byte == 0x7f)
            length += (size_t)sprintf(line + length, "\\x%02x", byte);
        else
            line[length++] = (char)byte;
        if (at == end || byte == '\n' || length > LINE_BYTES + 8 ||
            (length >= LINE_BYTES && (*at & 0xc0) != 0x80)) {
            print_line(stdout, "  %-7s | %.*s", view->is_trained ? "trained" : "", (int)length,
                       line);
            length = 0;
        }
    }
}

static ebb_status end_part(struct chat_view *view, ebb_error *error)
{
    size_t length = view->part.count;
    if (length && !view->parts)
        print_part(view);
    if (length && view->parts) {
        if (!vector_push(&view->part, '\0'))
            return fail_memory(error);
        json_t *text = json_stringn(view->part.items, length);
        json_t *part = json_pack("{sosb}", "text", text ? text : json_text(view->part.items),
                                 "trained", view->is_trained);
        if (json_array_append_new(view->parts, part))
            return fail_memory(error);
    }
    view->part.count = 0;
    return EBB_OK;
}

static ebb_status take_token(void *context, uint32_t id, const char *text, size_t length,
                             bool is_trained, ebb_error *error)
{
    struct chat_view *view = context;
    if (is_trained != view->is_trained)
        TRY(end_part(view, error));
    view->is_trained = is_trained;
    view->tokens++;
    view->trained_tokens += is_trained;
    for (size_t i = 0; i < length; i++)
        if (!vector_push(&view->part, text[i]))
            return fail_memory(error);
    if (view->parts && (json_array_append_new(view->ids, json_integer(id)) ||
                        json_array_append_new(view->flags, json_boolean(is_trained))))
        return fail_memory(error);
    return EBB_OK;
}

static ebb_status walk(const ebb_data *data, struct chat_view *view, ebb_error *error)
{
    ebb_status status = ebb_data_visit_chat(data, 0, take_token, view, error);
    if (status == EBB_OK)
        status = end_part(view, error);
    vector_free(&view->part);
    return status;
}

ebb_status chat_view_print(const ebb_data *data, ebb_error *error)
{
    struct chat_view view = {0};
    print_line(stdout, "The first chat, as the model sees it");
    TRY(walk(data, &view, error));
    print_line(stdout, "  %zu tokens, of which %zu trained", view.tokens, view.trained_tokens);
    return EBB_OK;
}

ebb_status chat_view_json(const ebb_data *data, json_t **result, ebb_error *error)
{
    struct chat_view view = {.ids = json_array(), .flags = json_array(), .parts = json_array()};
    json_t *object =
        json_pack("{sososo}", "ids", view.ids, "trained", view.flags, "parts", view.parts);
    ebb_status status = object ? walk(data, &view, error) : fail_memory(error);
    if (status == EBB_OK)
        *result = object;
    else
        json_decref(object);
    return status;
}
