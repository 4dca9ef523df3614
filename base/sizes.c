#include "base/sizes.h"

#include <stdio.h>
#include <string.h>

struct short_text format_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    bool whole = value >= 100 || value == (double)(uint64_t)value;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", whole ? 0 : 1, value, units[unit]);
    return result;
}

void sized_struct_read(void *ours, size_t our_size, const void *theirs)
{
    memset(ours, 0, our_size);
    if (theirs)
        memcpy(ours, theirs, MIN(*(const size_t *)theirs, our_size));
    *(size_t *)ours = our_size;
}

void sized_struct_write(void *theirs, const void *ours, size_t our_size)
{
    if (!theirs)
        return;
    size_t their_size = *(const size_t *)theirs;
    memcpy(theirs, ours, MIN(their_size, our_size));
    *(size_t *)theirs = their_size;
}
