#include "data/chat/chats.h"

#include "base/sizes.h"
#include "data/boxes/annotations.h"
#include "data/chat/rows.h"
#include "data/chat/store.h"
#include "data/sources/needs.h"
#include "data/split.h"
#include "data/text/documents.h"

#define BLOCK_ENTRIES 256

/* For estimates: what a template adds to a chat, and the tokenizer's buffers. */
#define TEMPLATE_TOKENS 256
#define TOKENIZING_BYTES (2 * MIB)

/* Version 1 trained on the "text" of such a row, and a run that it began goes on doing so. */
static bool claims_chats(const struct source_request *request)
{
    const struct ebb_data_options *options = request->options;
    if (options->text_keys || options->label_column)
        return false;
    /* A table or a folder is other data, unless the model reads text. */
    if (!path_has_suffix(request->path, RECORD_SUFFIXES) &&
        (!source_tokenizer(request) || options->columns || options->window))
        return false;
    /* The search for a chat would read all of a COCO file, which is one vast object. */
    if (!source_tokenizer(request) && annotations_claim_file(request->path))
        return false;
    enum chat_evidence evidence = chat_file_evidence(request->path);
    return evidence == CHATS_LIKELY ||
           (evidence == CHATS_BESIDE_TEXT && !options->splits_by_position);
}

/* ---- Length ---- */

struct length_limit {
    uint64_t tokens;
    bool is_exact;      /* samples have this length, however short the chats are */
    const char *source; /* for messages */
};

static uint64_t context_length(const struct model *model)
{
    json_t *config = model->config_text ? json_loads(model->config_text, 0, NULL) : NULL;
    json_int_t length = json_integer_value(json_object_get(config, "max_position_embeddings"));
    json_decref(config);
    length = model->most_positions ? model->most_positions : length;
    return length > 0 ? (uint64_t)length : UINT64_MAX;
}

static ebb_status find_limit(const struct source_request *request, struct length_limit *limit,
                             ebb_error *error)
{
    const struct shape *input = &request->model->inputs.items[0]->shape;
    uint64_t given = MIN(request->options->sequence_length, INT32_MAX);
    uint64_t fixed = input->rank == 2 && input->dims[1] > 0 ? (uint64_t)input->dims[1] : 0;
    if (given && fixed && given != fixed)
        return fail(error, EBB_INVALID, "%s takes sequences of %llu tokens. Leave out --seq-len",
                    request->model->source, (unsigned long long)fixed);
    if (given || fixed)
        *limit =
            (struct length_limit){given ? given : fixed, true,
                                  given ? "the length that was asked for" : "the model's length"};
    else
        *limit =
            (struct length_limit){context_length(request->model), false, "the model's context"};
    return EBB_OK;
}

/* What a pass over the index finds. */
struct survey {
    const struct cache *cache;
    uint64_t limit;
    struct subset *part; /* loses the chats that are too long; may be NULL */
    uint64_t longest;    /* of those that fit */
    uint64_t longest_of_all;
    uint64_t too_long, first_long_line, unread_tools; /* in the part */
    uint64_t tokens;                                  /* of what is left of the part */
};

static void survey_chat(struct survey *survey, uint64_t chat, const struct chat_entry *entry)
{
    bool fits = entry->count <= survey->limit;
    survey->longest_of_all = MAX(survey->longest_of_all, entry->count);
    survey->longest = MAX(survey->longest, fits ? entry->count : 0);
    if (!survey->part || !subset_has(survey->part, chat))
        return;
    survey->unread_tools += entry->has_unread_tools;
    survey->tokens += fits ? entry->count : 0;
    if (fits)
        return;
    if (!survey->too_long++)
        survey->first_long_line = entry->line;
    survey->part->words[chat / 64].bits &= ~(UINT64_C(1) << chat % 64);
}

static ebb_status read_entries(const struct cache *cache, uint64_t first, size_t count,
                               struct chat_entry *entries, ebb_error *error)
{
    return cache_read(cache, CHAT_INDEX_SECTION, first * sizeof *entries, entries,
                      count * sizeof *entries, error);
}

static ebb_status survey_chats(struct survey *survey, ebb_error *error)
{
    uint64_t total = chat_cache_count(survey->cache);
    for (uint64_t first = 0; first < total; first += BLOCK_ENTRIES) {
        struct chat_entry entries[BLOCK_ENTRIES];
        size_t count = MIN(total - first, BLOCK_ENTRIES);
        TRY(read_entries(survey->cache, first, count, entries, error));
        for (size_t i = 0; i < count; i++)
            survey_chat(survey, first + i, &entries[i]);
    }
    return EBB_OK;
}

/* The first data that a model is opened with fixes its length, so that covers the later data too.
 */
static ebb_status cover_validation(const struct source_request *request, const char *tokenizer,
                                   struct survey *survey, ebb_error *error)
{
    struct source_request other = *request;
    other.path = request->options->validation_path;
    if (!other.path || !claims_chats(&other))
        return EBB_OK;
    struct cache cache;
    struct survey more = {&cache, survey->limit};
    ebb_status status = chat_cache_open(&other, tokenizer, &cache, error);
    if (status == EBB_OK)
        status = survey_chats(&more, error);
    cache_close(&cache);
    survey->longest = MAX(survey->longest, more.longest);
    return status;
}

