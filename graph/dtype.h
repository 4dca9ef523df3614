/* Element types. Kernels compute in F32, I64 and BOOL; the others exist in files and on storage. */
#ifndef GRAPH_DTYPE_H
#define GRAPH_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The numbers are ONNX's. Those of GGUF's block types, which no ONNX file has, are 100 + ggml's. */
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
    DTYPE_U4 = 21,
    DTYPE_I4 = 22,
    DTYPE_Q4_0 = 102,
    DTYPE_Q4_1 = 103,
    DTYPE_Q5_0 = 106,
    DTYPE_Q5_1 = 107,
    DTYPE_Q8_0 = 108,
    DTYPE_Q4_K = 112,
    DTYPE_Q5_K = 113,
    DTYPE_Q6_K = 114,
    DTYPE_IQ4_NL = 120,
};

#define MAX_BLOCK_ELEMENTS 256

/*
 * Elements are stored in blocks, which run along the last axis. A quantized type has several in a
 * block; a tensor of one is frozen, and is cut only between blocks.
 */
struct dtype_traits {
    const char *name;
    int block_elements, block_bytes; /* the first is a power of two */
    enum dtype computed;
    /* For one block of a quantized type, at any alignment. Only Q8_0 can be encoded. */
    void (*decode)(const void *block, float *values);
    void (*encode)(const float *values, void *block);
};

/* NULL for a number that is none of the above. */
const struct dtype_traits *dtype_traits(enum dtype dtype);

/* Of the whole blocks that hold so many elements. */
uint64_t dtype_span_bytes(enum dtype dtype, uint64_t elements);
int dtype_block_elements(enum dtype dtype);

static inline bool dtype_is_quantized(enum dtype dtype)
{
    return dtype_block_elements(dtype) > 1;
}

/* Of one element. 0 for an unknown type, and for a quantized one. */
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
 * bits round to nearest even. Neither pointer needs alignment, and the two do not overlap. Any
 * type can be decoded. A quantized result is whole blocks of Q8_0, or of the source's own type.
 */
void dtype_convert(enum dtype to_type, void *to, enum dtype from_type, const void *from,
                   size_t count);

/* The same from element `first` of `from` on, which may lie inside a block. */
void dtype_convert_range(enum dtype to_type, void *to, enum dtype from_type, const void *from,
                         uint64_t first, size_t count);

#endif
