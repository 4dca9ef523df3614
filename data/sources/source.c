#include "data/sources/source.h"

#include "base/ceiling.h"
#include "base/sizes.h"
#include "data/arrays/memory.h"
#include "data/chat/chats.h"
#include "data/photos/enclosing.h"
#include "data/photos/photos.h"
#include "data/sentences/sentences.h"
#include "data/table/table.h"
#include "data/text/text.h"
#include "data/text/tokenizer.h"
#include "model/classes.h"

#include <jansson.h>
#include <string.h>

#define MAX_LISTED_CLASSES 8

/* A list of names is in jansson's values, and in its text, whose buffer doubles. */
#define COPIES_OF_A_NAME 4
#define JSON_VALUE_BYTES 80

static const struct source *const sources[] = {
    &memory_source,     &sentence_source, &chats_source,  &table_source,
    &token_file_source, &text_source,     &photos_source, NULL,
};

void source_choose_split(const struct source_request *request, struct catalog *catalog)
{
    const struct ebb_data_options *options = request->options;
    enum wanted_split held_out = options->validation ? WANTED_VALIDATION : WANTED_TEST;
    catalog_choose_split(catalog, options->held_out ? held_out : WANTED_TRAINING,
                         !options->unlabelled);
}

/* `chosen` is NULL if no source has the path. */
static ebb_status refuse_unread_options(const struct source_request *request,
                                        const struct source *chosen, ebb_error *error)
{
    for (const struct source *const *other = sources; *other; other++)
        if (*other != chosen && (*other)->refuse_options)
            TRY((*other)->refuse_options(request, error));
    return EBB_OK;
}

const struct source *source_of(const struct source_request *request)
{
    const struct source *const *source = sources;
    while (*source && !(*source)->claims(request))
        source++;
    return *source;
}

enum ebb_data_kind source_kind(const struct source_request *request)
{
    const struct source *source = strcmp(request->path, SYNTHETIC_PATH) ? source_of(request) : NULL;
    return !source ? EBB_DATA_ARRAYS : source->kind_of ? source->kind_of(request) : source->kind;
}

static bool is_named_as_data(const struct member *member, const struct model *model)
{
    bool is_data = member->role != ARRAY_OTHER;
    for (size_t i = 0; model && i < model->inputs.count; i++)
        is_data |= !strcmp(member->key, name_meaning(model->inputs.items[i]->name).key);
    return is_data;
}

bool source_finds_arrays(const struct source_request *request)
{
    struct catalog catalog;
    bool is_found = false;
    if (catalog_open(request->path, false, NULL, &catalog, NULL) == EBB_OK)
        FOR_EACH (member, &catalog.members)
            is_found |= is_named_as_data(member, request->recipe_model);
    catalog_close(&catalog);
    return is_found;
}

const char *source_tokenizer(const struct source_request *request)
{
    const struct model *model = request->recipe_model;
    return request->options->tokenizer || !model ? request->options->tokenizer
                                                 : tokenizer_path_of(model);
}

/* In an exported model, a learned table of positions goes by one of a few names. */
int64_t source_most_positions(const struct model *model, int64_t most)
{
    if (model->most_positions)
        most = MIN(most, model->most_positions);
    FOR_EACH (entry, &model->tensors) {
        const struct model_tensor *table = *entry;
        if (table->payload.kind != PAYLOAD_NONE && table->shape.rank == 2 &&
            table->shape.dims[0] > 1 &&
            (strstr(table->name, "wpe") || strstr(table->name, "position_embed") ||
             strstr(table->name, "pos_emb")))
            most = MIN(most, table->shape.dims[0]);
    }
    return most;
}

ebb_status source_open(const struct source_request *request, struct catalog *catalog,
                       ebb_error *error)
{
    if (!strcmp(request->path, SYNTHETIC_PATH))
        return refuse_unread_options(request, NULL, error);
    const struct ebb_data_options *options = request->options;
    const struct source *source = source_of(request);
    if (source) {
        TRY(catalog_start(request->path, options->scratch_dir, catalog, error));
        TRY(source->open(request, catalog, error));
    } else {
        ebb_status status =
            catalog_open(request->path, options->held_out, options->scratch_dir, catalog, error);
        if (status == EBB_INVALID && !catalog->members.count)
            TRY(refuse_half_of_photo_set(request->path, error));
        TRY(status);
        if (options->cache_dir &&
            !(catalog->cache_dir = region_string(&catalog->region, options->cache_dir)))
            return fail_memory(error);
    }
    source_choose_split(request, catalog);
    return refuse_unread_options(request, source, error);
}

static bool add_class(struct catalog *catalog, const char *name)
{
    const char *copy = region_string(&catalog->region, name);
    return copy && vector_push(&catalog->classes, copy);
}

