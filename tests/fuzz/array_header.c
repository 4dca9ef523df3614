/*
 * A libFuzzer target for the .npy and IDX headers. From the project's root:
 *
 *   clang -g -O1 -D_GNU_SOURCE -I. -Iinclude -fsanitize=fuzzer,address,undefined -o fuzz \
 *       tests/fuzz/array_header.c data/{array,npy,idx}.c io/files.c graph/{dtype,tensor}.c \
 *       base/{status,sizes}.c
 */
#include "base/sizes.h"
#include "data/formats.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    struct array array = {.name = "input"};
    ebb_error error = {0};
    if (array_parse(bytes, count, GIB, &array, &error) != EBB_OK) {
        if (error.status != EBB_INVALID || !error.message[0])
            abort();
    } else if (array.offset > count || !array_bytes(&array) || array_bytes(&array) > GIB) {
        abort();
    }
    return 0;
}
