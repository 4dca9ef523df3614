/*
 * Raw sources: data as users have it, such as a folder of photos. A source prepares its input once,
 * into a cache on storage (cache.h), and offers the result as the arrays of a catalog. To add one,
 * write its `struct source` and a line in the table in source.c.
 */
#ifndef DATA_SOURCES_SOURCE_H
#define DATA_SOURCES_SOURCE_H

#include "data/catalog.h"
#include "model/model.h"

#include <ebbtrain/data.h>

#define SYNTHETIC_PATH "synthetic"

struct source_request {
    const char *path;
    const struct ebb_data_options *options; /* with `scratch_dir` set, and a part that is valid */
    /*
     * For its inputs' shapes and its metadata. NULL when only the classes are being counted: a
     * source that names its classes may then stop once it has, and any other offers its labels.
     */
    const struct model *model;
    uint64_t room_bytes; /* what the budget leaves for preparing */
    uint64_t held_bytes; /* the rest of the budget */
    /* Says how a table is read: `model`, or else the one that classes are counted for, or NULL. */
    const struct model *recipe_model;
};

/* Hears of each file that samples are read from. `member` tells the arrays of an .npz apart. */
struct file_visitor {
    ebb_status (*visit)(void *context, const char *path, uint64_t member, ebb_error *error);
    void *context;
};

struct source {
    /* By names and options alone. The first in the table that says yes opens the path. */
    bool (*claims)(const struct source_request *request);

    /*
     * Calls catalog_offer() for each array. One that cuts the requested part itself, by time or by
     * name, offers that part alone and sets the catalog's `is_parted`.
     */
    ebb_status (*open)(const struct source_request *request, struct catalog *catalog,
                       ebb_error *error);

    /* Optional. Refuses the options that only this source reads, for a path that is not its own. */
    ebb_status (*refuse_options)(const struct source_request *request, ebb_error *error);

    /*
     * Lists the files of the requested split, and prepares nothing. `catalog` is empty, and first
     * learns of any splits. NULL in a source that reads its path alone.
     */
    ebb_status (*visit_files)(const struct source_request *request, struct catalog *catalog,
                              const struct file_visitor *visitor, ebb_error *error);

    /* What it offers. A source of several kinds has `kind_of` instead, which prepares nothing. */
    enum ebb_data_kind kind;
    enum ebb_data_kind (*kind_of)(const struct source_request *request);
};

/*
 * Opens any path, raw or of arrays, at the requested split. SYNTHETIC_PATH offers nothing. The
 * caller closes the catalog.
 */
ebb_status source_open(const struct source_request *request, struct catalog *catalog,
                       ebb_error *error);

/* The source that claims the path, or NULL for arrays. */
const struct source *source_of(const struct source_request *request);

enum ebb_data_kind source_kind(const struct source_request *request);

/*
 * Whether the folder holds arrays that are named as data is, and so come before its photos or logs.
 * Others, such as predictions that were saved there, do not count.
 */
bool source_finds_arrays(const struct source_request *request);

/* The option's tokenizer, or else the one that came with the model, or else NULL. */
const char *source_tokenizer(const struct source_request *request);

/* The longest sequence that the model has positions for, or `most` if that is less. */
int64_t source_most_positions(const struct model *model, int64_t most);

/* Sets the catalog's split, from those on offer so far. source_open() ends with it. */
void source_choose_split(const struct source_request *request, struct catalog *catalog);

/*
 * Sets the catalog's classes, and `numbers[i]` to the label of `names[i]`. A model that names its
 * classes keeps its order, and a name that it lacks is refused. Otherwise the order is as given.
 */
ebb_status source_number_classes(const struct source_request *request, const char *const *names,
                                 size_t count, struct catalog *catalog, int64_t *numbers,
                                 ebb_error *error);

/* Adds the names in the model's metadata, if it has any, to a catalog without classes. */
ebb_status source_adopt_classes(const struct model *model, struct catalog *catalog,
                                ebb_error *error);

/* Refuses to take more than the room, with the budget that would do. `task` is "decoding x.jpg". */
ebb_status source_check_room(const struct source_request *request, uint64_t bytes, const char *task,
                             ebb_error *error);

/* The budget that leaves `bytes` of room, with some to spare. */
unsigned long long source_least_budget_mib(const struct source_request *request, uint64_t bytes);

/* Tells the user something that is no failure. */
void source_notify(const struct source_request *request, const char *format, ...) PRINTF_LIKE(2);

#endif