static ebb_status adopt_list(const struct model *model, const char *text, struct catalog *catalog,
                             ebb_error *error)
{
    if (!text || catalog->classes.count)
        return EBB_OK;
    if (!ceiling_allows(COPIES_OF_A_NAME * strlen(text)))
        return fail_memory(error);
    json_t *list = json_loads(text, 0, NULL);
    bool is_list = json_is_array(list), has_memory = true;
    for (size_t i = 0; i < json_array_size(list) && is_list && has_memory; i++) {
        const char *name = json_string_value(json_array_get(list, i));
        is_list = name != NULL;
        has_memory = !name || add_class(catalog, name);
    }
    json_decref(list);
    if (!is_list)
        return fail(error, EBB_INVALID, "%s: its metadata %s is not a JSON list of names",
                    model->source, EBB_CLASSES_KEY);
    return has_memory ? EBB_OK : fail_memory(error);
}

ebb_status source_adopt_classes(const struct model *model, struct catalog *catalog,
                                ebb_error *error)
{
    return adopt_list(model, model ? model_metadata(model, EBB_CLASSES_KEY) : NULL, catalog, error);
}

static ebb_status fail_unknown_class(const struct source_request *request, const char *name,
                                     const struct catalog *catalog, ebb_error *error)
{
    error_set(error, EBB_INVALID,
              "%s has the class '%s', which is not among the %zu that the model learns: ",
              request->path, name, catalog->classes.count);
    for (size_t i = 0; i < MIN(catalog->classes.count, MAX_LISTED_CLASSES); i++)
        error_append(error, "%s%s", i ? ", " : "", catalog->classes.items[i]);
    error_append(error, "%s. To learn other classes, train on data that has them, with --new-head",
                 catalog->classes.count > MAX_LISTED_CLASSES ? " and more" : "");
    return EBB_INVALID;
}

static ebb_status match_classes(const struct source_request *request, const char *const *names,
                                size_t count, const struct catalog *catalog, int64_t *numbers,
                                ebb_error *error)
{
    struct table known = {0};
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < catalog->classes.count && status == EBB_OK; i++)
        if (!table_put(&known, fingerprint_text(catalog->classes.items[i], 0), i))
            status = fail_memory(error);
    for (size_t i = 0; i < count && status == EBB_OK; i++) {
        uint64_t number = 0;
        if (!table_get(&known, fingerprint_text(names[i], 0), &number))
            status = fail_unknown_class(request, names[i], catalog, error);
        numbers[i] = (int64_t)number;
    }
    table_free(&known);
    return status;
}

static ebb_status remember_classes(struct catalog *catalog, ebb_error *error)
{
    uint64_t bytes = 0;
    FOR_EACH (name, &catalog->classes)
        bytes += COPIES_OF_A_NAME * strlen(*name) + JSON_VALUE_BYTES;
    if (!ceiling_allows(bytes))
        return fail_memory(error);
    json_t *list = json_array();
    FOR_EACH (name, &catalog->classes) {
        if (list && json_array_append_new(list, json_string(*name))) {
            json_decref(list);
            return fail(error, EBB_INVALID,
                        "%s: the name of the class '%s' is not UTF-8. Rename it", catalog->path,
                        *name);
        }
    }
    char *text = json_dumps(list, 0);
    json_decref(list);
    ebb_status status =
        text ? catalog_remember(catalog, EBB_CLASSES_KEY, text, error) : fail_memory(error);
    free(text);
    return status;
}

ebb_status source_number_classes(const struct source_request *request, const char *const *names,
                                 size_t count, struct catalog *catalog, int64_t *numbers,
                                 ebb_error *error)
{
    TRY(source_adopt_classes(request->model, catalog, error));
    if (catalog->classes.count)
        return match_classes(request, names, count, catalog, numbers, error);
    /* Another program's list that has all these names is the order that the model learned. */
    bool takes_hints = request->model && !request->options->ignores_metadata_hints;
    char *listed = takes_hints ? model_find_class_list(request->model, names, count) : NULL;
    ebb_status status = adopt_list(request->model, listed, catalog, error);
    free(listed);
    TRY(status);
    if (catalog->classes.count) {
        TRY(match_classes(request, names, count, catalog, numbers, error));
        return remember_classes(catalog, error);
    }
    for (size_t i = 0; i < count; i++) {
        if (!add_class(catalog, names[i]))
            return fail_memory(error);
        numbers[i] = (int64_t)i;
    }
    return remember_classes(catalog, error);
}

unsigned long long source_least_budget_mib(const struct source_request *request, uint64_t bytes)
{
    return (request->held_bytes + bytes) / MIB + 2;
}

ebb_status source_check_room(const struct source_request *request, uint64_t bytes, const char *task,
                             ebb_error *error)
{
    if (bytes <= request->room_bytes)
        return EBB_OK;
    return fail(error, EBB_NO_PLAN, "%s takes %s, and the budget leaves %s. Try --budget %lluM",
                task, format_bytes(bytes).text, format_bytes(request->room_bytes).text,
                source_least_budget_mib(request, bytes));
}

void source_notify(const struct source_request *request, const char *format, ...)
{
    if (!request->options->notify)
        return;
    ebb_error text; /* for its treatment of names from files */
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&text, EBB_OK, format, arguments);
    va_end(arguments);
    request->options->notify(request->options->notify_context, text.message);
}
