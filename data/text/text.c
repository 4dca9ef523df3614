/*
 * A text file is parted by position, a folder by whole files (sides.h), and JSON Lines by a hash of
 * each record's text. So text that was trained on never moves into the held-out part, when a file
 * grows at its end, a folder's files change, move or grow in number, or records are added anywhere.
 */
#include "data/text/text.h"

#include "base/random.h"
#include "base/sizes.h"
#include "data/formats.h"
#include "data/sources/cache.h"
#include "data/split.h"
#include "data/text/documents.h"
#include "data/text/sides.h"

#include <errno.h>
#include <fts.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#define DEFAULT_LENGTH 128

struct corpus {
    const struct source_request *request;
    const char *tokenizer_path;
    bool is_folder;
    uint64_t stamp;
    unsigned long long file_count, part_count, stray_count; /* of a folder */
    struct sides sides; /* of its files that are not parted by records */
    bool has_records;
    struct record_choice records;
    struct tokenizer *tokenizer;
    const struct file_visitor *visitor;
};

typedef ebb_status file_action(struct corpus *corpus, const char *path, const char *name,
                               ebb_error *error);

static bool is_folder(const char *path)
{
    struct stat about;
    return !stat(path, &about) && S_ISDIR(about.st_mode);
}

/* ---- Sequences ---- */

static int64_t sequence_length(const struct source_request *request)
{
    if (request->options->sequence_length)
        return (int64_t)MIN(request->options->sequence_length, INT64_MAX);
    const struct model_tensor *input = request->model ? request->model->inputs.items[0] : NULL;
    int64_t length = input && input->shape.rank == 2 ? model_dim_or_default(input, 1) : OPEN_DIM;
    return length > 0 ? length : DEFAULT_LENGTH;
}

/* Offers the share [from, to) of a stream. What does not fill a last sequence is left out. */
static ebb_status offer_sequences(const struct source_request *request, double from, double to,
                                  struct array *ids, struct catalog *catalog, ebb_error *error)
{
    double total = (double)ids->shape.dims[0];
    int64_t first = llround(from * total), count = llround(to * total) - first;
    int64_t length = sequence_length(request);
    bool is_whole = split_is_whole(request->options);
    const struct shape *input = request->model ? &request->model->inputs.items[0]->shape : NULL;
    bool is_length_fixed = input && input->rank == 2 && input->dims[1] != OPEN_DIM;
    if (is_length_fixed && input->dims[1] != length)
        return fail(error, EBB_INVALID,
                    "%s takes sequences of %lld tokens. Leave out --seq-len, or export it with a "
                    "length of %lld",
                    request->model->source, (long long)input->dims[1], (long long)length);
    if (count < length)
        return fail(error, EBB_INVALID,
                    "%s has %lld tokens%s, and a sequence takes %lld. Give more text, or %s",
                    request->path, (long long)count, is_whole ? "" : " in this part",
                    (long long)length,
                    is_length_fixed ? "export the model with a shorter length"
                                    : SPELLED("a shorter --seq-len"));
    struct shape shape = SHAPE(count / length, length);
    source_notify(request, "%s: %lld tokens%s, in %lld sequences of %lld", request->path,
                  (long long)count, is_whole ? "" : " in this part", (long long)shape.dims[0],
                  (long long)length);
    array_cut_windows(ids, (uint64_t)first, (uint64_t)length, &shape);
    catalog->is_parted = true;
    return catalog_offer(catalog, "tokens", ids, error);
}

/* ---- Ready token files ---- */

static bool claims_token_file(const struct source_request *request)
{
    return (request->options->sequence_length || request->options->tokenizer) &&
           path_has_suffix(request->path, ".npy .npz");
}

static ebb_status read_token_file(const struct source_request *request, struct array *ids,
                                  struct catalog *catalog, ebb_error *error)
{
    if (path_has_suffix(request->path, ".npz"))
        return fail(error, EBB_INVALID,
                    "%s: the arrays of an .npz are taken as they are. Leave out --seq-len and "
                    "--tokenizer, or save the ids in one dimension as an .npy",
                    request->path);
    TRY(file_open(request->path, &ids->file, error));
    ids->stamp = seal_stamp(&ids->file);
    TRY(array_store_in_place(ids, 0, ids->file.bytes, error));
    if (ids->shape.rank != 1)
        return fail(error, EBB_INVALID,
                    "%s has the shape %s, so it is cut into sequences already. Leave out --seq-len "
                    "and --tokenizer, or save the ids in one dimension",
                    request->path, format_shape(&ids->shape).text);
    struct array_sums sums;
    TRY(array_verify(ids, &sums, error));
    TRY(catalog_seal_array(catalog, ids, &sums, error));
    ids->name = NULL;
    return offer_sequences(request, request->options->part_from, request->options->part_to, ids,
                           catalog, error);
}

static ebb_status open_token_file(const struct source_request *request, struct catalog *catalog,
                                  ebb_error *error)
{
    struct array ids = {.name = request->path};
    ebb_status status = read_token_file(request, &ids, catalog, error);
    array_close(&ids);
    return status;
}

