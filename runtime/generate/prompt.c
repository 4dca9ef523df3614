/* From a caller's text or chat to the ids that the model reads. */
#include "runtime/generate/generator.h"

#include <inttypes.h>
#include <jansson.h>

/* Of a chat's text, that a template may make on its way. */
#define TEMPLATE_COPIES 16

static ebb_status add_id(struct ebb_generator *generator, uint32_t id, ebb_error *error)
{
    const char *source = generator->model->source;
    if (id >= generator->table->shape.dims[0])
        return fail(error, EBB_INVALID,
                    "the prompt has the token %" PRIu32 ", and %s knows only %" PRId64
                    ". Is the tokenizer another model's?",
                    id, source, generator->table->shape.dims[0]);
    if (generator->ids.count == generator->context_tokens)
        return fail(error, EBB_INVALID,
                    "the prompt is longer than the %" PRIu64 " tokens that %s takes",
                    generator->context_tokens, source);
    return vector_push(&generator->ids, id) ? EBB_OK : fail_memory(error);
}

static ebb_status add_ids(struct ebb_generator *generator, const uint32_t *ids, size_t count,
                          ebb_error *error)
{
    for (size_t i = 0; i < count; i++)
        TRY(add_id(generator, ids[i], error));
    return EBB_OK;
}

static ebb_status put_id(void *generator, uint32_t id, size_t first, size_t end, ebb_error *error)
{
    (void)first, (void)end;
    return add_id(generator, id, error);
}

static ebb_status add_text(struct ebb_generator *generator, const char *text, size_t length,
                           ebb_error *error)
{
    return tokenizer_encode(generator->tokenizer, (struct text){text, length},
                            (struct span_sink){put_id, generator}, error);
}

static ebb_status fail_encoding(ebb_error *error)
{
    return fail(error, EBB_INVALID, "the prompt is not text in UTF-8");
}

/* A text that spells its BOS token out gets no second one. */
static ebb_status add_raw(struct ebb_generator *generator, const char *text, ebb_error *error)
{
    const struct special_tokens *specials = tokenizer_specials(generator->tokenizer);
    if (!text_is_utf8((struct text){text, strlen(text)}))
        return fail_encoding(error);
    if (!*specials->bos || strncmp(text, specials->bos, strlen(specials->bos)) != 0)
        TRY(add_ids(generator, specials->opening_ids, specials->opening_count, error));
    return add_text(generator, text, strlen(text), error);
}

/* ---- Chats ---- */

static ebb_status add_message(json_t *chat, struct ebb_message message, ebb_error *error)
{
    if (!message.role || !message.content)
        return fail(error, EBB_INVALID, "a message needs a role and a content");
    json_t *turn = json_pack("{ssss}", "role", message.role, "content", message.content);
    if (!turn)
        return fail_encoding(error);
    return json_array_append_new(chat, turn) == 0 ? EBB_OK : fail_memory(error);
}

static ebb_status list_messages(const struct ebb_prompt *prompt, json_t *chat, ebb_error *error)
{
    const char *first_role = prompt->message_count ? prompt->messages[0].role : NULL;
    if (prompt->system && !(first_role && strcmp(first_role, "system") == 0))
        TRY(add_message(chat, (struct ebb_message){"system", prompt->system}, error));
    for (size_t i = 0; i < prompt->message_count; i++)
        TRY(add_message(chat, prompt->messages[i], error));
    return prompt->text ? add_message(chat, (struct ebb_message){"user", prompt->text}, error)
                        : EBB_OK;
}

static ebb_status add_chat(struct ebb_generator *generator, const struct ebb_prompt *prompt,
                           ebb_error *error)
{
    json_t *variables = prompt->variables ? json_loads(prompt->variables, 0, NULL) : NULL;
    if (prompt->variables && !json_is_object(variables)) {
        json_decref(variables);
        return fail(error, EBB_INVALID, "the prompt's variables are not a JSON object");
    }
    json_t *chat = json_array();
    char *text = NULL;
    size_t length = 0;
    ebb_status status = chat ? list_messages(prompt, chat, error) : fail_memory(error);
    chat_template_set_room(generator->chat_template,
                           TEMPLATE_BYTES + TEMPLATE_COPIES * json_dumpb(chat, NULL, 0, 0));
    if (status == EBB_OK)
        status = chat_template_apply(generator->chat_template, chat, variables, true, &text,
                                     &length, error);
    json_decref(variables);
    json_decref(chat);
    if (status == EBB_OK)
        status = add_text(generator, text, length, error);
    free(text);
    return status;
}

/* Only a chat opens the template, so that one which cannot be read does not hinder raw prompts. */
static ebb_status seek_template(struct ebb_generator *generator, ebb_error *error)
{
    if (generator->has_sought_template)
        return EBB_OK;
    TRY(chat_template_open(generator->tokenizer_path, tokenizer_specials(generator->tokenizer),
                           &generator->chat_template, error));
    generator->has_sought_template = true;
    if (!generator->chat_template && generator->options.notify)
        generator->options.notify(generator->options.notify_context,
                                  "the model has no chat template, so it continues the prompt");
    return EBB_OK;
}

ebb_status generator_check_tokenizer(const struct ebb_generator *generator, ebb_error *error)
{
    const char *why = generator->tokenizer_problem.message;
    if (generator->tokenizer)
        return EBB_OK;
    return fail(error, EBB_INVALID, "%s has no usable tokenizer, so name one with --tokenizer%s%s",
                generator->model->source, *why ? ": " : "", why);
}

static ebb_status add_words(struct ebb_generator *generator, const struct ebb_prompt *prompt,
                            bool *is_chat, ebb_error *error)
{
    const char *source = generator->model->source;
    TRY(generator_check_tokenizer(generator, error));
    if (!prompt->raw)
        TRY(seek_template(generator, error));
    *is_chat = !prompt->raw && generator->chat_template;
    if (*is_chat)
        return add_chat(generator, prompt, error);
    if (prompt->system || prompt->message_count > 1)
        return prompt->raw
                   ? fail(error, EBB_INVALID, "--raw takes one text, and no system turn or chat")
                   : fail(error, EBB_INVALID,
                          "%s has no chat template, so it takes one text, and no system turn or "
                          "chat",
                          source);
    const char *text = prompt->text ? prompt->text : prompt->messages[0].content;
    return add_raw(generator, text ? text : "", error);
}

ebb_status generator_read_prompt(struct ebb_generator *generator, const struct ebb_prompt *prompt,
                                 bool *is_chat, ebb_error *error)
{
    *is_chat = false;
    generator->ids.count = 0;
    if ((prompt->text != NULL) + (prompt->message_count > 0) + (prompt->id_count > 0) != 1 ||
        (prompt->message_count && !prompt->messages) || (prompt->id_count && !prompt->ids))
        return fail(error, EBB_INVALID, "a prompt has either a text, or messages, or ids");
    TRY(prompt->id_count ? add_ids(generator, prompt->ids, prompt->id_count, error)
                         : add_words(generator, prompt, is_chat, error));
    return generator->ids.count ? EBB_OK : fail(error, EBB_INVALID, "the prompt is empty");
}
