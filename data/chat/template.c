#include "data/chat/template.h"

#include "base/region.h"
#include "base/system.h"
#include "base/table.h"
#include "data/jinja/jinja.h"
#include "data/text/json_walk.h"
#include "data/text/tokenizer.h"
#include "model/formats/gguf/container.h"

#include <libgen.h>
#include <unistd.h>

#define DEFAULT_ROOM_BYTES (64 * MIB)

struct chat_template {
    struct region region;
    struct jinja *jinja;
    uint64_t fingerprint;
    const char *path; /* of the file that it came from */
    const char *bos, *eos;
    bool adds_bos;
    uint32_t date;
    uint64_t room_bytes;
};

/* ---- Finding it ---- */

static ebb_status parse(struct chat_template *chat_template, struct text source, ebb_error *error)
{
    if (!source.length || chat_template->jinja)
        return EBB_OK;
    chat_template->fingerprint = fingerprint(source.bytes, source.length, 0);
    return jinja_parse(source, &chat_template->jinja, error);
}

static ebb_status read_gguf(struct chat_template *chat_template, ebb_error *error)
{
    struct gguf gguf;
    char *source = NULL;
    size_t length = 0;
    ebb_status status = gguf_open(chat_template->path, &gguf, error);
    if (status == EBB_OK)
        status = gguf_load_text(&gguf, "tokenizer.chat_template", JINJA_MAX_SOURCE_BYTES, &source,
                                &length, error);
    gguf_close(&gguf);
    if (status == EBB_OK && source)
        status = parse(chat_template, (struct text){source, length}, error);
    free(source);
    return status;
}

struct template_file {
    struct chat_template *chat_template;
    struct text_reader reader;
};

/* The setting is a template, or a list of them with names. */
static ebb_status visit_setting(void *context, const json_t *key, ebb_error *error)
{
    struct template_file *file = context;
    if (strcmp(json_string_value(key), "chat_template") != 0)
        return json_walk_past(&file->reader, error);
    json_t *setting;
    TRY(json_walk_value(&file->reader, &setting, error));
    const json_t *source = setting;
    for (size_t i = 0; i < json_array_size(setting); i++) {
        const json_t *entry = json_array_get(setting, i);
        const char *name = json_string_value(json_object_get(entry, "name"));
        if (name && !strcmp(name, "default"))
            source = json_object_get(entry, "template");
    }
    ebb_status status = parse(file->chat_template, json_text_of(source), error);
    json_decref(setting);
    return status;
}

static ebb_status read_file(struct template_file *file, ebb_error *error)
{
    const char *path = file->chat_template->path;
    TRY(text_reader_open(&file->reader, path, error));
    if (path_has_suffix(path, ".json"))
        return json_walk(&file->reader, '{', visit_setting, file, error);
    struct text source;
    TRY(text_reader_peek(&file->reader, JINJA_MAX_SOURCE_BYTES + 1, &source, error));
    return parse(file->chat_template, source, error);
}

static ebb_status find(struct chat_template *chat_template, char *vocabulary, ebb_error *error)
{
    static const char *const names[] = {"chat_template.jinja", "tokenizer_config.json",
                                        "chat_template.json"};
    if (gguf_has_magic(vocabulary)) {
        chat_template->path = region_string(&chat_template->region, vocabulary);
        return chat_template->path ? read_gguf(chat_template, error) : fail_memory(error);
    }
    const char *folder = dirname(vocabulary);
    for (size_t i = 0; i < COUNT_OF(names) && !chat_template->jinja; i++) {
        chat_template->path = region_format(&chat_template->region, "%s/%s", folder, names[i]);
        if (!chat_template->path)
            return fail_memory(error);
        if (access(chat_template->path, F_OK) != 0)
            continue;
        struct template_file file = {chat_template};
        ebb_status status = read_file(&file, error);
        text_reader_close(&file.reader);
        TRY(status);
    }
    return EBB_OK;
}

static ebb_status name_template(const struct chat_template *chat_template, ebb_status status,
                                ebb_error *error)
{
    if (status != EBB_OK && status != EBB_NO_MEMORY)
        error_prefix(error, "the chat template in %s", chat_template->path);
    return status;
}

