#include "graph/dtype.h"

#include "base/sizes.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t bytes;
    enum dtype computed;
} traits[] = {
    [DTYPE_F32] = {"float32", 4, DTYPE_F32}, [DTYPE_F64] = {"float64", 8, DTYPE_F32},
    [DTYPE_F16] = {"float16", 2, DTYPE_F32}, [DTYPE_BF16] = {"bfloat16", 2, DTYPE_F32},
    [DTYPE_I8] = {"int8", 1, DTYPE_I64},     [DTYPE_U8] = {"uint8", 1, DTYPE_I64},
    [DTYPE_I16] = {"int16", 2, DTYPE_I64},   [DTYPE_U16] = {"uint16", 2, DTYPE_I64},
    [DTYPE_I32] = {"int32", 4, DTYPE_I64},   [DTYPE_U32] = {"uint32", 4, DTYPE_I64},
    [DTYPE_I64] = {"int64", 8, DTYPE_I64},   [DTYPE_U64] = {"uint64", 8, DTYPE_I64},
    [DTYPE_BOOL] = {"bool", 1, DTYPE_BOOL},
};

size_t dtype_bytes(enum dtype dtype)
{
    return (size_t)dtype < COUNT_OF(traits) ? traits[dtype].bytes : 0;
}

const char *dtype_name(enum dtype dtype)
{
    return dtype_bytes(dtype) ? traits[dtype].name : "an unsupported type";
}

enum dtype dtype_computed(enum dtype dtype)
{
    return dtype_bytes(dtype) ? traits[dtype].computed : DTYPE_NONE;
}

union float_bits {
    float number;
    uint32_t bits;
};

/* Moved into a float's fields, a half is 2^112 too small, whether it is normal or not. */
static inline float from_half(uint16_t half)
{
    union float_bits result = {.bits = (uint32_t)(half & 0x7fff) << 13};
    result.number *= 0x1p112f;
    result.bits |= (half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    result.bits |= (uint32_t)(half & 0x8000) << 16;
    return result.number;
}

/* Drops the low `dropped` bits, rounding to nearest even. */
static inline uint32_t round_off(uint32_t bits, int dropped)
{
    return (bits + (UINT32_C(1) << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static inline uint16_t to_half(float number)
{
    uint32_t sign = signbit(number) ? 0x8000 : 0;
    union float_bits magnitude = {fabsf(number)};
    if (isnan(number))
        return (uint16_t)(sign | 0x7e00);
    if (magnitude.number < 0x1p-14f)
        return (uint16_t)(sign | (uint32_t)lrintf(magnitude.number * 0x1p24f));
    uint32_t rounded = round_off(magnitude.bits - (UINT32_C(112) << 23), 13);
    return (uint16_t)(sign | MIN(rounded, 0x7c00));
}

static inline float from_bfloat(uint16_t bfloat)
{
    return (union float_bits){.bits = (uint32_t)bfloat << 16}.number;
}

static inline uint16_t to_bfloat(float number)
{
    return isnan(number) ? 0x7fc0 : (uint16_t)round_off((union float_bits){number}.bits, 16);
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

void dtype_convert(enum dtype to_type, void *to, enum dtype from_type, const void *from,
                   size_t count)
{
    if (to_type == from_type && to_type != DTYPE_BOOL && count > 0) {
        memcpy(to, from, count * dtype_bytes(to_type));
        return;
    }
    /* Frozen weights take these two in every step. */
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
