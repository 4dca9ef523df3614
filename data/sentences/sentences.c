#include "data/sentences/sentences.h"

#include "base/sizes.h"
#include "data/chat/chats.h"
#include "data/split.h"
#include "data/table/table.h"
#include "data/text/documents.h"
#include "model/targets.h"

#include <inttypes.h>
#include <jansson.h>
#include <malloc.h>
#include <stdio.h>

/* A model learns at no shorter a length, so that it is ready for longer sentences than it has seen.
 * Length buckets keep the padding from costing time. */
#define LEAST_LENGTH 128

/* For a model that does not show how many positions it has. */
#define USUAL_MOST_LENGTH 512

#define BLOCK_ENTRIES 512
#define MAX_LISTED_CLASSES 12

/* The rank of the model's scores: 2 for those of a whole text, 3 for those of each token. */
static int output_rank(const struct model *model)
{
    const struct model_tensor *output = model ? model_main_output(model) : NULL;
    return output ? output->shape.rank : 0;
}

static bool claims(const struct source_request *request)
{
    const struct ebb_data_options *options = request->options;
    const struct model *model = request->recipe_model;
    const char *path = request->path;
    if (options->text)
        return true;
    bool has_learned = model && model_metadata(model, EBB_SENTENCES_KEY);
    if (!has_learned && !source_tokenizer(request))
        return false;
    bool is_table = path_has_suffix(path, TABLE_SUFFIXES) ||
                    (folder_holds_logs(path) && !source_finds_arrays(request));
    if (options->label_column)
        return !path_has_suffix(path, ".npy .npz .xlsx .xls .ods");
    /* A language model takes no table but of chats, and choose() tells what it does take. */
    if (!options->tokenizer && output_rank(model) > 2 && path_has_suffix(path, TABLE_SUFFIXES))
        return !chats_source.claims(request);
    bool classifies = has_learned || (model && model->location && output_rank(model) == 2);
    return classifies && (is_table || path_has_suffix(path, DOCUMENT_SUFFIXES " .json"));
}

/* ---- What is read ---- */

static const char *chosen_text(const char *given, const json_t *saved, const char *key,
                               const char *usual)
{
    const char *known = json_string_value(json_object_get(saved, key));
    return given ? given : known ? known : usual;
}

/* 0 unless the model's input has one length only. */
static uint64_t fixed_length(const struct model *model)
{
    const struct model_tensor *input = model ? model->inputs.items[0] : NULL;
    bool is_fixed = input && input->shape.rank == 2 && !model_dim_name(input, 1);
    return is_fixed ? (uint64_t)MAX(input->shape.dims[1], 0) : 0;
}

static ebb_status choose(struct sentence_set *set, const json_t *saved, ebb_error *error)
{
    const struct source_request *request = set->request;
    const struct ebb_data_options *options = request->options;
    const struct model *model = request->recipe_model;
    char file[PATH_MAX];
    set->tokenizer = source_tokenizer(request);
    if (!set->tokenizer || (!options->tokenizer && !tokenizer_find_file(set->tokenizer, file)))
        return fail(error, EBB_INVALID,
                    "%s is text, and the model came without a tokenizer. Give --tokenizer its "
                    "tokenizer.json",
                    request->path);
    if (output_rank(model) > 2)
        return fail(error, EBB_INVALID,
                    "%s gives scores for each token, and none for a whole text. To classify text, "
                    "take an encoder such as MiniLM or DistilBERT. To teach it answers, write a "
                    ".jsonl file with lines like {\"prompt\": \"...\", \"completion\": \"...\"}, "
                    "or name the columns prompt and completion",
                    model->source);
    if (options->columns || options->time_column || options->window || options->stride)
        return fail(error, EBB_INVALID,
                    "--columns, --time, --window and --stride are for tables of numbers. "
                    "--text-key names the column of text");
    if (options->text && !options->unlabelled)
        return fail(error, EBB_INVALID, "--text has no label, and serves only to predict");
    set->text_keys = chosen_text(options->text_keys, saved, "text", "text");
    set->label =
        options->unlabelled ? NULL : chosen_text(options->label_column, saved, "label", "label");
    set->length = options->sequence_length ? options->sequence_length
                  : fixed_length(model)
                      ? fixed_length(model)
                      : (uint64_t)MAX(json_integer_value(json_object_get(saved, "length")), 0);
    int64_t positions = model ? source_most_positions(model, USUAL_MOST_LENGTH) : USUAL_MOST_LENGTH;
    set->most_length = MAX((uint64_t)positions, set->length);
    return options->text ? EBB_OK : logs_list(request->path, &set->files, error);
}

