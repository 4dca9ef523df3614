/* XXH3, for the pager's checksums. */
#ifndef IO_PAGER_HASH_H
#define IO_PAGER_HASH_H

#include <xxhash.h>

/* This swaps in the AVX2 hash, which keeps up with memory where the default takes twice as long. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#endif
