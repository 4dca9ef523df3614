#include "runtime/fit/median.h"

#include "base/random.h"
#include "base/sizes.h"

#include <stdlib.h>

void median_add(struct median *median, double value)
{
    uint64_t index = median->seen++;
    if (index >= MEDIAN_SAMPLES)
        index = random_bits(0, index) % median->seen;
    if (index < MEDIAN_SAMPLES)
        median->samples[index] = value;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median_value(struct median *median)
{
    size_t count = MIN(median->seen, MEDIAN_SAMPLES);
    if (count == 0)
        return 0;
    qsort(median->samples, count, sizeof *median->samples, ascending);
    return (median->samples[(count - 1) / 2] + median->samples[count / 2]) / 2;
}
