/* Reads the cached chats as padded arrays, or one at a time. */
#include "data/chat/store.h"

#include "base/sizes.h"
#include "data/binding/data.h"
#include "data/chat/sample.h"
#include "data/text/tokenizer.h"
#include "ops/training/loss.h"

#define PIECE_IDS 512

/* The context of an array, whose file and offset are those of the ids. */
struct stored_chats {
    enum chat_view view;
    bool trains_prompts;
    uint64_t index_offset;
    uint64_t room_bytes;     /* for the tokenizer */
    uint64_t known_chat;     /* whose entry was read last; UINT64_MAX at first */
    struct chat_entry entry; /* that entry */
    char tokenizer_path[];
};

static ebb_status find_entry(const struct array *array, uint64_t chat, struct chat_entry *entry,
                             ebb_error *error)
{
    struct stored_chats *chats = array->context;
    if (chat != chats->known_chat) {
        TRY(file_read(&array->file, chats->index_offset + chat * sizeof *entry, entry,
                      sizeof *entry, error));
        chats->known_chat = chat;
        chats->entry = *entry;
    }
    *entry = chats->entry;
    return EBB_OK;
}

static ebb_status read_ids(const struct array *array, uint64_t first, size_t count, uint32_t *ids,
                           ebb_error *error)
{
    return file_read(&array->file, array->offset + first * sizeof *ids, ids, count * sizeof *ids,
                     error);
}

static bool is_trained(const struct stored_chats *chats, uint32_t stored)
{
    return chats->trains_prompts || (stored & CHAT_ID_IN_ANSWER);
}

/* At most PIECE_IDS positions of one chat. */
static ebb_status read_piece(const struct array *array, uint64_t chat, uint64_t position,
                             size_t count, int32_t *values, ebb_error *error)
{
    const struct stored_chats *chats = array->context;
    struct chat_entry entry;
    TRY(find_entry(array, chat, &entry, error));
    size_t real = position < entry.count ? MIN(count, entry.count - position) : 0;
    uint32_t ids[PIECE_IDS];
    if (real)
        TRY(read_ids(array, entry.first + position, real, ids, error));
    for (size_t i = 0; i < real; i++) {
        bool is_hidden = chats->view == CHAT_VIEW_LABELS && !is_trained(chats, ids[i]);
        int32_t id = (int32_t)(ids[i] & ~CHAT_ID_IN_ANSWER);
        values[i] = chats->view == CHAT_VIEW_MASK ? 1 : is_hidden ? IGNORED_LABEL : id;
    }
    for (size_t i = real; i < count; i++)
        values[i] = chats->view == CHAT_VIEW_LABELS ? IGNORED_LABEL : 0;
    return EBB_OK;
}

static ebb_status read_padded(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error)
{
    uint64_t length = array_sample_elements(array);
    for (size_t done = 0, run; done < count; done += run) {
        int32_t values[PIECE_IDS];
        uint64_t position = (first + done) % length;
        run = MIN(MIN(count - done, length - position), PIECE_IDS);
        TRY(read_piece(array, (first + done) / length, position, run, values, error));
        dtype_convert(dtype, (char *)elements + done * dtype_bytes(dtype), DTYPE_I32, values, run);
    }
    return EBB_OK;
}

static void advise(const struct array *array, uint64_t first, uint64_t count, file_advice advice)
{
    uint64_t length = array_sample_elements(array);
    struct chat_entry from, to;
    if (count && find_entry(array, first / length, &from, NULL) == EBB_OK &&
        find_entry(array, (first + count - 1) / length, &to, NULL) == EBB_OK)
        advice(&array->file, array->offset + from.first * sizeof(uint32_t),
               (to.first + to.count - from.first) * sizeof(uint32_t));
}

