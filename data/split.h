/*
 * Cutting a part, such as --val's, from a data set. A sample's contents give it a place from 0 to
 * 1, and a part holds the samples whose places lie between its two fractions. So a sample keeps its
 * side whatever is added, reordered or labelled anew, and its copies are on that side too.
 */
#ifndef DATA_SPLIT_H
#define DATA_SPLIT_H

#include "data/sources/cache.h"
#include "data/sources/source.h"

static inline bool split_is_whole(const struct ebb_data_options *options)
{
    return options->part_from == 0 && options->part_to == 1;
}

/* Whether a part is asked for, and by the rule above. */
static inline bool split_is_by_contents(const struct ebb_data_options *options)
{
    return !split_is_whole(options) && !options->splits_by_position;
}

static inline double split_place(uint64_t key)
{
    return (double)(key >> 11) * 0x1p-53;
}

static inline bool split_holds(const struct ebb_data_options *options, double place)
{
    return place >= options->part_from && place < options->part_to;
}

/* A key that a file's copies share. It reads the two ends alone. */
ebb_status split_hash_file(const char *path, uint64_t *key, ebb_error *error);

struct split_marking {
    ebb_status (*mark)(const void *context, ebb_error *error); /* adds samples to `subset` */
    const void *context;
    struct subset *subset;
    bool is_slow; /* so the outcome is kept in the cache, under `key` */
    struct cache_key key;
};

/* Fills the subset, which is empty and has its size. */
ebb_status split_mark(const struct source_request *request, struct split_marking marking,
                      ebb_error *error);

struct split_samples {
    uint64_t count;
    /* Hashes the contents of each of these samples. A pass goes from the first to the last. */
    ebb_status (*hash)(const void *context, uint64_t first, size_t count, uint64_t *keys,
                       ebb_error *error);
    const void *context;
    bool is_slow;               /* so the outcome is kept in the cache, */
    uint64_t stamp;             /* until this changes */
    const struct array *labels; /* a class number for each sample, if the options stratify */
};

/* Chooses the samples of the request's part, and refuses an empty one. The caller frees `part`. */
ebb_status split_choose(const struct source_request *request, const struct split_samples *samples,
                        struct subset *part, ebb_error *error);

/* The stored inputs of a model. Their fingerprints are known. */
struct split_arrays {
    const struct array **arrays;
    size_t count;
    const struct array *padding_mask; /* one of them, or NULL */
    const struct array *labels;       /* as in struct split_samples; or NULL */
};

/* The same, by the values of arrays. Neither their stored type nor padding counts. */
ebb_status split_choose_of_arrays(const struct source_request *request,
                                  const struct split_arrays *inputs, struct subset *part,
                                  ebb_error *error);

#endif
