#include "ops/nn/channels.h"

#include "ops/basic/functions.h"

/* What goes through an activation's own kernel at once stays in the first-level cache. */
#define CHUNK_FLOATS 2048

SIMD_INLINE struct clamp clamp_of(const struct channel_map *map)
{
    return (struct clamp){map->activation.alpha, map->activation.beta};
}

/* ---- The map ---- */

SIMD_INLINE void normalize_row(const struct channel_pass *pass, int64_t row, bool has_residual)
{
    const struct channel_map *map = &pass->map;
    const float *x = pass->x + row * pass->x_stride;
    float *result = pass->result + row * pass->result_stride;
#pragma omp simd
    for (int64_t c = 0; c < pass->channels; c++) {
        float y = (x[c] - map->mean[c]) * map->factor[c] + map->shift[c];
        result[c] =
            clamped(has_residual ? y + pass->beside[row * pass->x_stride + c] : y, clamp_of(map));
    }
}

SIMD_INLINE void clamp_row(const struct channel_pass *pass, int64_t row)
{
    const float *x = pass->x + row * pass->x_stride;
    float *result = pass->result + row * pass->result_stride;
#pragma omp simd
    for (int64_t c = 0; c < pass->channels; c++)
        result[c] = clamped(x[c], clamp_of(&pass->map));
}

/* For a map whose activation is a clamp. */
SIMD_INLINE void map_rows(void *context, size_t item, int worker)
{
    (void)item, (void)worker;
    const struct channel_pass pass = *(const struct channel_pass *)context;
    if (pass.beside)
        for (int64_t row = 0; row < pass.rows; row++)
            normalize_row(&pass, row, true);
    else if (pass.map.mean)
        for (int64_t row = 0; row < pass.rows; row++)
            normalize_row(&pass, row, false);
    else
        for (int64_t row = 0; row < pass.rows; row++)
            clamp_row(&pass, row);
}
SIMD_VARIANTS(map_rows);

static struct channel_pass part_of(const struct channel_pass *pass, struct block rows,
                                   struct block channels)
{
    struct channel_pass part = *pass;
    part.map = channel_map_from(&pass->map, channels.first);
    part.rows = rows.size;
    part.channels = channels.size;
    part.x += rows.first * pass->x_stride + channels.first;
    if (part.beside)
        part.beside += rows.first * pass->x_stride + channels.first;
    part.result += rows.first * pass->result_stride + channels.first;
    return part;
}

/* Runs the activation's kernel, or given dy its gradient's, on rows of `from`. */
static void activate(enum instruction_set isa, const struct channel_pass *pass, const float *dy,
                     const float *from, int64_t from_stride)
{
    const struct activation *activation = &pass->map.activation;
    const struct function_row *function = &function_rows[activation->function];
    pool_job kernel = (dy ? function->backward : function->on_floats)[isa];
    bool is_dense = from_stride == pass->channels && pass->result_stride == pass->channels &&
                    (!dy || pass->x_stride == pass->channels);
    struct span span = {.count = pass->channels * (is_dense ? pass->rows : 1),
                        .alpha = activation->alpha,
                        .beta = activation->beta};
    for (int64_t row = 0; row < (is_dense ? 1 : pass->rows); row++) {
        span.result = pass->result + row * pass->result_stride;
        span.operands[0] = dy ? dy + row * pass->x_stride : NULL;
        span.operands[dy != NULL] = from + row * from_stride;
        kernel(&span, 0, 0);
    }
}

/* The norm, and then the activation or its gradient, a chunk at a time. */
static void normalize_and_activate(enum instruction_set isa, const struct channel_pass *pass,
                                   bool gates)
{
    if (!pass->map.mean) {
        activate(isa, pass, gates ? pass->beside : NULL, pass->x, pass->x_stride);
        return;
    }
    _Alignas(64) float normalized[CHUNK_FLOATS];
    int64_t width = MIN(pass->channels, CHUNK_FLOATS), height = CHUNK_FLOATS / MAX(width, 1);
    for (int64_t row = 0; row < pass->rows; row += height) {
        for (int64_t c = 0; c < pass->channels; c += width) {
            struct channel_pass part =
                part_of(pass, (struct block){row, MIN(height, pass->rows - row)},
                        (struct block){c, MIN(width, pass->channels - c)});
            struct channel_pass norm = part;
            norm.map.activation = NO_ACTIVATION;
            norm.beside = gates ? NULL : part.beside;
            norm.result = normalized;
            norm.result_stride = part.channels;
            map_rows_variants[isa](&norm, 0, 0);
            activate(isa, &part, gates ? part.beside : NULL, normalized, part.channels);
        }
    }
}

void channels_apply(enum instruction_set isa, const struct channel_pass *pass)
{
    if (pass->map.activation.function == FN_CLAMP)
        map_rows_variants[isa]((void *)pass, 0, 0);
    else
        normalize_and_activate(isa, pass, false);
}

