/* Whether held-out data is read from a file that training reads too, under any name. */
#include "runtime/data/data.h"

#include "base/identity.h"

struct overlap {
    const struct source_request *request;
    struct catalog catalog; /* of the data that is being listed */
    struct table trained;   /* by file_key() */
    ebb_error shared;       /* its message is the first held-out file among those */
};

/* 0 for a file that is not there. */
static uint64_t file_key(const char *path, uint64_t member)
{
    struct stat about;
    return stat(path, &about) ? 0 : inode_key(&about, member);
}

static ebb_status note_trained(void *context, const char *path, uint64_t member, ebb_error *error)
{
    struct overlap *overlap = context;
    uint64_t key = file_key(path, member);
    return !key || table_put(&overlap->trained, key, 0) ? EBB_OK : fail_memory(error);
}

static ebb_status note_held_out(void *context, const char *path, uint64_t member, ebb_error *error)
{
    (void)error;
    struct overlap *overlap = context;
    if (!overlap->shared.status && table_get(&overlap->trained, file_key(path, member), NULL))
        error_set(&overlap->shared, EBB_INVALID, "%s", path);
    return EBB_OK;
}

/* Data without a held-out split offers its training files in that one's place. */
static ebb_status note_own_split(void *context, const char *path, uint64_t member, ebb_error *error)
{
    const struct catalog *catalog = &((struct overlap *)context)->catalog;
    return catalog->has_held_out || catalog->has_validation
               ? note_held_out(context, path, member, error)
               : EBB_OK;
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
    ebb_status status = visit_files(&request, &overlap->catalog, &visitor, error);
    catalog_close(&overlap->catalog);
    return status == EBB_INVALID ? EBB_OK : status;
}

static ebb_status check(struct overlap *overlap, const char *validation, ebb_error *error)
{
    const char *path = overlap->request->path;
    TRY(visit(overlap, path, WANTED_TRAINING, (struct file_visitor){note_trained}, error));
    TRY(visit(overlap, path, WANTED_TEST, (struct file_visitor){note_own_split}, error));
    if (!validation)
        TRY(visit(overlap, path, WANTED_VALIDATION, (struct file_visitor){note_own_split}, error));
    if (overlap->shared.status)
        return fail(error, EBB_INVALID,
                    "%s is held out, and a link puts the same file inside the training data. "
                    "Remove one of the two",
                    overlap->shared.message);
    if (validation)
        TRY(visit(overlap, validation, WANTED_VALIDATION, (struct file_visitor){note_held_out},
                  error));
    if (!overlap->shared.status)
        return EBB_OK;
    if (file_key(path, 0) != file_key(validation, 0))
        return fail(error, EBB_INVALID,
                    "the validation data %s overlaps the training data %s: %s is inside both, so "
                    "it would be trained on. Keep the two apart, or give --val a fraction",
                    validation, path, overlap->shared.message);
    source_notify(overlap->request,
                  "--val names the training data, so its score is of samples that are trained on");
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
    return status;
}
