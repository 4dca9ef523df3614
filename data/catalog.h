/* The named arrays at a path, and which of them is what. None is read until it is opened. */
#ifndef DATA_CATALOG_H
#define DATA_CATALOG_H

#include "base/region.h"
#include "base/vector.h"
#include "data/array.h"
#include "data/names.h"
#include "data/subset.h"

#define MAX_MEMBERS 1024

/* What a table calls the labels of an output after the first, by that output's index. */
#define OUTPUT_COLUMN_FORMAT "column_of_output_%zu"

struct member {
    const char *name;  /* as the user knows it */
    const char *place; /* for messages */
    const char *path;
    uint64_t index; /* within its container */
    enum split split;
    enum array_role role;
    int rank;
    const char *key, *rest; /* as in struct meaning */
    bool is_taken;          /* it was opened, and no search finds it again */
    struct array *offered;  /* by a raw source, in place of a file to open */
};

/* In a file or in memory, as the user made it; and not what a table or photos were turned into. */
static inline bool member_is_users_array(const struct member *member)
{
    return !member->offered || member->offered->borrowed;
}

struct catalog_note {
    const char *key, *value;
};

/* All zeros is a closed catalog. It outlives its arrays, whose names it holds. */
struct catalog {
    struct region region;
    const char *path, *scratch_dir;
    const char *cache_dir; /* for unpacked arrays; NULL is the user's own */
    VECTOR(struct member) members;
    struct file container;     /* stays open, so that all its arrays come from one version of it */
    VECTOR(struct seal) seals; /* on all that the arrays read, but for photos */
    struct subset part;        /* the requested samples, unless they are all or a range */
    enum split split;          /* searches see this one alone */
    bool has_held_out;
    bool has_validation;       /* besides a test split, or of photos */
    bool has_unlabelled_split; /* which the two above leave out */

    /* From a raw source. */
    bool is_photos;
    bool is_series;                    /* its samples follow each other in time */
    bool is_parted;                    /* the arrays hold the requested part alone */
    VECTOR(const char *) classes;      /* by label; empty if they have no names */
    const char *class_output;          /* the output that they belong to; NULL is the first */
    VECTOR(const char *) sample_names; /* of samples that are files, if they keep their order */
    struct array sample_texts;         /* of sentences without labels; see data/sentences/texts.h */
    struct box_set *boxes;             /* of photos for a detector; see data/boxes/set.h */
    VECTOR(struct catalog_note) notes; /* for the model's metadata */
    bool targets_input;                /* the samples are their own labels */
};

/*
 * `path` is a container, a folder of arrays, or one array, which brings the labels beside it.
 * `held_out` chooses the test split if there is one. The caller closes it whatever happens.
 */
ebb_status catalog_open(const char *path, bool held_out, const char *scratch_dir,
                        struct catalog *catalog, ebb_error *error);
void catalog_close(struct catalog *catalog);

enum wanted_split { WANTED_TRAINING, WANTED_TEST, WANTED_VALIDATION };

/* Chooses again. The test and validation splits stand in for each other. */
void catalog_choose_split(struct catalog *catalog, enum wanted_split wanted, bool needs_labels);

/* Each search gives NULL if nothing fits, or if the choice would be a guess. */
struct member *catalog_find(const struct catalog *catalog, const char *name);
struct member *catalog_find_samples(const struct catalog *catalog);

/* `samples` may be NULL. With "cats_x", it lets "cats_y" be found. */
struct member *catalog_find_labels(const struct catalog *catalog, const struct member *samples);

/* The caller closes the array whatever happens. */
ebb_status catalog_take(const struct catalog *catalog, struct member *member, struct array *array,
                        ebb_error *error);

/* Takes a handle of its own on the seal's file. */
ebb_status catalog_seal(struct catalog *catalog, struct seal seal, ebb_error *error);

/* Seals an array that lies end to end in its file, and gives it its fingerprint. */
ebb_status catalog_seal_array(struct catalog *catalog, struct array *array,
                              const struct array_sums *sums, ebb_error *error);

/* seal_check() on every seal. */
ebb_status catalog_check_seals(struct catalog *catalog, bool *is_disturbed, ebb_error *error);

/* Appends the names of the arrays to the message. */
void catalog_append_names(const struct catalog *catalog, ebb_error *error);

/* For raw sources: an empty catalog. The caller closes it whatever happens. */
ebb_status catalog_start(const char *path, const char *scratch_dir, struct catalog *catalog,
                         ebb_error *error);

/*
 * Adds an array under a name such as "x", "labels" or "test_x", and takes it over whatever happens.
 * One of a split that was not requested only says that the split exists, and may be all zeros.
 */
ebb_status catalog_offer(struct catalog *catalog, const char *name, struct array *array,
                         ebb_error *error);

/* Puts the arrays in the order of their names, so that no choice depends on how they came. */
void catalog_sort(struct catalog *catalog);

/* An entry that the model's metadata gets once the data has been found to fit it. */
ebb_status catalog_remember(struct catalog *catalog, const char *key, const char *value,
                            ebb_error *error);

/* For containers. Passes over a name that is no array's. */
ebb_status catalog_add(struct catalog *catalog, const char *name, uint64_t index, ebb_error *error);

#endif
