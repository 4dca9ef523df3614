/* Takes each row through the template and the tokenizer, into the cache. */
#include "base/sizes.h"
#include "data/chat/answers.h"
#include "data/chat/store.h"

#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

/*
 * What the tokenizer leaves of the room is cut into sixteenths: one for the row, six for a
 * rendering, five for the three texts that are compared, and the rest for the tokenizer's words.
 */
#define SHARES 16
#define RENDERING_SHARES 6
#define LENT_SHARES 12
#define LEAST_SHARE_BYTES (64 * KIB)
#define TEMPLATE_BYTES MIB

struct preparing {
    const struct source_request *request;
    const char *tokenizer_path;
    struct cache_writer *writer;
    struct tokenizer *tokenizer;
    struct chat_template *chat_template;
    struct chat_format format;
    size_t opening; /* as chat_file_opening() gives it */

    /* The chat under way. */
    struct chat_text text;
    struct chat_entry entry;
    size_t answer; /* the first that ends after the latest id starts */
};

uint64_t chat_preparing_bytes(uint64_t row_bytes)
{
    return TEMPLATE_BYTES + SHARES * MAX(row_bytes, LEAST_SHARE_BYTES);
}

/* An id that has any byte of an answer is the model's to write. */
static ebb_status put_id(void *context, uint32_t id, size_t first, size_t end, ebb_error *error)
{
    struct preparing *work = context;
    const struct answer_span *answers = work->text.answers.items;
    size_t last = work->text.answers.count - 1;
    while (work->answer < last && answers[work->answer].end <= first)
        work->answer++;
    end = MAX(end, first + 1);
    bool is_in_answer = first < answers[work->answer].end && end > answers[work->answer].first;
    work->entry.count++;
    if (end <= answers[last].first)
        work->entry.answer_first = work->entry.count;
    if (is_in_answer)
        work->entry.answer_end = work->entry.count;
    id |= is_in_answer ? CHAT_ID_IN_ANSWER : 0;
    return cache_append(work->writer, CHAT_IDS_SECTION, &id, sizeof id, error);
}

static ebb_status store_chat(void *context, const struct chat_row *row, ebb_error *error)
{
    struct preparing *work = context;
    struct chat_entry *entry = &work->entry;
    *entry = (struct chat_entry){entry->first + entry->count, chat_row_key(row, CHAT_MAX_MESSAGES),
                                 row->line};
    entry->has_unread_tools =
        json_object_get(row->variables, "tools") &&
        !(work->chat_template && chat_template_mentions(work->chat_template, "tools"));
    work->answer = 0;
    ebb_status status = chat_text_make(&work->format, row, &work->text, error);
    if (status == EBB_OK)
        status =
            tokenizer_encode(work->tokenizer, (struct text){work->text.bytes, work->text.length},
                             (struct span_sink){put_id, work}, error);
    chat_text_free(&work->text);
    TRY(status);
    uint64_t side = chat_row_key(row, work->opening);
    TRY(cache_append(work->writer, CHAT_SIDES_SECTION, &side, sizeof side, error));
    return cache_append(work->writer, CHAT_INDEX_SECTION, entry, sizeof *entry, error);
}

static ebb_status open_template(struct preparing *work, const struct special_tokens *specials,
                                ebb_error *error)
{
    TRY(chat_template_open(work->tokenizer_path, specials, &work->chat_template, error));
    if (work->chat_template && work->request->options->date)
        chat_template_set_date(work->chat_template, work->request->options->date);
    return EBB_OK;
}

static ebb_status store_chats(struct preparing *work, ebb_error *error)
{
    const struct source_request *request = work->request;
    TRY(tokenizer_open(work->tokenizer_path, request->room_bytes, (struct id_sink){0},
                       &work->tokenizer, error));
    uint64_t held = tokenizer_bytes(work->tokenizer);
    TRY(source_check_room(request, held + chat_preparing_bytes(0), "reading chats", error));
    uint64_t share = (request->room_bytes - held - TEMPLATE_BYTES) / SHARES;
    TRY(tokenizer_lend(work->tokenizer, TEMPLATE_BYTES + LENT_SHARES * share, "a chat", error));
    const struct special_tokens *specials = tokenizer_specials(work->tokenizer);
    TRY(open_template(work, specials, error));
    if (work->chat_template)
        chat_template_set_room(work->chat_template, MIN(RENDERING_SHARES * share, GIB));
    work->format = (struct chat_format){work->chat_template, specials};
    TRY(chat_format_learn(&work->format, error));
    TRY(chat_file_opening(request->path, share, &work->opening, error));
    return chat_file_read(request->path, share, store_chat, work, error);
}

static ebb_status prepare(void *context, struct cache_writer *writer, ebb_error *error)
{
    struct preparing *work = context;
    work->writer = writer;
    ebb_status status = store_chats(work, error);
    chat_template_close(work->chat_template);
    tokenizer_close(work->tokenizer);
    return status;
}

/* Of all that the ids depend on. It opens no tokenizer, which is the slow part. */
static ebb_status find_stamp(struct preparing *work, uint64_t *stamp, ebb_error *error)
{
    static const char *const companions[] = {"tokenizer_config.json", "special_tokens_map.json",
                                             "generation_config.json"};
    TRY(open_template(work, &(struct special_tokens){"", ""}, error));
    *stamp = work->chat_template ? chat_template_fingerprint(work->chat_template) : 0;
    chat_template_close(work->chat_template);
    work->chat_template = NULL;
    char file[PATH_MAX], path[2 * PATH_MAX];
    tokenizer_find_file(work->tokenizer_path, file);
    TRY(cache_stamp(file, stamp, error));
    const char *folder = dirname(file);
    for (size_t i = 0; i < COUNT_OF(companions); i++) {
        snprintf(path, sizeof path, "%s/%s", folder, companions[i]);
        if (access(path, F_OK) == 0)
            TRY(cache_stamp(path, stamp, error));
    }
    struct chat_files files = {*stamp};
    TRY(chat_files_list(work->request->path, &files, error));
    *stamp = files.stamp;
    return EBB_OK;
}

ebb_status chat_cache_open(const struct source_request *request, const char *tokenizer_path,
                           struct cache *cache, ebb_error *error)
{
    *cache = (struct cache){0};
    struct preparing work = {request, tokenizer_path};
    struct cache_key key = {"chats2"};
    TRY(find_stamp(&work, &key.stamp, error));
    return cache_open(request, &key, prepare, &work, cache, error);
}
