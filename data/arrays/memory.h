/* Arrays that lie in the caller's memory. They serve as an .npz of the same names would. */
#ifndef DATA_ARRAYS_MEMORY_H
#define DATA_ARRAYS_MEMORY_H

#include "data/sources/source.h"

extern const struct source memory_source;

/* Follows the arrays' names and elements. One that would be refused counts by its name alone. */
uint64_t memory_arrays_key(const struct ebb_array *arrays, size_t count, uint64_t key);

#endif
