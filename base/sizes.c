#include "base/sizes.h"

#include <math.h>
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

struct short_text format_seconds(double seconds)
{
    struct short_text result;
    double whole = round(seconds);
    if (seconds < 0.9995e-3)
        snprintf(result.text, sizeof result.text, "%.0f us", seconds * 1e6);
    else if (seconds < 0.9995)
        snprintf(result.text, sizeof result.text, "%.3g ms", seconds * 1e3);
    else if (whole < 100)
        snprintf(result.text, sizeof result.text, "%.3g s", seconds);
    else if (whole < 3600)
        snprintf(result.text, sizeof result.text, "%.0f min %02.0f s", floor(whole / 60),
                 fmod(whole, 60));
    else if (whole < 2 * 86400)
        snprintf(result.text, sizeof result.text, "%.0f h %02.0f min", floor(whole / 3600),
                 floor(fmod(whole, 3600) / 60));
    else if (whole < 100 * 86400)
        snprintf(result.text, sizeof result.text, "%.0f days %.0f h", floor(whole / 86400),
                 floor(fmod(whole, 86400) / 3600));
    else if (whole < 730 * 86400)
        snprintf(result.text, sizeof result.text, "%.0f days", whole / 86400);
    else
        snprintf(result.text, sizeof result.text, "%.0f years", fmin(whole / 86400 / 365.25, 1e15));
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