static ebb_status tell_of_survey(const struct source_request *request, const struct survey *survey,
                                 const struct length_limit *limit, ebb_error *error)
{
    const char *path = request->path;
    unsigned long long kept = survey->part->count, tokens = limit->tokens;
    if (!kept)
        return fail(error, EBB_INVALID,
                    "%s: every chat has more tokens than %s, %llu, and none is cut. The longest "
                    "has %llu. Shorten them, or allow more with --seq-len",
                    path, limit->source, tokens, (unsigned long long)survey->longest_of_all);
    source_notify(request, "%s: %llu chat%s%s, of %llu tokens on average", path, kept,
                  kept == 1 ? "" : "s", split_is_whole(request->options) ? "" : " in this part",
                  (unsigned long long)(survey->tokens + kept / 2) / kept);
    if (survey->too_long)
        source_notify(request,
                      "%s: left out %llu of the chats, which have more tokens than %s, %llu. The "
                      "first is on line %llu, and the longest has %llu",
                      path, (unsigned long long)survey->too_long, limit->source, tokens,
                      (unsigned long long)survey->first_long_line,
                      (unsigned long long)survey->longest_of_all);
    if (survey->unread_tools)
        source_notify(request,
                      "%s: the model does not see the tools that %llu of the chats list, since its "
                      "template has no place for them",
                      path, (unsigned long long)survey->unread_tools);
    return EBB_OK;
}

/* ---- The source ---- */

static ebb_status hash_exchanges(const void *cache, uint64_t first, size_t count, uint64_t *keys,
                                 ebb_error *error)
{
    return cache_read(cache, CHAT_SIDES_SECTION, first * sizeof *keys, keys, count * sizeof *keys,
                      error);
}

static ebb_status hash_chats(const void *cache, uint64_t first, size_t count, uint64_t *keys,
                             ebb_error *error)
{
    const struct cache_records index = {CHAT_INDEX_SECTION, sizeof(struct chat_entry),
                                        offsetof(struct chat_entry, key)};
    return cache_read_keys(cache, index, first, count, keys, error);
}

static ebb_status offer_arrays(const struct source_request *request, const struct cache *cache,
                               const char *tokenizer, uint64_t length, struct catalog *catalog,
                               ebb_error *error)
{
    static const char *const names[] = {"input_ids", "labels", "attention_mask"};
    TRY(cache_seal(cache, CHAT_IDS_SECTION, catalog, error));
    TRY(cache_seal(cache, CHAT_INDEX_SECTION, catalog, error));
    catalog->is_parted = true;
    size_t count = model_padding_mask(request->model) >= 0 ? 3 : 2;
    for (size_t view = 0; view < count; view++) {
        struct array array = {0};
        ebb_status status = chat_array_open(request, cache, tokenizer, (enum chat_view)view,
                                            (int64_t)length, &array, error);
        if (status == EBB_OK)
            status = catalog_offer(catalog, names[view], &array, error);
        array_close(&array);
        TRY(status);
    }
    return EBB_OK;
}

static ebb_status offer_chats(const struct source_request *request, const struct cache *cache,
                              const char *tokenizer, struct catalog *catalog, ebb_error *error)
{
    struct length_limit limit;
    TRY(find_limit(request, &limit, error));
    struct split_samples chats = {
        chat_cache_count(cache), request->options->splits_whole_chats ? hash_chats : hash_exchanges,
        cache};
    TRY(split_choose(request, &chats, &catalog->part, error));
    struct survey survey = {cache, limit.tokens, &catalog->part};
    TRY(survey_chats(&survey, error));
    subset_count(&catalog->part);
    TRY(tell_of_survey(request, &survey, &limit, error));
    if (!limit.is_exact)
        TRY(cover_validation(request, tokenizer, &survey, error));
    return offer_arrays(request, cache, tokenizer, limit.is_exact ? limit.tokens : survey.longest,
                        catalog, error);
}

static ebb_status open_chats(const struct source_request *request, struct catalog *catalog,
                             ebb_error *error)
{
    const char *tokenizer = source_tokenizer(request);
    enum ebb_loss loss = request->options->loss;
    char file[PATH_MAX];
    if (!request->model)
        return fail(error, EBB_INVALID, "%s holds chats, which have no classes for --new-head",
                    request->path);
    if (!tokenizer || !tokenizer_find_file(tokenizer, file))
        return fail(error, EBB_INVALID,
                    "%s holds chats, which need a language model and its tokenizer.json. Download "
                    "that file too, or give --tokenizer",
                    request->path);
    if (loss != EBB_LOSS_AUTO && loss != EBB_LOSS_CAUSAL_LM)
        return fail(error, EBB_INVALID, "%s holds chats, whose loss is causal-lm. Leave out --loss",
                    request->path);
    struct chat_files files = {0};
    TRY(chat_files_list(request->path, &files, error));
    if (files.passed_over)
        source_notify(request, "%s: passed over %llu of the .json files, which hold no chats",
                      request->path, (unsigned long long)files.passed_over);
    struct cache cache;
    ebb_status status = chat_cache_open(request, tokenizer, &cache, error);
    if (status == EBB_OK)
        status = offer_chats(request, &cache, tokenizer, catalog, error);
    cache_close(&cache);
    return status;
}

const struct source chats_source = {claims_chats, open_chats, .kind = EBB_DATA_CHATS};

/* A token has a byte at least, so the longest row bounds the length. */
ebb_status chats_find_needs(const struct source_request *request, struct source_needs *needs,
                            ebb_error *error)
{
    struct chat_file_sizes largest;
    chat_file_measure(request->path, &largest, NULL); /* a broken row is for preparing to name */
    uint64_t length = request->options->sequence_length;
    if (!length)
        length = MIN(largest.row_bytes + TEMPLATE_TOKENS,
                     request->model ? context_length(request->model) : UINT64_MAX);
    needs->sample = SHAPE((int64_t)MIN(length, INT32_MAX));
    needs->preparing_bytes = TOKENIZING_BYTES + chat_preparing_bytes(largest.room_bytes);
    const char *tokenizer = source_tokenizer(request);
    return tokenizer ? text_add_tokenizer_need(tokenizer, &needs->preparing_bytes, error) : EBB_OK;
}
