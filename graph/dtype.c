#include "graph/dtype.h"

#include "base/sizes.h"
#include "graph/types/half.h"
#include "graph/types/quantized.h"

#include <assert.h>
#include <string.h>

static const struct dtype_traits traits[] = {
    [DTYPE_F32] = {"float32", 1, 4, DTYPE_F32},
    [DTYPE_F64] = {"float64", 1, 8, DTYPE_F32},
    [DTYPE_F16] = {"float16", 1, 2, DTYPE_F32},
    [DTYPE_BF16] = {"bfloat16", 1, 2, DTYPE_F32},
    [DTYPE_I8] = {"int8", 1, 1, DTYPE_I64},
    [DTYPE_U8] = {"uint8", 1, 1, DTYPE_I64},
    [DTYPE_I16] = {"int16", 1, 2, DTYPE_I64},
    [DTYPE_U16] = {"uint16", 1, 2, DTYPE_I64},
    [DTYPE_I32] = {"int32", 1, 4, DTYPE_I64},
    [DTYPE_U32] = {"uint32", 1, 4, DTYPE_I64},
    [DTYPE_I64] = {"int64", 1, 8, DTYPE_I64},
    [DTYPE_U64] = {"uint64", 1, 8, DTYPE_I64},
    [DTYPE_BOOL] = {"bool", 1, 1, DTYPE_BOOL},
    [DTYPE_U4] = {"uint4", 2, 1, DTYPE_I64, decode_u4},
    [DTYPE_I4] = {"int4", 2, 1, DTYPE_I64, decode_i4},
    [DTYPE_Q4_0] = {"Q4_0", 32, sizeof(struct block_q4_0), DTYPE_F32, decode_q4_0},
    [DTYPE_Q4_1] = {"Q4_1", 32, sizeof(struct block_q4_1), DTYPE_F32, decode_q4_1},
    [DTYPE_Q5_0] = {"Q5_0", 32, sizeof(struct block_q5_0), DTYPE_F32, decode_q5_0},
    [DTYPE_Q5_1] = {"Q5_1", 32, sizeof(struct block_q5_1), DTYPE_F32, decode_q5_1},
    [DTYPE_Q8_0] = {"Q8_0", 32, sizeof(struct block_q8_0), DTYPE_F32, decode_q8_0, encode_q8_0},
    [DTYPE_IQ4_NL] = {"IQ4_NL", 32, sizeof(struct block_q4_0), DTYPE_F32, decode_iq4_nl},
    [DTYPE_Q4_K] = {"Q4_K", 256, sizeof(struct block_q4_k), DTYPE_F32, decode_q4_k},
    [DTYPE_Q5_K] = {"Q5_K", 256, sizeof(struct block_q5_k), DTYPE_F32, decode_q5_k},
    [DTYPE_Q6_K] = {"Q6_K", 256, sizeof(struct block_q6_k), DTYPE_F32, decode_q6_k},
};

const struct dtype_traits *dtype_traits(enum dtype dtype)
{
    return (size_t)dtype < COUNT_OF(traits) && traits[dtype].name ? &traits[dtype] : NULL;
}

size_t dtype_bytes(enum dtype dtype)
{
    return dtype_traits(dtype) && !traits[dtype].decode ? (size_t)traits[dtype].block_bytes : 0;
}

uint64_t dtype_span_bytes(enum dtype dtype, uint64_t elements)
{
    if (!dtype_traits(dtype))
        return 0;
    uint64_t length = (uint64_t)traits[dtype].block_elements;
    uint64_t blocks = length == 1 ? elements : (elements + length - 1) / length;
    return blocks * (uint64_t)traits[dtype].block_bytes;
}

int dtype_block_elements(enum dtype dtype)
{
    return dtype_traits(dtype) ? traits[dtype].block_elements : 1;
}

const char *dtype_name(enum dtype dtype)
{
    return dtype_traits(dtype) ? traits[dtype].name : "an unsupported type";
}

enum dtype dtype_computed(enum dtype dtype)
{
    return dtype_traits(dtype) ? traits[dtype].computed : DTYPE_NONE;
}

static inline int64_t to_integer(double number)
{
    if (fabs(number) < 0x1p63)
        return (int64_t)number;
    return isnan(number) ? 0 : number > 0 ? INT64_MAX : INT64_MIN;
}

/* Sets each of `to` to `expression` of x, the element of `from`. */
#define CONVERT(to_type, from_type, expression)                                                    \
    for (size_t i = 0; i < count; i++) {                                                           \
        from_type x;                                                                               \
        memcpy(&x, (const char *)from + i * sizeof x, sizeof x);                                   \
        to_type y = (to_type)(expression);                                                         \
        memcpy((char *)to + i * sizeof y, &y, sizeof y);                                           \
    }                                                                                              \
    return

/* Every conversion goes through the widest type of its source's kind: double, or int64. */
static void widen(void *to, enum dtype from_type, const void *from, size_t count)
{
    // clang-format off
    switch (from_type) {
    case DTYPE_F32:  CONVERT(double, float, x);
    case DTYPE_F16:  CONVERT(double, uint16_t, from_half(x));
    case DTYPE_BF16: CONVERT(double, uint16_t, from_bfloat(x));
    case DTYPE_BOOL: CONVERT(int64_t, uint8_t, x != 0);
    case DTYPE_I8:   CONVERT(int64_t, int8_t, (int)x);
    case DTYPE_U8:   CONVERT(int64_t, uint8_t, x);
    case DTYPE_I16:  CONVERT(int64_t, int16_t, x);
    case DTYPE_U16:  CONVERT(int64_t, uint16_t, x);
    case DTYPE_I32:  CONVERT(int64_t, int32_t, x);
    case DTYPE_U32:  CONVERT(int64_t, uint32_t, x);
    default:         CONVERT(int64_t, int64_t, x);
    }
    // clang-format on
}

