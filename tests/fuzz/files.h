/* Makes the files of a folder from a fuzzer's input, whose parts each end with a zero byte. */
#ifndef TESTS_FUZZ_FILES_H
#define TESTS_FUZZ_FILES_H

#include "base/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct input {
    const uint8_t *bytes;
    size_t count;
};

static inline struct input take_part(struct input *rest)
{
    struct input part = {rest->bytes, strnlen((const char *)rest->bytes, rest->count)};
    size_t taken = part.count + (part.count < rest->count);
    *rest = (struct input){rest->bytes + taken, rest->count - taken};
    return part;
}

/* Empty contents leave the file out. */
static inline void put_file(const char *path, struct input contents)
{
    unlink(path);
    if (!contents.count)
        return;
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(contents.bytes, 1, contents.count, file) != contents.count || fclose(file))
        abort();
}

static inline uint64_t largest_offset(const char *header)
{
    uint64_t largest = 0;
    while ((header = strstr(header, "data_offsets")) && (header = strchr(header, ',')))
        largest = MAX(largest, strtoull(header + 1, NULL, 10));
    return largest;
}

/*
 * Contents that start with a brace are a header alone. It gets its length and as many zeros as it
 * names, so that a mutation can change that length, and none is spent on the weights.
 */
static inline void put_safetensors(const char *path, struct input contents)
{
    if (!contents.count || contents.bytes[0] != '{') {
        put_file(path, contents);
        return;
    }
    uint64_t length = contents.count;
    char *start = calloc(1, sizeof length + length + 1);
    if (!start)
        abort();
    memcpy(mempcpy(start, &length, sizeof length), contents.bytes, length);
    put_file(path, (struct input){(const uint8_t *)start, sizeof length + length});
    uint64_t data_bytes = MIN(largest_offset(start + sizeof length), 64 * MIB);
    if (truncate(path, (off_t)(sizeof length + length + data_bytes)))
        abort();
    free(start);
}

#endif