ebb_status chat_template_open(const char *tokenizer_path, const struct special_tokens *specials,
                              struct chat_template **result, ebb_error *error)
{
    *result = NULL;
    char vocabulary[PATH_MAX];
    if (!tokenizer_find_file(tokenizer_path, vocabulary))
        return EBB_OK;
    struct chat_template *chat_template = calloc(1, sizeof *chat_template);
    if (!chat_template)
        return fail_memory(error);
    chat_template->bos = region_string(&chat_template->region, specials->bos);
    chat_template->eos = region_string(&chat_template->region, specials->eos);
    chat_template->adds_bos = specials->adds_bos;
    chat_template->date = local_date();
    chat_template->room_bytes = DEFAULT_ROOM_BYTES;
    ebb_status status = chat_template->bos && chat_template->eos
                            ? find(chat_template, vocabulary, error)
                            : fail_memory(error);
    name_template(chat_template, status, error);
    if (status == EBB_OK && chat_template->jinja)
        *result = chat_template;
    else
        chat_template_close(chat_template);
    return status;
}

void chat_template_close(struct chat_template *chat_template)
{
    if (!chat_template)
        return;
    jinja_free(chat_template->jinja);
    region_free(&chat_template->region);
    free(chat_template);
}

void chat_template_set_date(struct chat_template *chat_template, uint32_t date)
{
    chat_template->date = date;
}

void chat_template_set_room(struct chat_template *chat_template, uint64_t bytes)
{
    chat_template->room_bytes = bytes;
}

bool chat_template_mentions(const struct chat_template *chat_template, const char *name)
{
    return jinja_mentions(chat_template->jinja, name);
}

uint64_t chat_template_fingerprint(const struct chat_template *chat_template)
{
    uint32_t date = chat_template_mentions(chat_template, "strftime_now") ? chat_template->date : 0;
    return fingerprint(&date, sizeof date, chat_template->fingerprint);
}

/* ---- Rendering ---- */

/* llama.cpp gives such a model its BOS whether the template prints one or not, and never two. */
static ebb_status add_bos(const struct chat_template *chat_template, char **text, size_t *length,
                          ebb_error *error)
{
    size_t bos_length = strlen(chat_template->bos);
    if (!chat_template->adds_bos || !strncmp(*text, chat_template->bos, bos_length))
        return EBB_OK;
    char *longer = malloc(bos_length + *length + 1);
    if (longer)
        memcpy(mempcpy(longer, chat_template->bos, bos_length), *text, *length + 1);
    free(*text);
    *text = longer;
    *length += bos_length;
    return longer ? EBB_OK : fail_memory(error);
}

ebb_status chat_template_apply(const struct chat_template *chat_template, json_t *messages,
                               json_t *variables, bool adds_generation_prompt, char **text,
                               size_t *length, ebb_error *error)
{
    *text = NULL;
    /* As in transformers, a token that the model lacks is undefined. */
    json_t *all = json_pack("{sO sb sn sn ss* ss*}", "messages", messages, "add_generation_prompt",
                            adds_generation_prompt, "tools", "documents", "bos_token",
                            *chat_template->bos ? chat_template->bos : NULL, "eos_token",
                            *chat_template->eos ? chat_template->eos : NULL);
    bool is_complete = all && (!variables || !json_object_update(all, variables)) &&
                       !json_object_set(all, "messages", messages);
    struct jinja_request request = {all, chat_template->date, chat_template->room_bytes};
    ebb_status status = is_complete
                            ? jinja_render(chat_template->jinja, &request, text, length, error)
                            : fail_memory(error);
    json_decref(all);
    TRY(name_template(chat_template, status, error));
    return add_bos(chat_template, text, length, error);
}

ebb_status chat_template_render(const struct chat_template *chat_template, json_t *messages,
                                bool adds_generation_prompt, char **text, size_t *length,
                                ebb_error *error)
{
    return chat_template_apply(chat_template, messages, NULL, adds_generation_prompt, text, length,
                               error);
}