static void narrow_integers(enum dtype to_type, void *to, const int64_t *from, size_t count)
{
    // clang-format off
    switch (to_type == DTYPE_BOOL ? 0 : dtype_bytes(to_type)) {
    case 0:  CONVERT(uint8_t, int64_t, x != 0);
    case 1:  CONVERT(uint8_t, int64_t, x);
    case 2:  CONVERT(uint16_t, int64_t, x);
    case 4:  CONVERT(uint32_t, int64_t, x);
    default: CONVERT(int64_t, int64_t, x);
    }
    // clang-format on
}

static void narrow_floats(enum dtype to_type, void *to, const double *from, size_t count)
{
    // clang-format off
    switch (to_type) {
    case DTYPE_F32:  CONVERT(float, double, x);
    case DTYPE_F16:  CONVERT(uint16_t, double, to_half((float)x));
    case DTYPE_BF16: CONVERT(uint16_t, double, to_bfloat((float)x));
    case DTYPE_BOOL: CONVERT(uint8_t, double, x != 0);
    default:         CONVERT(double, double, x);
    }
    // clang-format on
}

#define BLOCK 256

static void convert_block(enum dtype to_type, void *to, enum dtype from_type, const void *from,
                          size_t count)
{
    double floats[BLOCK];
    int64_t integers[BLOCK];
    bool from_float = dtype_is_float(from_type);
    bool by_float = dtype_is_float(to_type) || (from_float && to_type == DTYPE_BOOL);
    widen(from_float ? (void *)floats : integers, from_type, from, count);
    if (by_float) {
        for (size_t i = 0; !from_float && i < count; i++)
            floats[i] =
                from_type == DTYPE_U64 ? (double)(uint64_t)integers[i] : (double)integers[i];
        narrow_floats(to_type, to, floats, count);
    } else {
        for (size_t i = 0; from_float && i < count; i++)
            integers[i] = to_integer(floats[i]);
        narrow_integers(to_type, to, integers, count);
    }
}

static void decode_blocks(enum dtype to_type, char *to, enum dtype from_type, const char *from,
                          uint64_t first, size_t count)
{
    const struct dtype_traits *type = &traits[from_type];
    size_t length = (size_t)type->block_elements, skipped = first % length;
    from += first / length * (size_t)type->block_bytes;
    for (size_t done = 0, taken; done < count; done += taken, skipped = 0) {
        float values[MAX_BLOCK_ELEMENTS];
        size_t span = MIN(MAX_BLOCK_ELEMENTS, skipped + count - done);
        for (size_t i = 0; i < span; i += length, from += type->block_bytes)
            type->decode(from, values + i);
        taken = span - skipped;
        dtype_convert(to_type, to + done * dtype_bytes(to_type), DTYPE_F32, values + skipped,
                      taken);
    }
}

static void encode_blocks(enum dtype to_type, char *to, enum dtype from_type, const void *from,
                          uint64_t first, size_t count)
{
    const struct dtype_traits *type = &traits[to_type];
    size_t length = (size_t)type->block_elements;
    assert(type->encode && count % length == 0);
    for (size_t done = 0; done < count; done += length, to += type->block_bytes) {
        float values[MAX_BLOCK_ELEMENTS];
        dtype_convert_range(DTYPE_F32, values, from_type, from, first + done, length);
        type->encode(values, to);
    }
}

static void convert_elements(enum dtype to_type, void *to, enum dtype from_type, const void *from,
                             size_t count)
{
    /* Frozen weights are read through these two. */
    if (to_type == DTYPE_F32 && from_type == DTYPE_F16) {
        CONVERT(float, uint16_t, from_half(x));
    }
    if (to_type == DTYPE_F32 && from_type == DTYPE_BF16) {
        CONVERT(float, uint16_t, from_bfloat(x));
    }
    for (size_t done = 0; done < count; done += BLOCK)
        convert_block(to_type, (char *)to + done * dtype_bytes(to_type), from_type,
                      (const char *)from + done * dtype_bytes(from_type), MIN(BLOCK, count - done));
}

void dtype_convert_range(enum dtype to_type, void *to, enum dtype from_type, const void *from,
                         uint64_t first, size_t count)
{
    if (count == 0)
        return;
    const char *start = (const char *)from + dtype_span_bytes(from_type, first);
    if (to_type == from_type && to_type != DTYPE_BOOL) {
        assert(first % (uint64_t)dtype_block_elements(from_type) == 0);
        memcpy(to, start, dtype_span_bytes(to_type, count));
    } else if (dtype_is_quantized(to_type)) {
        encode_blocks(to_type, to, from_type, from, first, count);
    } else if (dtype_is_quantized(from_type)) {
        decode_blocks(to_type, to, from_type, from, first, count);
    } else {
        convert_elements(to_type, to, from_type, start, count);
    }
}

void dtype_convert(enum dtype to_type, void *to, enum dtype from_type, const void *from,
                   size_t count)
{
    dtype_convert_range(to_type, to, from_type, from, 0, count);
}
