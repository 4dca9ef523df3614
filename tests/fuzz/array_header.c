/* A libFuzzer target for the .npy and IDX headers. */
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
