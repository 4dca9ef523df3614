/* Decoding a group of 32 elements into vectors: see kernels.h. */
#include "ops/gemm/vector/blocks.h"

/* Vector `index` of a group. */
VECTOR_INLINE floats decode_vector(enum dtype dtype, const uint8_t *block,
                                   const struct block_scales *read, int group, int index)
{
    size_t first = (size_t)index * LANES;
    if (dtype == DTYPE_F32)
        return load_floats(block + 4 * first);
    if (!is_quantized(dtype))
        return dtype == DTYPE_F16 ? load_halves(block + 2 * first)
                                  : load_bfloats(block + 2 * first);
    int half = index / HALF_VECTORS;
    floats values = widen(codes_of(dtype, block, group, half), index % HALF_VECTORS) *
                    read->scales[dtype == DTYPE_Q6_K ? 2 * group + half : group];
    if (dtype == DTYPE_Q4_K || dtype == DTYPE_Q5_K)
        return values - read->offsets[8 + group];
    return dtype == DTYPE_Q4_1 || dtype == DTYPE_Q5_1 ? values + read->offsets[0] : values;
}

/* Stores the groups of a row, or adds their products with x to `sums` if that is not NULL. */
VECTOR_INLINE void walk_row(struct block_form form, const struct decoding *decoding,
                            const uint8_t *row, float *values, const float *x, floats *sums)
{
    int64_t first = decoding->first_group, end = first + decoding->groups;
    int64_t step = decoding->group_step, ahead = ROWS_AHEAD * decoding->row_bytes;
    const uint8_t *block = row + first / form.groups * form.bytes;
    for (int64_t at = first - first % form.groups; at < end; at += form.groups) {
        UNROLLED
        for (int64_t line = 0; line < form.bytes; line += 64)
            __builtin_prefetch(block + line + (sums ? BYTES_AHEAD : ahead));
        struct block_scales read;
        read_scales(form.dtype, block, &read);
        UNROLLED
        for (int group = 0; group < form.groups; group++) {
            if (form.groups > 1 && (at + group < first || at + group >= end))
                continue;
            floats vectors[GROUP_VECTORS];
            UNROLLED
            for (int i = 0; i < GROUP_VECTORS; i++)
                vectors[i] = decode_vector(form.dtype, block, &read, group, i);
            int64_t number = at + group - first;
            UNROLLED
            for (int64_t i = 0; i < GROUP_VECTORS; i++) {
                if (sums)
                    sums[i] += vectors[i] * load_floats(x + number * GROUP_ELEMENTS + i * LANES);
                else
                    store_floats(values + number * step + i * LANES, vectors[i]);
            }
        }
        block += form.bytes;
    }
}

/* With `sums`, it takes the first row alone. */
VECTOR_INLINE void walk_rows(const struct decoding *given, const float *x, floats *sums)
{
#define WALK(dtype, groups, bytes)                                                                 \
    case dtype:                                                                                    \
        for (int64_t row = 0; row < (sums ? 1 : decoding.rows); row++)                             \
            walk_row((struct block_form){dtype, groups, bytes}, &decoding,                         \
                     decoding.data + row * decoding.row_bytes,                                     \
                     sums ? NULL : decoding.values + row * decoding.row_step, x, sums);            \
        break;

    const struct decoding decoding = *given; /* which no store can then change */
    switch (decoding.dtype) {
        WALK(DTYPE_F32, 1, GROUP_ELEMENTS * sizeof(float))
        WALK(DTYPE_F16, 1, GROUP_ELEMENTS * sizeof(uint16_t))
        WALK(DTYPE_BF16, 1, GROUP_ELEMENTS * sizeof(uint16_t))
        EACH_QUANTIZED_FORM(WALK)
    default:
        assert(!"a type that weight_is_narrow() accepts has no vector decoder");
    }
#undef WALK
}

TARGET static void decode(const struct decoding *decoding)
{
    walk_rows(decoding, NULL, NULL);
}

TARGET static float dot(const struct decoding *decoding, const float *x)
{
    floats sums[GROUP_VECTORS] = {0};
    walk_rows(decoding, x, sums);
    UNROLLED
    for (int i = 1; i < GROUP_VECTORS; i++)
        sums[0] += sums[i];
    return add_lanes(sums[0]);
}