static ebb_status open_cache(struct sentence_set *set, ebb_error *error)
{
    const struct source_request *request = set->request;
    struct cache_key key = {"sentences3", set->most_length, .is_transient = request->options->text};
    key.settings = fingerprint_text(set->label ? set->label : "",
                                    fingerprint_text(set->text_keys, key.settings));
    TRY(tokenizer_stamp(set->tokenizer, &key.stamp, error));
    FOR_EACH (path, &set->files.paths) {
        key.stamp = fingerprint_text(basename(*path), key.stamp);
        TRY(cache_stamp(*path, &key.stamp, error));
    }
    TRY(cache_open(request, &key, sentences_prepare, set, &set->cache, error));
    return cache_read(&set->cache, SENTENCE_SUMMARY, 0, &set->summary, sizeof set->summary, error);
}

static uint64_t frame_length(const struct sentence_set *set)
{
    return set->summary.frame.opening_count + set->summary.frame.closing_count;
}

/* A decoder finds a text's last token by the padding that its configuration names. */
static void take_models_padding(struct sentence_set *set)
{
    const struct model *model = set->request->recipe_model;
    json_t *config = model && model->config_text ? json_loads(model->config_text, 0, NULL) : NULL;
    const json_t *pad = json_object_get(config, "pad_token_id");
    if (json_is_integer(pad) && (uint64_t)json_integer_value(pad) < INT32_MAX)
        set->summary.frame.pad_id = (uint32_t)json_integer_value(pad);
    json_decref(config);
}

/* Where nothing has set it, it holds the longest sentence, as far as the model can. */
static ebb_status settle_length(struct sentence_set *set, ebb_error *error)
{
    uint64_t needed = MAX(set->summary.longest + frame_length(set), LEAST_LENGTH);
    if (!set->length)
        set->length = MIN(floor_power_of_two(2 * needed - 1), set->most_length);
    if (set->length > frame_length(set))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "a length of %" PRIu64 " leaves no room beside the special tokens. Raise --seq-len",
                set->length);
}

struct hex {
    char text[17];
};

static struct hex vocabulary_name(const struct sentence_set *set)
{
    struct hex name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64, set->summary.vocabulary);
    return name;
}

static ebb_status check_vocabulary(const struct sentence_set *set, const json_t *saved,
                                   ebb_error *error)
{
    const char *learned = json_string_value(json_object_get(saved, "vocabulary"));
    if (!learned || !strcmp(learned, vocabulary_name(set).text))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "the model was trained with another vocabulary than that of %s. Give --tokenizer "
                "the one that it was trained with",
                set->tokenizer);
}

/* ---- What is offered ---- */

static ebb_status hash_sentences(const void *cache, uint64_t first, size_t count, uint64_t *keys,
                                 ebb_error *error)
{
    const struct cache_records entries = {SENTENCE_ENTRIES, sizeof(struct sentence_entry),
                                          offsetof(struct sentence_entry, key)};
    return cache_read_keys(cache, entries, first, count, keys, error);
}

static ebb_status choose_part(const struct sentence_set *set, struct catalog *catalog,
                              ebb_error *error)
{
    if (!split_is_by_contents(set->request->options))
        return EBB_OK;
    catalog->is_parted = true;
    struct split_samples samples = {set->summary.count, hash_sentences, &set->cache};
    struct array labels = {0};
    ebb_status status = EBB_OK;
    if (set->request->options->stratifies && set->label) {
        status = sentences_array(set, SENTENCE_LABELS, NULL, &labels, error);
        samples.labels = &labels;
    }
    if (status == EBB_OK)
        status = split_choose(set->request, &samples, &catalog->part, error);
    array_close(&labels);
    return status;
}

static ebb_status offer(const struct sentence_set *set, enum sentence_column column,
                        const char *name, struct catalog *catalog, ebb_error *error)
{
    int64_t *numbers = NULL;
    struct array array = {0};
    if (column == SENTENCE_LABELS)
        TRY(sentences_number_classes(set, catalog, &numbers, error));
    ebb_status status = sentences_array(set, column, numbers, &array, error);
    if (status == EBB_OK)
        return catalog_offer(catalog, name, &array, error);
    array_close(&array);
    return status;
}

/* The mask goes under the name that the model has for it. */
static ebb_status offer_all(const struct sentence_set *set, struct catalog *catalog,
                            ebb_error *error)
{
    const struct model *model = set->request->model;
    int mask = model ? model_padding_mask(model) : -1;
    TRY(offer(set, SENTENCE_TOKENS, model && !model_find(model, "input_ids") ? "x" : "input_ids",
              catalog, error));
    if (mask >= 0)
        TRY(offer(set, SENTENCE_MASK, model->inputs.items[mask]->name, catalog, error));
    if (set->label)
        return offer(set, SENTENCE_LABELS, "labels", catalog, error);
    return cache_array(&set->cache, SENTENCE_TEXTS, DTYPE_U8, &catalog->sample_texts, error);
}

