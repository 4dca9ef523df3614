/* Element types. Kernels compute in F32, I64 and BOOL; the others exist in files and on storage. */
#ifndef GRAPH_DTYPE_H
#define GRAPH_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

/* The numbers are ONNX's. */
enum dtype {
    DTYPE_NONE = 0,
    DTYPE_F32 = 1,
    DTYPE_U8 = 2,
    DTYPE_I8 = 3,
    DTYPE_U16 = 4,
    DTYPE_I16 = 5,
    DTYPE_I32 = 6,
    DTYPE_I64 = 7,
    DTYPE_BOOL = 9,
    DTYPE_F16 = 10,
    DTYPE_F64 = 11,
    DTYPE_U32 = 12,
    DTYPE_U64 = 13,
    DTYPE_BF16 = 16,
};

/* 0 for a number that is none of the above. */
size_t dtype_bytes(enum dtype dtype);
const char *dtype_name(enum dtype dtype);

/* The type that kernels use for it: F32, I64 or BOOL. */
enum dtype dtype_computed(enum dtype dtype);

static inline bool dtype_is_float(enum dtype dtype)
{
    return dtype_computed(dtype) == DTYPE_F32;
}

/*
 * Converts as a C cast does, but that floats saturate on their way to int64, NaN becomes 0, and 16
 * bits round to nearest even. Neither pointer needs alignment, and the two do not overlap.
 */
void dtype_convert(enum dtype to_type, void *to, enum dtype from_type, const void *from,
                   size_t count);

#endif
