/* Reading the codes and scales of a stored block. Codes are put together as bytes, 16 at a time. */
#include <assert.h>
#include <string.h>

#define GROUP_VECTORS (GROUP_ELEMENTS / LANES)
#define HALF_VECTORS (GROUP_VECTORS / 2)

/* A hardware prefetcher does not follow short pieces of rows, nor a row past a page. */
#define ROWS_AHEAD 8
#define BYTES_AHEAD 2048

typedef uint16_t pairs8 __attribute__((vector_size(16)));
typedef uint32_t words4 __attribute__((vector_size(16)));

VECTOR_INLINE bytes16 load_bytes(const void *from)
{
    bytes16 vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

/* The bits of each byte under `mask`, after a shift to the right, or to the left if negative. */
VECTOR_INLINE bytes16 bits_of(bytes16 bytes, int shift, uint8_t mask)
{
    pairs8 pairs = (pairs8)bytes;
    return (bytes16)(shift < 0 ? pairs << -shift : pairs >> shift) & mask;
}

/* 16 where the element's bit is set, for one half of a group. */
VECTOR_INLINE bytes16 spread_fifth_bits(const uint8_t bits[4], int half)
{
    const bytes16 sources = {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1};
    const bytes16 masks = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint32_t word;
    memcpy(&word, bits, sizeof word);
    bytes16 spread = look_up((bytes16)(words4){word}, sources + (uint8_t)(2 * half));
    return (bytes16)((spread & masks) == masks) & 16;
}

/* The signed codes of one half of a group. */
VECTOR_INLINE bytes16 codes_of(enum dtype dtype, const void *block, int group, int half)
{
    static const int8_t levels[16] = {IQ4_NL_LEVELS};
    const struct block_q4_0 *q4_0 = block;
    const struct block_q4_1 *q4_1 = block;
    const struct block_q5_0 *q5_0 = block;
    const struct block_q5_1 *q5_1 = block;
    const struct block_q8_0 *q8_0 = block;
    const struct block_q4_k *q4_k = block;
    const struct block_q5_k *q5_k = block;
    const struct block_q6_k *q6_k = block;
    int first = 16 * half;
    switch (dtype) {
    case DTYPE_Q4_0:
        return bits_of(load_bytes(q4_0->nibbles), 4 * half, 15) - 8;
    case DTYPE_Q4_1:
        return bits_of(load_bytes(q4_1->nibbles), 4 * half, 15);
    case DTYPE_IQ4_NL:
        return look_up(load_bytes(levels), bits_of(load_bytes(q4_0->nibbles), 4 * half, 15));
    case DTYPE_Q5_0:
        return bits_of(load_bytes(q5_0->nibbles), 4 * half, 15) +
               spread_fifth_bits(q5_0->fifth_bits, half) - 16;
    case DTYPE_Q5_1:
        return bits_of(load_bytes(q5_1->nibbles), 4 * half, 15) +
               spread_fifth_bits(q5_1->fifth_bits, half);
    case DTYPE_Q4_K:
        return bits_of(load_bytes(q4_k->nibbles[group / 2] + first), 4 * (group % 2), 15);
    case DTYPE_Q5_K:
        return bits_of(load_bytes(q5_k->nibbles[group / 2] + first), 4 * (group % 2), 15) +
               bits_of(load_bytes(q5_k->fifth_bits + first), group - 4, 16);
    case DTYPE_Q6_K:
        return bits_of(load_bytes(q6_k->nibbles[group / 4][group % 2] + first), 4 * (group / 2 % 2),
                       15) +
               bits_of(load_bytes(q6_k->top_bits[group / 4] + first), 2 * (group % 4) - 4, 48) - 32;
    default:
        return load_bytes(q8_0->codes + first);
    }
}

/* The eight factors of the scale, and then the eight of the offset. */
VECTOR_INLINE bytes16 unpack_factors(const struct group_factors *factors)
{
    uint32_t words[3];
    memcpy(words, factors->packed, sizeof words);
    return (bytes16)(words4){
        words[0] & 0x3f3f3f3f, (words[2] & 0x0f0f0f0f) | (words[0] >> 2 & 0x30303030),
        words[1] & 0x3f3f3f3f, (words[2] >> 4 & 0x0f0f0f0f) | (words[1] >> 2 & 0x30303030)};
}

VECTOR_INLINE void scale_factors(bytes16 factors, float scale, float scaled[16])
{
    UNROLLED
    for (int i = 0; i < HALF_VECTORS; i++)
        store_floats(&scaled[(size_t)i * LANES], widen(factors, i) * scale);
}

/* What all the groups of a block need. */
struct block_scales {
    float scales[16], offsets[16];
};

VECTOR_INLINE bool is_quantized(enum dtype dtype)
{
    return dtype != DTYPE_F32 && dtype != DTYPE_F16 && dtype != DTYPE_BF16;
}

VECTOR_INLINE void read_scales(enum dtype dtype, const void *block, struct block_scales *read)
{
    if (dtype == DTYPE_Q4_K || dtype == DTYPE_Q5_K) {
        const struct group_factors *factors = block;
        scale_factors(unpack_factors(factors), half_at(factors->scale), read->scales);
        scale_factors(unpack_factors(factors), half_at(factors->offset), read->offsets);
    } else if (dtype == DTYPE_Q6_K) {
        const struct block_q6_k *q6_k = block;
        scale_factors(load_bytes(q6_k->factors), half_at(q6_k->scale), read->scales);
    } else if (is_quantized(dtype)) {
        const struct block_q4_1 *start = block;
        read->scales[0] = half_at(start->scale);
        read->offsets[0] = half_at(start->offset);
    }
}

/* Constants, so that the compiler makes a loop of its own for each type. */
struct block_form {
    enum dtype dtype;
    int groups;
    int64_t bytes;
};

#define EACH_QUANTIZED_FORM(X)                                                                     \
    X(DTYPE_Q4_0, 1, sizeof(struct block_q4_0))                                                    \
    X(DTYPE_Q4_1, 1, sizeof(struct block_q4_1))                                                    \
    X(DTYPE_Q5_0, 1, sizeof(struct block_q5_0))                                                    \
    X(DTYPE_Q5_1, 1, sizeof(struct block_q5_1))                                                    \
    X(DTYPE_Q8_0, 1, sizeof(struct block_q8_0))                                                    \
    X(DTYPE_IQ4_NL, 1, sizeof(struct block_q4_0))                                                  \
    X(DTYPE_Q4_K, 8, sizeof(struct block_q4_k))                                                    \
    X(DTYPE_Q5_K, 8, sizeof(struct block_q5_k))                                                    \
    X(DTYPE_Q6_K, 8, sizeof(struct block_q6_k))

VECTOR_INLINE float add_lanes(floats x)
{
    float __attribute__((vector_size(16))) quads[LANES / 4];
    memcpy(quads, &x, sizeof quads);
    UNROLLED
    for (int i = 1; i < LANES / 4; i++)
        quads[0] += quads[i];
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}