ebb_status chat_array_open(const struct source_request *request, const struct cache *cache,
                           const char *tokenizer_path, enum chat_view view, int64_t length,
                           struct array *array, ebb_error *error)
{
    TRY(cache_array(cache, CHAT_IDS_SECTION, DTYPE_I32, array, error));
    size_t path_bytes = strlen(tokenizer_path) + 1;
    struct stored_chats *chats = malloc(sizeof *chats + path_bytes);
    if (!chats)
        return fail_memory(error);
    *chats = (struct stored_chats){view, request->options->trains_prompts,
                                   cache->sections[CHAT_INDEX_SECTION].offset, request->room_bytes,
                                   UINT64_MAX};
    memcpy(chats->tokenizer_path, tokenizer_path, path_bytes);
    array->shape = SHAPE((int64_t)chat_cache_count(cache), length);
    array->fingerprint += 2 * view + chats->trains_prompts;
    array->context = chats;
    array->release = free;
    array->read = read_padded;
    array->advise = advise;
    return EBB_OK;
}

/* ---- One chat ---- */

bool data_holds_chats(const ebb_data *data)
{
    return data && data->inputs[data->main_slot].array.read == read_padded;
}

ebb_status data_chat_sample(const ebb_data *data, uint64_t position, struct chat_sample *sample,
                            ebb_error *error)
{
    *sample = (struct chat_sample){0};
    if (!data_holds_chats(data) || position >= data->catalog.part.count)
        return fail(error, EBB_INVALID, "the data has no chat number %llu",
                    (unsigned long long)position);
    const struct array *array = &data->inputs[data->main_slot].array;
    struct chat_entry entry;
    TRY(find_entry(array, subset_member(&data->catalog.part, position), &entry, error));
    *sample = (struct chat_sample){calloc(entry.count, sizeof *sample->ids),
                                   calloc(entry.count, sizeof *sample->is_trained),
                                   entry.count,
                                   entry.answer_first,
                                   entry.answer_end,
                                   entry.line};
    if (!sample->ids || !sample->is_trained)
        return fail_memory(error);
    TRY(read_ids(array, entry.first, entry.count, sample->ids, error));
    for (size_t i = 0; i < entry.count; i++) {
        sample->is_trained[i] = i > 0 && is_trained(array->context, sample->ids[i]);
        sample->ids[i] &= ~CHAT_ID_IN_ANSWER;
    }
    return EBB_OK;
}

void chat_sample_free(struct chat_sample *sample)
{
    free(sample->ids);
    free(sample->is_trained);
    *sample = (struct chat_sample){0};
}

static ebb_status visit_sample(struct tokenizer *tokenizer, const struct chat_sample *sample,
                               ebb_token_visitor visit, void *context, ebb_error *error)
{
    for (size_t i = 0; i < sample->count; i++) {
        uint32_t id = sample->ids[i];
        struct text piece = tokenizer_spelling(tokenizer, id);
        if (!tokenizer_is_special(tokenizer, id))
            TRY(tokenizer_decode(tokenizer, id, i == 0, &piece, error));
        TRY(visit(context, id, piece.bytes, piece.length, sample->is_trained[i], error));
    }
    return EBB_OK;
}

ebb_status ebb_data_visit_chat(const ebb_data *data, uint64_t position, ebb_token_visitor visit,
                               void *context, ebb_error *error)
{
    if (!data || !visit)
        return fail(error, EBB_INVALID, "%s was given a NULL pointer", __func__);
    struct chat_sample sample;
    struct tokenizer *tokenizer = NULL;
    ebb_status status = data_chat_sample(data, position, &sample, error);
    const struct stored_chats *chats = data->inputs[data->main_slot].array.context;
    if (status == EBB_OK)
        status = tokenizer_open(chats->tokenizer_path, chats->room_bytes, (struct id_sink){0},
                                &tokenizer, error);
    if (status == EBB_OK)
        status = visit_sample(tokenizer, &sample, visit, context, error);
    tokenizer_close(tokenizer);
    chat_sample_free(&sample);
    return status;
}
