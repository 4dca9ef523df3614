/* Quantizing to 8 bits, and the integer micro-kernel: see integer_kernels.h. */
#include "ops/gemm/vector/blocks.h"

#define CODED_COLUMNS ((int64_t)CODED_VECTORS * LANES)
#define PANEL_VECTORS (PANEL_WIDTH / LANES)
#define INPUT_LEVELS 127

/* 2^-100. A largest magnitude is no less, so that its inverse is finite. */
#define LEAST_MAGNITUDE_BITS 0x0d800000

/* Added to a small float, this leaves its rounded value in the last bits of 0x4b400000. */
#define ROUNDER 12582912.0F

typedef uint32_t words __attribute__((vector_size(4 * LANES)));

_Static_assert(CODED_ROWS <= CODED_MAX_ROWS && PANEL_WIDTH % CODED_COLUMNS == 0, "tiles fit");

/* ---- Quantizing ---- */

/* Compared as integers, NaN is the largest. So it reaches the scale, and through that the result.
 */
VECTOR_INLINE ints larger_magnitude(ints largest, floats x)
{
    return larger(largest, (ints)x & INT32_MAX);
}

VECTOR_INLINE float float_of_bits(int32_t bits)
{
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

UNCHECKED TARGET static void quantize_group(const float *panel, int64_t depth,
                                            struct coded_group *group)
{
    ints largest[PANEL_VECTORS];
    floats factors[PANEL_VECTORS];
    IN_REGISTERS
    for (int64_t i = 0; i < PANEL_VECTORS; i++)
        largest[i] = (ints){0} + LEAST_MAGNITUDE_BITS;
    for (const float *line = panel; line < panel + depth * PANEL_WIDTH; line += PANEL_WIDTH) {
        IN_REGISTERS
        for (int64_t i = 0; i < PANEL_VECTORS; i++)
            largest[i] = larger_magnitude(largest[i], load_floats(line + i * LANES));
    }
    IN_REGISTERS
    for (int64_t i = 0; i < PANEL_VECTORS; i++) {
        factors[i] = (float)WEIGHT_LEVELS / (floats)largest[i];
        store_floats(group->scales + i * LANES, (floats)largest[i] * (1.0F / WEIGHT_LEVELS));
    }
    /* Four unsigned codes add up to a word, beside what is left of two rounders. */
    const float offset = ROUNDER + WEIGHT_LEVELS + 1;
    for (int64_t quad = 0; quad < depth / 4; quad++, panel += 4 * (int64_t)PANEL_WIDTH) {
        UNROLLED
        for (int64_t i = 0; i < PANEL_VECTORS; i++) {
            words word = (words){0} - (0x4b400000U + 0x40000000U);
            IN_REGISTERS
            for (int64_t k = 0; k < 4; k++)
                word +=
                    (words)(load_floats(panel + k * PANEL_WIDTH + i * LANES) * factors[i] + offset)
                    << 8 * k;
            store_floats(group->codes[quad][i * LANES],
                         (floats)(WEIGHT_OFFSET ? word : word ^ 0x80808080U));
        }
    }
}

VECTOR_INLINE void quantize_run(const float *x, int64_t count, float alpha, int8_t *codes,
                                float *scale, int32_t *start)
{
    ints largest = (ints){0} + LEAST_MAGNITUDE_BITS, sum = {0};
    for (int64_t i = 0; i < count; i += LANES)
        largest = larger_magnitude(largest, load_floats(x + i));
    float magnitude = float_of_bits(largest_lane(largest)), factor = INPUT_LEVELS / magnitude;
    for (int64_t first = 0; first < count; first += 4 * (int64_t)LANES) {
        ints parts[4];
        IN_REGISTERS
        for (int64_t i = 0; i < 4; i++) {
            parts[i] = rounded(load_floats(x + first + i * LANES) * factor);
            sum += parts[i] & (WEIGHT_OFFSET ? -1 : 0);
        }
        store_floats(codes + first, (floats)narrow(parts));
    }
    *scale = magnitude * (alpha / INPUT_LEVELS);
    *start = WEIGHT_OFFSET ? (int32_t)((uint32_t)lane_sum(sum) * (uint32_t)-WEIGHT_OFFSET) : 0;
}

/* A missing row is left as it was, since its sums are dropped. Only its scale could be slow. */
UNCHECKED TARGET static void quantize_strip(const float *a, int64_t stride, int64_t rows,
                                            int64_t depth, float alpha, struct coded_strip *strip)
{
    for (int64_t row = 0; row < CODED_ROWS; row++) {
        for (int64_t first = 0, group = 0; first < depth; first += CODED_DEPTH, group++) {
            strip->scales[group][row] = 0;
            if (row >= rows)
                continue;
            float padded[CODED_DEPTH];
            const float *x = a + row * stride + first;
            int64_t count = MIN(depth - first, CODED_DEPTH);
            if (count % (4 * (int64_t)LANES)) {
                memset(padded, 0, sizeof padded);
                x = memcpy(padded, x, (size_t)count * sizeof *x);
            }
            quantize_run(x, count, alpha, strip->codes[row] + first, &strip->scales[group][row],
                         &strip->starts[group][row]);
        }
    }
}

/* ---- Multiplying ---- */

#define EACH_CODED(row, i)                                                                         \
    IN_REGISTERS                                                                                   \
    for (int64_t row = 0; (row) < CODED_ROWS; (row)++)                                             \
        IN_REGISTERS                                                                               \
    for (int64_t i = 0; (i) < CODED_VECTORS; (i)++)

/* Adds one group's share to a tile's `totals`, which stay in memory for want of registers. */
UNCHECKED TARGET __attribute__((noinline)) static void
tile_coded(struct coded_product *product, const struct coded_group *group, int64_t column,
           int64_t index, floats totals[CODED_ROWS][CODED_VECTORS])
{
    const struct coded_strip *strip = product->strip;
    ints sums[CODED_ROWS][CODED_VECTORS];
    EACH_CODED (row, i)
        sums[row][i] = (ints){0} + (WEIGHT_OFFSET ? strip->starts[index][row] : 0);
    const int8_t *a = strip->codes[0] + index * CODED_DEPTH;
    const uint8_t *line = group->codes[0][column];
    for (int64_t left = MIN(product->depth - index * CODED_DEPTH, CODED_DEPTH); left > 0;
         left -= CODED_TURN_DEPTH) {
        fetch_turn(product->next_rows);
        fetch_turn(&product->next_slab);
        const int8_t *end = a + MIN(left, CODED_TURN_DEPTH);
        ROLLED
        do {
            IN_REGISTERS
            for (int step = 0; step < CODED_STEP / 4; step++, line += sizeof group->codes[0]) {
                ints weights[CODED_VECTORS];
                IN_REGISTERS
                for (int64_t i = 0; i < CODED_VECTORS; i++)
                    weights[i] = (ints)load_floats(line + i * sizeof(ints));
                EACH_CODED (row, i)
                    sums[row][i] = dot_add(sums[row][i], weights[i], a + row * CODED_STRIDE, step);
            }
            a += CODED_STEP;
        } while (a < end);
    }
    floats scales[CODED_VECTORS];
    IN_REGISTERS
    for (int64_t i = 0; i < CODED_VECTORS; i++)
        scales[i] = load_floats(group->scales + column + i * LANES);
    EACH_CODED (row, i)
        totals[row][i] +=
            __builtin_convertvector(sums[row][i], floats) * scales[i] * strip->scales[index][row];
}

UNCHECKED TARGET static void multiply_codes(struct coded_product *product)
{
    int64_t groups = ceil_div(product->depth, CODED_DEPTH), stride = product->c_stride;
    int64_t rows = product->rows;
    bool accumulate = product->accumulate;
    for (int64_t column = 0; column < product->columns; column += CODED_COLUMNS) {
        const struct coded_group *panel =
            (const struct coded_group *)(product->panels +
                                         column / PANEL_WIDTH * product->panel_step);
        float *c = product->c + column;
        floats totals[CODED_ROWS][CODED_VECTORS];
        EACH_CODED (row, i)
            totals[row][i] = (floats){0};
        for (int64_t index = 0, row = 0; index < groups; index++) {
            for (; row * groups < rows * (index + 1); row++)
                for (int64_t i = 0; i < CODED_COLUMNS; i += LINE_BYTES / (int64_t)sizeof *c)
                    __builtin_prefetch(c + row * stride + i);
            tile_coded(product, panel + index, column % PANEL_WIDTH, index, totals);
        }
        for (int64_t i = 0; i < CODED_VECTORS; i++, c += LANES) {
            int64_t count = product->columns - column - i * LANES;
            float *to = c;
            for (int64_t row = 0; row < rows && count >= LANES; row++, to += stride)
                store_floats(to, accumulate ? totals[row][i] + load_floats(to) : totals[row][i]);
            for (int64_t row = 0; row < rows && count > 0 && count < LANES; row++, to += stride)
                store_part(to, accumulate ? totals[row][i] + load_part(to, count) : totals[row][i],
                           count);
        }
    }
}

/* ---- One row by stored codes ---- */

UNCHECKED TARGET static void quantize_row(const float *x, int64_t groups, struct coded_input *coded)
{
    for (; groups > 0; groups--, x += GROUP_ELEMENTS, coded++) {
        floats values[GROUP_VECTORS], sum = {0};
        ints largest = (ints){0} + LEAST_MAGNITUDE_BITS;
        IN_REGISTERS
        for (int64_t i = 0; i < GROUP_VECTORS; i++) {
            values[i] = load_floats(x + i * LANES);
            largest = larger_magnitude(largest, values[i]);
            sum += values[i];
        }
        float magnitude = float_of_bits(largest_lane(largest));
        for (int64_t first = 0; first < GROUP_VECTORS; first += 4) {
            ints parts[4];
            IN_REGISTERS
            for (int64_t i = 0; i < 4; i++)
                parts[i] =
                    rounded(values[(first + i) % GROUP_VECTORS] * (INPUT_LEVELS / magnitude));
            ints codes = narrow(parts);
            memcpy(coded->codes + first * LANES, &codes, MIN(sizeof codes, sizeof coded->codes));
        }
        coded->scale = magnitude * (1.0F / INPUT_LEVELS);
        coded->sum = add_lanes(sum);
    }
}

VECTOR_INLINE floats scaled_dots(bytes16 low, bytes16 high, const struct coded_input *x,
                                 float scale)
{
    return __builtin_convertvector(group_dots(low, high, x->codes), floats) * (scale * x->scale);
}

VECTOR_INLINE float dot_row(struct block_form form, const struct decoding *decoding,
                            const struct coded_input *x)
{
    int64_t first = decoding->first_group, end = first + decoding->groups;
    const uint8_t *block = decoding->data + first / form.groups * form.bytes;
    enum dtype dtype = form.dtype;
    floats sum = {0};
    float offsets = 0;
    for (int64_t at = first - first % form.groups; at < end; at += form.groups) {
        UNROLLED
        for (int64_t line = 0; line < form.bytes; line += LINE_BYTES)
            __builtin_prefetch(block + line + BYTES_AHEAD);
        struct block_scales read;
        read_scales(dtype, block, &read);
        UNROLLED
        for (int group = 0; group < form.groups; group++) {
            if (form.groups > 1 && (at + group < first || at + group >= end))
                continue;
            bytes16 low = codes_of(dtype, block, group, 0), high = codes_of(dtype, block, group, 1);
            if (dtype == DTYPE_Q6_K)
                sum += scaled_dots(low, (bytes16){0}, x, read.scales[2 * (size_t)group]) +
                       scaled_dots((bytes16){0}, high, x, read.scales[2 * group + 1]);
            else
                sum += scaled_dots(low, high, x, read.scales[group]);
            if (dtype == DTYPE_Q4_K || dtype == DTYPE_Q5_K)
                offsets -= read.offsets[8 + group] * x->sum;
            else if (dtype == DTYPE_Q4_1 || dtype == DTYPE_Q5_1)
                offsets += read.offsets[0] * x->sum;
            x++;
        }
        block += form.bytes;
    }
    return add_lanes(sum) + offsets;
}

UNCHECKED TARGET static float dot_codes(const struct decoding *decoding,
                                        const struct coded_input *x)
{
#define DOT(dtype, groups, bytes)                                                                  \
    case dtype:                                                                                    \
        return dot_row((struct block_form){dtype, groups, bytes}, decoding, x);

    switch (decoding->dtype) {
        EACH_QUANTIZED_FORM(DOT)
    default:
        assert(!"a quantized type has no vector decoder");
        return NAN;
    }
#undef DOT
}
