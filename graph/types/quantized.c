/* One element at a time. These are the reference for the vector decoders in ops/gemm/. */
#include "graph/types/quantized.h"

#include "graph/types/half.h"

static float half_at(const uint8_t bytes[2])
{
    return from_half((uint16_t)(bytes[0] | bytes[1] << 8));
}

static int half_of(uint8_t byte, int is_high)
{
    return is_high ? byte >> 4 : byte & 15;
}

static int four_bits(const uint8_t nibbles[16], int i)
{
    return half_of(nibbles[i % 16], i / 16);
}

static int five_bits(const uint8_t nibbles[16], const uint8_t fifth_bits[4], int i)
{
    return four_bits(nibbles, i) + 16 * (fifth_bits[i / 8] >> i % 8 & 1);
}

void decode_q4_0(const void *bytes, float *values)
{
    const struct block_q4_0 *block = bytes;
    float scale = half_at(block->scale);
    for (int i = 0; i < GROUP_ELEMENTS; i++)
        values[i] = scale * (float)(four_bits(block->nibbles, i) - 8);
}

void decode_q4_1(const void *bytes, float *values)
{
    const struct block_q4_1 *block = bytes;
    float scale = half_at(block->scale), offset = half_at(block->offset);
    for (int i = 0; i < GROUP_ELEMENTS; i++)
        values[i] = scale * (float)four_bits(block->nibbles, i) + offset;
}

void decode_q5_0(const void *bytes, float *values)
{
    const struct block_q5_0 *block = bytes;
    float scale = half_at(block->scale);
    for (int i = 0; i < GROUP_ELEMENTS; i++)
        values[i] = scale * (float)(five_bits(block->nibbles, block->fifth_bits, i) - 16);
}

void decode_q5_1(const void *bytes, float *values)
{
    const struct block_q5_1 *block = bytes;
    float scale = half_at(block->scale), offset = half_at(block->offset);
    for (int i = 0; i < GROUP_ELEMENTS; i++)
        values[i] = scale * (float)five_bits(block->nibbles, block->fifth_bits, i) + offset;
}

void decode_q8_0(const void *bytes, float *values)
{
    const struct block_q8_0 *block = bytes;
    float scale = half_at(block->scale);
    for (int i = 0; i < GROUP_ELEMENTS; i++)
        values[i] = scale * (float)block->codes[i];
}

void decode_iq4_nl(const void *bytes, float *values)
{
    static const float levels[16] = {IQ4_NL_LEVELS};
    const struct block_q4_0 *block = bytes;
    float scale = half_at(block->scale);
    for (int i = 0; i < GROUP_ELEMENTS; i++)
        values[i] = scale * levels[four_bits(block->nibbles, i)];
}

static int group_scale_factor(const struct group_factors *factors, int group)
{
    const uint8_t *packed = factors->packed;
    return group < 4 ? packed[group] & 63 : (packed[group + 4] & 15) | packed[group - 4] >> 6 << 4;
}

static int group_offset_factor(const struct group_factors *factors, int group)
{
    const uint8_t *packed = factors->packed;
    return group < 4 ? packed[group + 4] & 63 : packed[group + 4] >> 4 | packed[group] >> 6 << 4;
}

static void decode_groups(const struct group_factors *factors, const uint8_t nibbles[4][32],
                          const uint8_t fifth_bits[32], float *values)
{
    for (int group = 0; group < 8; group++, values += GROUP_ELEMENTS) {
        float scale = half_at(factors->scale) * (float)group_scale_factor(factors, group);
        float offset = half_at(factors->offset) * (float)group_offset_factor(factors, group);
        for (int i = 0; i < GROUP_ELEMENTS; i++) {
            int code = half_of(nibbles[group / 2][i], group % 2);
            values[i] = scale * (float)(code + 16 * (fifth_bits[i] >> group & 1)) - offset;
        }
    }
}

void decode_q4_k(const void *bytes, float *values)
{
    static const uint8_t zeros[32];
    const struct block_q4_k *block = bytes;
    decode_groups(&block->factors, block->nibbles, zeros, values);
}

void decode_q5_k(const void *bytes, float *values)
{
    const struct block_q5_k *block = bytes;
    decode_groups(&block->factors, block->nibbles, block->fifth_bits, values);
}

void decode_q6_k(const void *bytes, float *values)
{
    const struct block_q6_k *block = bytes;
    float scale = half_at(block->scale);
    for (int group = 0; group < 8; group++, values += GROUP_ELEMENTS) {
        for (int i = 0; i < GROUP_ELEMENTS; i++) {
            int low = half_of(block->nibbles[group / 4][group % 2][i], group / 2 % 2);
            int top = block->top_bits[group / 4][i] >> 2 * (group % 4) & 3;
            int8_t factor = block->factors[2 * group + i / 16];
            values[i] = scale * (float)factor * (float)(low + 16 * top - 32);
        }
    }
}

void decode_u4(const void *bytes, float *values)
{
    for (int i = 0; i < 2; i++)
        values[i] = (float)half_of(*(const uint8_t *)bytes, i);
}

void decode_i4(const void *bytes, float *values)
{
    for (int i = 0; i < 2; i++)
        values[i] = (float)((half_of(*(const uint8_t *)bytes, i) ^ 8) - 8);
}

/* The largest magnitude becomes 127, and ties round away from zero, as in llama.cpp's files. */
void encode_q8_0(const float *values, void *bytes)
{
    struct block_q8_0 *block = bytes;
    float largest = 0;
    for (int i = 0; i < GROUP_ELEMENTS; i++)
        largest = isnan(values[i]) || fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    float scale = largest / 127, inverse = isnormal(scale) ? 1 / scale : 0;
    uint16_t half = to_half(scale);
    block->scale[0] = (uint8_t)half;
    block->scale[1] = (uint8_t)(half >> 8);
    for (int i = 0; i < GROUP_ELEMENTS; i++)
        block->codes[i] = (int8_t)(inverse == 0 ? 0 : roundf(values[i] * inverse));
}