static ebb_status count_cut(const struct sentence_set *set, uint64_t *cut, ebb_error *error)
{
    uint64_t room = set->length - frame_length(set), count = set->summary.count;
    for (uint64_t first = 0; set->summary.longest > room && first < count; first += BLOCK_ENTRIES) {
        struct sentence_entry entries[BLOCK_ENTRIES];
        size_t run = MIN(count - first, BLOCK_ENTRIES);
        TRY(sentences_read_entries(set, first, run, entries, error));
        for (size_t i = 0; i < run; i++)
            *cut += entries[i].length > room;
    }
    return EBB_OK;
}

/* The classes are listed, so that a mistyped one shows. */
static ebb_status describe(const struct sentence_set *set, const struct catalog *catalog,
                           ebb_error *error)
{
    const struct source_request *request = set->request;
    const struct sentence_summary *summary = &set->summary;
    if (!request->model || request->options->part_from > 0)
        return EBB_OK;
    ebb_error text;
    error_set(&text, EBB_OK, "%s: %" PRIu64 " sentence%s of up to %" PRIu64 " tokens",
              request->path, summary->count, summary->count == 1 ? "" : "s",
              summary->longest + frame_length(set));
    for (size_t i = 0; i < MIN(catalog->classes.count, MAX_LISTED_CLASSES); i++)
        error_append(&text, "%s%s", i ? ", " : "; classes: ", catalog->classes.items[i]);
    if (set->label)
        source_notify(request, "%s%s", text.message,
                      catalog->classes.count > MAX_LISTED_CLASSES ? " and more" : "");
    uint64_t cut = 0;
    TRY(count_cut(set, &cut, error));
    if (cut)
        source_notify(request,
                      "%s: cutting %" PRIu64 " of %" PRIu64 " sentence%s to the first %" PRIu64
                      " tokens; the longest has %" PRIu64,
                      request->path, cut, summary->count, summary->count == 1 ? "" : "s",
                      set->length, summary->longest + frame_length(set));
    if (!summary->skipped_rows)
        return EBB_OK;
    error_set(&text, EBB_OK, "skipping %" PRIu64 " row%s of titles, comments or no text in %s",
              summary->skipped_rows, summary->skipped_rows == 1 ? "" : "s",
              set->files.paths.items[summary->first_skipped_file]);
    if (summary->first_skipped_line)
        error_append(&text, ", such as line %" PRIu64, summary->first_skipped_line);
    source_notify(request, "%s", text.message);
    return EBB_OK;
}

/* Only training is remembered, so that the columns of a test file do not replace its own. */
static ebb_status remember(const struct sentence_set *set, struct catalog *catalog,
                           ebb_error *error)
{
    if (!set->label || set->request->options->held_out)
        return EBB_OK;
    json_t *object =
        json_pack("{s:s,s:s,s:I,s:s}", "text", set->text_keys, "label", set->label, "length",
                  (json_int_t)set->length, "vocabulary", vocabulary_name(set).text);
    char *text = json_dumps(object, 0);
    json_decref(object);
    ebb_status status = text ? catalog_remember(catalog, EBB_SENTENCES_KEY, text, error)
                             : fail(error, EBB_INVALID, "--label and --text-key must be UTF-8");
    free(text);
    return status;
}

static ebb_status open_set(struct sentence_set *set, const json_t *saved, struct catalog *catalog,
                           ebb_error *error)
{
    TRY(choose(set, saved, error));
    TRY(open_cache(set, error));
    TRY(check_vocabulary(set, saved, error));
    TRY(settle_length(set, error));
    take_models_padding(set);
    TRY(cache_seal(&set->cache, SENTENCE_IDS, catalog, error));
    TRY(cache_seal(&set->cache, SENTENCE_ENTRIES, catalog, error));
    TRY(choose_part(set, catalog, error));
    TRY(offer_all(set, catalog, error));
    TRY(describe(set, catalog, error));
    return remember(set, catalog, error);
}

static ebb_status open_source(const struct source_request *request, struct catalog *catalog,
                              ebb_error *error)
{
    const struct model *model = request->recipe_model;
    const char *text = model ? model_metadata(model, EBB_SENTENCES_KEY) : NULL;
    json_t *saved = text ? json_loads(text, 0, NULL) : NULL;
    struct sentence_set set = {request};
    ebb_status status = text && !json_is_object(saved)
                            ? fail(error, EBB_INVALID, "%s: its metadata %s is not a JSON object",
                                   model->source, EBB_SENTENCES_KEY)
                            : open_set(&set, saved, catalog, error);
    json_decref(saved);
    cache_close(&set.cache);
    logs_free(&set.files);
    malloc_trim(0); /* or the trainer would be charged for it */
    return status;
}

const struct source sentence_source = {claims, open_source, .visit_files = table_visit_logs,
                                       .kind = EBB_DATA_SENTENCES};
