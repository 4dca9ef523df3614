/* Whether held-out data is read from a file that training reads too, or from a copy of one. */
#include "data/binding/data.h"

#include "base/identity.h"
#include "base/sizes.h"
#include "data/split.h"
#include "data/table/table.h"
#include "data/text/reader.h"

#include <string.h>

#define MAX_HEADER_BYTES (256 * KIB)

/* What files are compared by. Past the size, only those that were alike in all before are read. */
enum trait { TRAIT_INODE, TRAIT_SIZE, TRAIT_ENDS, TRAIT_CONTENTS };

struct overlap {
    const struct source_request *request;
    const struct source *source; /* of the data that is being listed, or NULL for arrays */
    struct catalog catalog;      /* of the same */
    enum trait trait;
    struct table trained; /* keys of that trait */
    struct table alike;   /* keys of the earlier traits that both sides have */
    bool holds_any_out;
    size_t listed, matched;     /* of the held-out files in one listing */
    uint64_t first_key;         /* of the first match, */
    ebb_error shared, original; /* and in the messages, its path on each side */
};

/* Logs with a header alone are alike, and share no sample. */
static ebb_status holds_samples(const struct overlap *overlap, const char *path, bool *holds,
                                ebb_error *error)
{
    if (overlap->source != &table_source)
        return EBB_OK;
    struct text_reader reader;
    struct text start;
    ebb_status status = text_reader_open(&reader, path, error);
    if (status == EBB_OK)
        status = text_reader_peek(&reader, MAX_HEADER_BYTES, &start, error);
    if (status == EBB_OK) {
        start = text_trimmed_right(start);
        *holds = start.length && memchr(start.bytes, '\n', start.length);
    }
    text_reader_close(&reader);
    return status;
}

static ebb_status hash_contents(const char *path, uint64_t *hash, ebb_error *error)
{
    struct file file;
    TRY(file_open(path, &file, error));
    ebb_status status = seal_digest(&file, (struct extent){0, file.bytes}, hash, NULL, error);
    file_close(&file);
    return status;
}

/* Gives 0 for a file that is not there, or that cannot be a copy of one on the other side. */
static ebb_status find_key(const struct overlap *overlap, const char *path, uint64_t member,
                           uint64_t *key, ebb_error *error)
{
    struct stat about;
    *key = 0;
    if (stat(path, &about))
        return EBB_OK;
    if (overlap->trait == TRAIT_INODE) {
        *key = inode_key(&about, member);
        return EBB_OK;
    }
    uint64_t hash = (uint64_t)about.st_size, chain = fingerprint(&hash, sizeof hash, member);
    bool is_candidate = about.st_size > 0;
    for (enum trait trait = TRAIT_ENDS; trait <= overlap->trait; trait++) {
        if (!table_get(&overlap->alike, chain, NULL))
            return EBB_OK;
        TRY(trait == TRAIT_ENDS ? split_hash_file(path, &hash, error)
                                : hash_contents(path, &hash, error));
        chain = fingerprint(&hash, sizeof hash, chain);
    }
    if (overlap->trait == TRAIT_CONTENTS)
        TRY(holds_samples(overlap, path, &is_candidate, error));
    *key = is_candidate ? chain : 0;
    return EBB_OK;
}

static ebb_status note_trained(void *context, const char *path, uint64_t member, ebb_error *error)
{
    struct overlap *overlap = context;
    uint64_t key;
    TRY(find_key(overlap, path, member, &key, error));
    return !key || table_put(&overlap->trained, key, 0) ? EBB_OK : fail_memory(error);
}

static ebb_status note_held_out(void *context, const char *path, uint64_t member, ebb_error *error)
{
    struct overlap *overlap = context;
    uint64_t key;
    TRY(find_key(overlap, path, member, &key, error));
    overlap->holds_any_out = true;
    overlap->listed++;
    if (!key || !table_get(&overlap->trained, key, NULL))
        return EBB_OK;
    if (!overlap->matched++) {
        overlap->first_key = key;
        error_set(&overlap->shared, EBB_INVALID, "%s", path);
    } else if (overlap->trait == TRAIT_CONTENTS && overlap->source) {
        source_notify(overlap->request, "%s is a copy of a training file", path);
    }
    return table_put(&overlap->alike, key, 0) ? EBB_OK : fail_memory(error);
}

static ebb_status note_original(void *context, const char *path, uint64_t member, ebb_error *error)
{
    struct overlap *overlap = context;
    uint64_t key = 0;
    if (!overlap->original.status)
        TRY(find_key(overlap, path, member, &key, error));
    if (key == overlap->first_key)
        error_set(&overlap->original, EBB_INVALID, "%s", path);
    return EBB_OK;
}

/* Data without a held-out split offers its training files in that one's place. */
static bool has_own_split(const struct overlap *overlap)
{
    return overlap->catalog.has_held_out || overlap->catalog.has_validation;
}

static ebb_status note_own_split(void *context, const char *path, uint64_t member, ebb_error *error)
{
    return has_own_split(context) ? note_held_out(context, path, member, error) : EBB_OK;
}

static ebb_status note_unsplit(void *context, const char *path, uint64_t member, ebb_error *error)
{
    (void)path, (void)member, (void)error;
    struct overlap *overlap = context;
    overlap->listed += !has_own_split(overlap);
    return EBB_OK;
}