const struct source token_file_source = {claims_token_file, open_token_file, .kind = EBB_DATA_TEXT};

/* ---- Text ---- */

static int compare_entries(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static ebb_status visit_entry(struct corpus *corpus, const FTSENT *entry, file_action *visit,
                              ebb_error *error)
{
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
        return fail_errno(error, EBB_INVALID, entry->fts_errno, "cannot read %s", entry->fts_path);
    if (entry->fts_info != FTS_F)
        return EBB_OK;
    if (!path_has_suffix(entry->fts_name, DOCUMENT_SUFFIXES)) {
        corpus->stray_count++;
        return EBB_OK;
    }
    const char *name = entry->fts_path + strlen(corpus->request->path);
    name += strspn(name, "/");
    return visit(corpus, entry->fts_path, name, error);
}

/* The files, in the order of their names, but for hidden ones. */
static ebb_status visit_files(struct corpus *corpus, file_action *visit, ebb_error *error)
{
    const char *path = corpus->request->path;
    if (!corpus->is_folder)
        return visit(corpus, path, "", error);
    FTS *tree =
        fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_entries);
    if (!tree)
        return fail_errno(error, EBB_INVALID, errno, "cannot list %s", path);
    corpus->stray_count = 0;
    ebb_status status = EBB_OK;
    for (FTSENT *entry; status == EBB_OK && (entry = fts_read(tree));) {
        if (entry->fts_level > 0 && entry->fts_name[0] == '.')
            fts_set(tree, entry, FTS_SKIP);
        else
            status = visit_entry(corpus, entry, visit, error);
    }
    fts_close(tree);
    return status;
}

static bool is_parted_by_records(const struct corpus *corpus, const char *path)
{
    return split_is_by_contents(corpus->request->options) && path_has_suffix(path, RECORD_SUFFIXES);
}

static bool is_parted_whole(const struct corpus *corpus, const char *path)
{
    return corpus->is_folder && !is_parted_by_records(corpus, path);
}

static bool is_in_part(const struct corpus *corpus, const char *path, const char *name)
{
    return !is_parted_whole(corpus, path) || sides_hold(&corpus->sides, name);
}

static ebb_status place_file(struct corpus *corpus, const char *path, const char *name,
                             ebb_error *error)
{
    corpus->file_count++;
    corpus->has_records |= is_parted_by_records(corpus, path);
    return is_parted_whole(corpus, path) ? sides_add(&corpus->sides, path, name, error) : EBB_OK;
}

/* The model has a say in which files are chosen, so the stamp covers the choice too. */
static ebb_status stamp_file(struct corpus *corpus, const char *path, const char *name,
                             ebb_error *error)
{
    bool is_chosen = is_in_part(corpus, path, name);
    corpus->part_count += is_chosen;
    corpus->stamp = fingerprint_text(name, random_bits(corpus->stamp, is_chosen));
    return cache_stamp(path, &corpus->stamp, error);
}

static ebb_status tokenize_file(struct corpus *corpus, const char *path, const char *name,
                                ebb_error *error)
{
    return is_in_part(corpus, path, name)
               ? documents_tokenize(path, &corpus->records, corpus->tokenizer, error)
               : EBB_OK;
}

static ebb_status survey_records(struct corpus *corpus, const char *path, const char *name,
                                 ebb_error *error)
{
    (void)name;
    return is_parted_by_records(corpus, path)
               ? documents_tokenize(path, &corpus->records, corpus->tokenizer, error)
               : EBB_OK;
}

/* A first pass chooses none, and finds the highest place. As with arrays, no cut lies above it. */
static ebb_status choose_records(struct corpus *corpus, ebb_error *error)
{
    const struct ebb_data_options *options = corpus->request->options;
    struct record_choice *records = &corpus->records;
    *records = (struct record_choice){options->text_keys};
    TRY(visit_files(corpus, survey_records, error));
    bool is_parted = split_is_by_contents(options);
    records->from = is_parted ? MIN(options->part_from, records->highest) : 0;
    records->to = is_parted && options->part_to < 1 ? MIN(options->part_to, records->highest) : 1;
    return EBB_OK;
}

static ebb_status put_id(void *writer, uint32_t id, ebb_error *error)
{
    return cache_append(writer, 0, &id, sizeof id, error);
}

static ebb_status prepare(void *context, struct cache_writer *writer, ebb_error *error)
{
    struct corpus *corpus = context;
    uint64_t room_bytes = corpus->request->room_bytes;
    room_bytes -= MIN(room_bytes, vector_bytes(&corpus->sides.files));
    TRY(tokenizer_open(corpus->tokenizer_path, room_bytes, (struct id_sink){put_id, writer},
                       &corpus->tokenizer, error));
    ebb_status status = choose_records(corpus, error);
    if (status == EBB_OK)
        status = visit_files(corpus, tokenize_file, error);
    tokenizer_close(corpus->tokenizer);
    return status;
}

