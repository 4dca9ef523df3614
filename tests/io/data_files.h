/* Writes small data files, for the tests of the readers and of data sets. */
#ifndef TESTS_IO_DATA_FILES_H
#define TESTS_IO_DATA_FILES_H

#include "tests/support/test.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* `name` may be in a folder, which is made. Each of these returns the file's path. */
static inline const char *write_parts(const char *name, const void *head, size_t head_bytes,
                                      const void *body, size_t body_bytes)
{
    char folder[80];
    const char *slash = strchr(name, '/');
    snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash - name) : 0, name);
    mkdir(test_path(folder), 0700);
    FILE *file = fopen(test_path(name), "wb");
    REQUIRE(file);
    REQUIRE(fwrite(head, 1, head_bytes, file) == head_bytes);
    REQUIRE(fwrite(body, 1, body_bytes, file) == body_bytes);
    REQUIRE(!fclose(file));
    return test_path(name);
}

static inline const char *write_npy_header(const char *name, int version, const char *dictionary,
                                           const void *elements, size_t bytes)
{
    char head[256] = "\x93NUMPY";
    size_t start = version == 1 ? 10 : 12;
    int length = snprintf(head + start, sizeof head - start, "%s  \n", dictionary);
    head[6] = (char)version;
    head[8] = (char)length;
    return write_parts(name, head, start + (size_t)length, elements, bytes);
}

/* `type` is like "<f4", and `shape` like "3, 2". */
static inline const char *write_npy(const char *name, const char *type, const char *shape,
                                    const void *elements, size_t bytes)
{
    char dictionary[160];
    snprintf(dictionary, sizeof dictionary,
             "{'descr': '%s', 'fortran_order': False, 'shape': (%s), }", type, shape);
    return write_npy_header(name, 1, dictionary, elements, bytes);
}

/* A compound literal as the last two arguments of those above. */
#define ELEMENTS(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})

#endif
