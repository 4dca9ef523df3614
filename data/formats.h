/*
 * The file formats of data sets. An array format is a header in front of raw elements. A container
 * holds arrays of any such format. Files are known by their first bytes, not by their names.
 */
#ifndef DATA_FORMATS_H
#define DATA_FORMATS_H

#include "data/catalog.h"

#define MAX_HEADER_BYTES 16384

struct array_format {
    const char *magic;
    size_t magic_bytes;

    /* Sets the type, the shape, the orders and the header's length as `offset`. */
    ebb_status (*parse)(const uint8_t *head, size_t bytes, struct array *array, ebb_error *error);
};

extern const struct array_format npy_format, idx_format;

struct container_format {
    const char *magic;
    size_t magic_bytes;

    /* Calls catalog_add for each array. NULL if the file is one array. */
    ebb_status (*list)(const struct file *file, struct catalog *catalog, ebb_error *error);

    /* `array` arrives with its name and the container as its file, and leaves stored. */
    ebb_status (*open)(uint64_t index, const struct catalog *catalog, struct array *array,
                       ebb_error *error);
};

extern const struct container_format npz_format, gzip_format;

/* Parses the header of an array that takes up at most `most_bytes`, header included. */
ebb_status array_parse(const uint8_t *head, size_t head_bytes, uint64_t most_bytes,
                       struct array *array, ebb_error *error);

/* Makes a stored array of the `bytes` at `offset` of `array->file`. */
ebb_status array_store_in_place(struct array *array, uint64_t offset, uint64_t bytes,
                                ebb_error *error);

/* The unpacked bytes of an array. `read` gives fewer than `capacity` only at their end. */
struct unpacker {
    ebb_status (*read)(void *context, void *buffer, size_t capacity, size_t *bytes,
                       ebb_error *error);
    void *context;
    uint64_t most_bytes;
    uint64_t member; /* its index in the container */
};

/* Makes a stored array in the cache of prepared data, which then takes the place of `array->file`.
 */
ebb_status array_store_unpacked(struct array *array, const struct unpacker *unpacker,
                                const struct catalog *catalog, ebb_error *error);

/* Moves a column-major array to a scratch file in row-major order. Leaves any other as it is. */
ebb_status array_make_row_major(struct array *array, const char *scratch_dir, ebb_error *error);

#endif
