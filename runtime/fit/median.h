/* The median of a stream, in fixed memory: exact while all fit, and then that of a fair sample. */
#ifndef RUNTIME_FIT_MEDIAN_H
#define RUNTIME_FIT_MEDIAN_H

#include <stdint.h>

#define MEDIAN_SAMPLES 511

/* All zeros is an empty one, whose value is 0. */
struct median {
    uint64_t seen;
    double samples[MEDIAN_SAMPLES];
};

void median_add(struct median *median, double value);
double median_value(struct median *median);

#endif