static ebb_status check_folder(const struct corpus *corpus, ebb_error *error)
{
    const struct source_request *request = corpus->request;
    if (!corpus->file_count)
        return fail(error, EBB_INVALID,
                    "%s has no files whose names end in one of " DOCUMENT_SUFFIXES, request->path);
    if (!corpus->part_count)
        return fail(error, EBB_INVALID,
                    "%s is parted by whole files, and none of its %llu falls in the part from %g "
                    "to %g. Add files, or give --val another fraction or a file of its own",
                    request->path, corpus->file_count, request->options->part_from,
                    request->options->part_to);
    if (corpus->stray_count && request->options->part_from == 0)
        source_notify(
            request,
            "%s: left out %llu of its files, whose names end in none of " DOCUMENT_SUFFIXES,
            request->path, corpus->stray_count);
    return EBB_OK;
}

static ebb_status read_text(struct corpus *corpus, struct cache *cache, struct array *ids,
                            struct catalog *catalog, ebb_error *error)
{
    const struct source_request *request = corpus->request;
    const struct ebb_data_options *options = request->options;
    TRY(tokenizer_stamp(corpus->tokenizer_path, &corpus->stamp, error));
    TRY(visit_files(corpus, place_file, error));
    sides_settle(&corpus->sides, !corpus->has_records);
    TRY(visit_files(corpus, stamp_file, error));
    struct cache_key key = {"text1", .stamp = corpus->stamp};
    key.settings = fingerprint_text(options->text_keys ? options->text_keys : "", 0);
    if (corpus->is_folder)
        TRY(check_folder(corpus, error));
    double part[] = {options->part_from, options->part_to, split_is_by_contents(options)};
    bool is_parted = corpus->is_folder || is_parted_by_records(corpus, request->path);
    if (is_parted)
        key.settings = fingerprint(part, sizeof part, key.settings);
    TRY(cache_open(request, &key, prepare, corpus, cache, error));
    TRY(cache_seal(cache, 0, catalog, error));
    TRY(sides_remember(&corpus->sides, catalog, error));
    TRY(cache_array(cache, 0, DTYPE_I32, ids, error));
    return offer_sequences(request, is_parted ? 0 : part[0], is_parted ? 1 : part[1], ids, catalog,
                           error);
}

/* Each format of arrays has control characters in its first bytes. */
static bool starts_as_text(const char *path)
{
    struct file file;
    unsigned char head[256];
    if (file_open(path, &file, NULL) != EBB_OK)
        return false;
    size_t bytes = MIN(file.bytes, sizeof head);
    bool is_text = bytes > 0 && file_read(&file, 0, head, bytes, NULL) == EBB_OK;
    file_close(&file);
    for (size_t i = 0; is_text && i < bytes; i++)
        is_text = head[i] >= '\b' && head[i] != '\x1f';
    return is_text;
}

static bool claims_text(const struct source_request *request)
{
    if (request->options->tokenizer)
        return true;
    if (is_folder(request->path))
        return source_tokenizer(request) && !source_finds_arrays(request);
    return path_has_suffix(request->path, DOCUMENT_SUFFIXES) ||
           (source_tokenizer(request) && !path_has_suffix(request->path, ".npy .npz") &&
            starts_as_text(request->path));
}

static ebb_status open_text(const struct source_request *request, struct catalog *catalog,
                            ebb_error *error)
{
    const char *tokenizer = source_tokenizer(request);
    if (!tokenizer)
        return fail(error, EBB_INVALID,
                    "%s is text, which needs the model's --tokenizer tokenizer.json. If it is a "
                    "table, give --label or --columns",
                    request->path);
    char file[PATH_MAX];
    if (!tokenizer_find_file(tokenizer, file) && !request->options->tokenizer)
        return fail(error, EBB_INVALID,
                    "%s is text, and the model's folder has no tokenizer.json. Download that file "
                    "too, or give --tokenizer",
                    request->path);
    struct corpus corpus = {request, tokenizer, is_folder(request->path), .sides = {request}};
    struct cache cache = {0};
    struct array ids = {0};
    ebb_status status = read_text(&corpus, &cache, &ids, catalog, error);
    array_close(&ids);
    cache_close(&cache);
    vector_free(&corpus.sides.files);
    return status;
}

static ebb_status report_file(struct corpus *corpus, const char *path, const char *name,
                              ebb_error *error)
{
    (void)name;
    return corpus->visitor->visit(corpus->visitor->context, path, 0, error);
}

static ebb_status report_files(const struct source_request *request, struct catalog *catalog,
                               const struct file_visitor *visitor, ebb_error *error)
{
    (void)catalog;
    struct corpus corpus = {request, .is_folder = is_folder(request->path), .visitor = visitor};
    return visit_files(&corpus, report_file, error);
}

static ebb_status refuse_options(const struct source_request *request, ebb_error *error)
{
    if (request->options->text_keys && !request->options->tokenizer &&
        source_kind(request) != EBB_DATA_SENTENCES)
        return fail(error, EBB_INVALID, "--text-key is for JSON Lines, and %s is not read as text",
                    request->path);
    return EBB_OK;
}

const struct source text_source = {claims_text, open_text, refuse_options, report_files,
                                   .kind = EBB_DATA_TEXT};