void channels_gate(enum instruction_set isa, const struct channel_pass *pass)
{
    normalize_and_activate(isa, pass, true);
}

/* ---- Sums ---- */

SIMD_INLINE float passed_gradient(const struct channel_map *map, float dy, float centred, int64_t c)
{
    float y = centred * map->factor[c] + map->shift[c];
    return (y <= map->activation.alpha) | (y >= map->activation.beta) ? 0 : dy;
}

/*
 * A few rows are summed in F32, as distances from the first. Their squares then keep the variance,
 * however far from zero the mean is. `count` is a constant, so that the loop over the rows unrolls.
 */
SIMD_INLINE void add_moments(const struct channel_pass *pass, int64_t first, int count)
{
    const float *x = pass->x + first * pass->x_stride;
    double *sums = pass->sums, *squares = sums + pass->sums_stride;
#pragma omp simd
    for (int64_t c = 0; c < pass->channels; c++) {
        float pivot = x[c], sum = 0, square = 0;
#pragma GCC unroll 8
        for (int i = 1; i < count; i++) {
            float distance = x[i * pass->x_stride + c] - pivot;
            sum += distance;
            square += distance * distance;
        }
        double total = (double)pivot * count + sum;
        sums[c] += total;
        squares[c] += (total + sum) * pivot + square;
    }
}

SIMD_INLINE void add_gradients(const struct channel_pass *pass, int64_t first, int count)
{
    const float *x = pass->x + first * pass->x_stride, *dy = pass->beside + first * pass->x_stride;
    double *sums = pass->sums, *products = sums + pass->sums_stride;
#pragma omp simd
    for (int64_t c = 0; c < pass->channels; c++) {
        float sum = 0, product = 0;
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) {
            float centred = x[i * pass->x_stride + c] - pass->map.mean[c];
            float gradient = passed_gradient(&pass->map, dy[i * pass->x_stride + c], centred, c);
            sum += gradient;
            product += gradient * centred;
        }
        sums[c] += sum;
        products[c] += product;
    }
}

SIMD_INLINE void gate_and_add_gradients(const struct channel_pass *pass, int64_t first, int count)
{
    struct clamp clamp = clamp_of(&pass->map);
    int64_t stride = pass->x_stride;
    const float *x = pass->x + first * stride, *gate = pass->gate + first * stride;
    float *dy = pass->result + first * stride;
    double *sums = pass->sums, *products = sums + pass->sums_stride;
#pragma omp simd
    for (int64_t c = 0; c < pass->channels; c++) {
        float sum = 0, product = 0, mean = pass->map.mean[c];
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) {
            float y = gate[i * stride + c], gradient = dy[i * stride + c];
            gradient = (y > clamp.low) & (y < clamp.high) ? gradient : 0;
            sum += gradient;
            product += gradient * (x[i * stride + c] - mean);
            dy[i * stride + c] = gradient;
        }
        sums[c] += sum;
        products[c] += product;
    }
}

SIMD_INLINE void sum_rows(void *context, size_t item, int worker)
{
    (void)item, (void)worker;
    const struct channel_pass pass = *(const struct channel_pass *)context;
    int64_t row = 0;
    if (pass.gate) {
        for (; row + 4 <= pass.rows; row += 4)
            gate_and_add_gradients(&pass, row, 4);
        for (; row < pass.rows; row++)
            gate_and_add_gradients(&pass, row, 1);
        return;
    }
    if (pass.beside) {
        for (; row + 4 <= pass.rows; row += 4)
            add_gradients(&pass, row, 4);
        for (; row < pass.rows; row++)
            add_gradients(&pass, row, 1);
        return;
    }
    for (; row + 8 <= pass.rows; row += 8)
        add_moments(&pass, row, 8);
    for (; row < pass.rows; row++)
        add_moments(&pass, row, 1);
}
SIMD_VARIANTS(sum_rows);

void channels_sum(enum instruction_set isa, const struct channel_pass *pass)
{
    sum_rows_variants[isa]((void *)pass, 0, 0);
}

/* ---- The input's gradient ---- */

SIMD_INLINE void differentiate_rows(void *context, size_t item, int worker)
{
    (void)item, (void)worker;
    const struct channel_pass pass = *(const struct channel_pass *)context;
    for (int64_t row = 0; row < pass.rows; row++) {
        const float *x = pass.x + row * pass.x_stride, *dy = pass.beside + row * pass.x_stride;
        float *result = pass.result + row * pass.result_stride;
#pragma omp simd
        for (int64_t c = 0; c < pass.channels; c++) {
            float centred = x[c] - pass.map.mean[c];
            float gradient = passed_gradient(&pass.map, dy[c], centred, c);
            result[c] = gradient * pass.map.factor[c] - pass.offset[c] - centred * pass.slope[c];
        }
    }
}
SIMD_VARIANTS(differentiate_rows);

void channels_differentiate(enum instruction_set isa, const struct channel_pass *pass)
{
    differentiate_rows_variants[isa]((void *)pass, 0, 0);
}