static ebb_status visit_files(const struct source_request *request, struct catalog *catalog,
                              const struct file_visitor *visitor, ebb_error *error)
{
    const struct source *source = source_of(request);
    if (source) {
        TRY(catalog_start(request->path, NULL, catalog, error));
        return source->visit_files ? source->visit_files(request, catalog, visitor, error)
                                   : visitor->visit(visitor->context, request->path, 0, error);
    }
    TRY(catalog_open(request->path, false, NULL, catalog, error));
    source_choose_split(request, catalog);
    FOR_EACH (member, &catalog->members)
        if (member->split == catalog->split && member->role != ARRAY_LABELS)
            TRY(visitor->visit(visitor->context, member->path, member->index, error));
    return EBB_OK;
}

/* Data that cannot be listed is refused when it is opened, with more to say about it. */
static ebb_status visit(struct overlap *overlap, const char *path, enum wanted_split wanted,
                        struct file_visitor visitor, ebb_error *error)
{
    struct ebb_data_options options = *overlap->request->options;
    options.held_out = wanted != WANTED_TRAINING;
    options.validation = wanted == WANTED_VALIDATION;
    struct source_request request = *overlap->request;
    request.path = path;
    request.options = &options;
    visitor.context = overlap;
    overlap->source = source_of(&request);
    overlap->listed = overlap->matched = 0;
    ebb_status status = visit_files(&request, &overlap->catalog, &visitor, error);
    catalog_close(&overlap->catalog);
    /* Arrays make their samples together, and one alone, such as a mask of ones, may well recur. */
    if (!overlap->source && overlap->trait != TRAIT_INODE && overlap->matched < overlap->listed)
        overlap->matched = 0;
    return status == EBB_INVALID ? EBB_OK : status;
}

static ebb_status fail_shared(struct overlap *overlap, const char *validation, ebb_error *error)
{
    const char *path = overlap->request->path, *shared = overlap->shared.message;
    if (overlap->trait == TRAIT_INODE && !validation)
        return fail(error, EBB_INVALID,
                    "%s is held out, and a link puts the same file inside the training data. "
                    "Remove one of the two",
                    shared);
    if (overlap->trait == TRAIT_INODE)
        return fail(error, EBB_INVALID,
                    "the validation data %s overlaps the training data %s: %s is inside both, so "
                    "it would be trained on. Keep the two apart, or give --val a fraction",
                    validation, path, shared);
    size_t more = overlap->source ? overlap->matched - 1 : 0;
    TRY(visit(overlap, path, WANTED_TRAINING, (struct file_visitor){note_original}, error));
    error_set(error, EBB_INVALID,
              "%s is held out, and is a copy of %s, which is trained on. Remove one of the two",
              shared, overlap->original.message);
    if (more)
        error_append(error, ". Do the same for the %zu more that the notes name", more);
    return EBB_INVALID;
}

/* Compares the training files with those of each split that is scored, by the present trait. */
static ebb_status compare(struct overlap *overlap, const char *validation, ebb_error *error)
{
    const char *path = overlap->request->path;
    bool is_decisive = overlap->trait == TRAIT_INODE || overlap->trait == TRAIT_CONTENTS;
    table_free(&overlap->trained);
    TRY(visit(overlap, path, WANTED_TRAINING, (struct file_visitor){note_trained}, error));
    TRY(visit(overlap, path, WANTED_TEST, (struct file_visitor){note_own_split}, error));
    if (is_decisive && overlap->matched)
        return fail_shared(overlap, NULL, error);
    TRY(visit(overlap, validation ? validation : path, WANTED_VALIDATION,
              (struct file_visitor){validation ? note_held_out : note_own_split}, error));
    return is_decisive && overlap->matched ? fail_shared(overlap, validation, error) : EBB_OK;
}

static bool is_same_path(const char *path, const char *other)
{
    struct stat first, second;
    return other && !stat(path, &first) && !stat(other, &second) && is_same_inode(&first, &second);
}

static ebb_status check(struct overlap *overlap, const char *validation, ebb_error *error)
{
    /* Named twice, data offers its held-out split, or else the samples that are trained on. */
    if (is_same_path(overlap->request->path, validation)) {
        TRY(visit(overlap, validation, WANTED_VALIDATION, (struct file_visitor){note_unsplit},
                  error));
        if (overlap->listed)
            source_notify(overlap->request, "--val names the training data, so its score is of "
                                            "samples that are trained on");
        validation = NULL;
    }
    for (overlap->trait = TRAIT_INODE; overlap->trait <= TRAIT_CONTENTS; overlap->trait++) {
        size_t alike_before = overlap->alike.count;
        TRY(compare(overlap, validation, error));
        if (overlap->trait == TRAIT_INODE ? !overlap->holds_any_out
                                          : overlap->alike.count == alike_before)
            break;
    }
    return EBB_OK;
}

ebb_status ebb_data_check_held_out(const char *path, const char *validation,
                                   const struct ebb_data_options *options, ebb_error *error)
{
    if (!path)
        return fail(error, EBB_INVALID, "%s was given a NULL pointer", __func__);
    struct ebb_data_options chosen;
    struct source_request request;
    TRY(data_make_request(path, NULL, options, &chosen, &request, error));
    struct overlap overlap = {&request};
    ebb_status status = check(&overlap, validation, error);
    table_free(&overlap.trained);
    table_free(&overlap.alike);
    return status;
}
