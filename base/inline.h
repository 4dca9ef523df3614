#ifndef BASE_INLINE_H
#define BASE_INLINE_H

/* For what an inner loop calls: it then vectorises, with the instruction set of its caller. */
#define SIMD_INLINE static inline __attribute__((always_inline))

#endif
