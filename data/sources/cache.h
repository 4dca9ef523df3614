/*
 * What a source has prepared, kept on storage between runs: one file of a few sections of bytes,
 * which appears whole or not at all. It is made again when its stamp no longer matches, or a
 * section fails its fingerprint.
 */
#ifndef DATA_SOURCES_CACHE_H
#define DATA_SOURCES_CACHE_H

#include "data/sources/source.h"

#define CACHE_SECTIONS 4

struct cache_key {
    const char *kind;  /* starts the file's name. It includes the version of the contents: "csv1" */
    uint64_t settings; /* of the options that shape the contents. Each value gets its own file */
    uint64_t stamp;    /* of the files that it is made from; see cache_stamp() */
    bool is_transient; /* it serves this run alone, from a scratch file */
};

struct cache_section {
    uint64_t offset, bytes;
    uint64_t fingerprint; /* of those bytes */
};

/* All zeros is a closed cache. */
struct cache {
    struct file file;
    struct cache_section sections[CACHE_SECTIONS];
    uint64_t seal_stamp; /* of `file`, from when the sections were known to be whole */
};

struct cache_writer;
typedef ebb_status (*cache_preparer)(void *context, struct cache_writer *writer, ebb_error *error);

/* Mixes a file's size and times into `stamp`. */
ebb_status cache_stamp(const char *path, uint64_t *stamp, ebb_error *error);

/* Opens the cache of the request's path, calling `prepare` if it must. The caller closes it. */
ebb_status cache_open(const struct source_request *request, const struct cache_key *key,
                      cache_preparer prepare, void *context, struct cache *cache, ebb_error *error);
void cache_close(struct cache *cache);

/* Reserves space for section 0, so that a full disk shows before anything is written. */
ebb_status cache_reserve(struct cache_writer *writer, uint64_t bytes, ebb_error *error);

/* Buffered. Sections may be written in turns. All but section 0 are written twice: keep them small.
 */
ebb_status cache_append(struct cache_writer *writer, int section, const void *bytes, size_t length,
                        ebb_error *error);

ebb_status cache_read(const struct cache *cache, int section, uint64_t offset, void *bytes,
                      size_t length, ebb_error *error);

/* A section of equal records of at most 4 KiB, each with a key of 64 bits. */
struct cache_records {
    int section;
    size_t record_bytes, key_offset;
};

ebb_status cache_read_keys(const struct cache *cache, struct cache_records records, uint64_t first,
                           size_t count, uint64_t *keys, ebb_error *error);

/*
 * A section as a stored array of elements in one dimension, which outlives the cache. Give it its
 * samples with array_cut_windows().
 */
ebb_status cache_array(const struct cache *cache, int section, enum dtype dtype,
                       struct array *array, ebb_error *error);

/* For a section that the catalog's arrays go on reading. */
ebb_status cache_seal(const struct cache *cache, int section, struct catalog *catalog,
                      ebb_error *error);

/*
 * Where the file for `key`, but for its stamp, belongs; NULL if the user has no cache folder. Makes
 * the folder, and clears it of files that no run has used for a month. The caller frees the path.
 */
ebb_status cache_locate(const struct source_request *request, const struct cache_key *key,
                        char **path, ebb_error *error);

#endif
