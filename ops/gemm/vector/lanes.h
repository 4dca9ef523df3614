/*
 * What code in vectors of one instruction set is written with. A file includes one of avx2.h,
 * avx512.h, neon.h and portable.h, each of which defines:
 *
 *   TARGET, LANES, floats       the attribute that enables the set, and its vector
 *   struct loose_floats         the same at any address
 *   load_part(), store_part()   of the first lanes, from 1 to all
 *   multiply_add()              by one of four floats, all of which it may read
 *   multiply_add_one(), clamp_floats()
 *   load_quads(), zip_low(), zip_high()                            for transposing
 *   half_at(), load_halves(), load_bfloats(), widen(), look_up()   for decoding
 */
#ifndef OPS_GEMM_VECTOR_LANES_H
#define OPS_GEMM_VECTOR_LANES_H

#include "ops/nn/epilogue.h"

typedef uint8_t bytes16 __attribute__((vector_size(16)));

/*
 * A sanitizer's checks would make a tile many times slower, and every test with it. The tests put
 * guards around the operands instead. Whatever is always inlined into such a function needs the
 * mark too, or ASan would leave the stack poisoned.
 */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

#define VECTOR_INLINE SIMD_INLINE UNCHECKED TARGET

/* For loops over what must stay in registers. */
#define IN_REGISTERS _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")

/* With a sanitizer's checks in every copy, the unrolled loops would take long to compile. */
#if defined(EBB_SANITIZED)
#define UNROLLED ROLLED
#else
#define UNROLLED IN_REGISTERS
#endif

/* At any address. */
#define load_floats(from) (((const struct loose_floats *)(from))->lanes)
#define store_floats(to, vector) ((void)(((struct loose_floats *)(to))->lanes = (vector)))
#define LOOSE __attribute__((packed, may_alias))

#endif
