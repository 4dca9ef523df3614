/* Packing the right operand into panels, and decoding it on the way if it is not float32. */
#include "ops/gemm/pack.h"

#include <string.h>

struct stored_matrix matrix_of(const struct gemm *gemm)
{
    if (gemm->stored.dtype)
        return gemm->stored;
    return (struct stored_matrix){DTYPE_F32, (const uint8_t *)gemm->b,
                                  gemm->b_stride * (int64_t)sizeof(float)};
}

static bool has_aligned_floats(const struct stored_matrix *matrix)
{
    return matrix->dtype == DTYPE_F32 && (uintptr_t)matrix->data % sizeof(float) == 0;
}

const float *floats_at(const struct stored_matrix *matrix, int64_t row, int64_t column)
{
    if (!has_aligned_floats(matrix))
        return NULL;
    return (const float *)(matrix->data + row * matrix->row_bytes) + matrix->first_column + column;
}

struct upcoming box_bytes(const struct stored_matrix *matrix, struct block rows,
                          struct block columns)
{
    const struct dtype_traits *traits = dtype_traits(matrix->dtype);
    int64_t column = matrix->first_column + columns.first;
    int64_t first = column / traits->block_elements;
    int64_t end = ceil_div(column + columns.size, traits->block_elements);
    return (struct upcoming){matrix->data + rows.first * matrix->row_bytes +
                                 first * traits->block_bytes,
                             rows.size, (end - first) * traits->block_bytes, matrix->row_bytes};
}

/* ---- Decoding ---- */

struct decoding decoding_of(const struct stored_matrix *matrix, struct block rows,
                            struct block columns)
{
    int64_t first = matrix->first_column + columns.first;
    struct decoding decoding = {matrix->dtype, matrix->data + rows.first * matrix->row_bytes,
                                matrix->row_bytes, rows.size};
    if (dtype_is_quantized(matrix->dtype))
        decoding.first_group = first / GROUP_ELEMENTS;
    else
        decoding.data += dtype_span_bytes(matrix->dtype, (uint64_t)first);
    if (!dtype_is_quantized(matrix->dtype) || first % GROUP_ELEMENTS == 0)
        decoding.groups = columns.size / GROUP_ELEMENTS;
    return decoding;
}

/* What lies outside the whole groups takes the plain decoder. */
void decode_box(const struct gemm_kernels *kernels, const struct stored_matrix *matrix,
                struct block rows, struct block columns, float *values, int64_t row_step,
                int64_t group_step)
{
    struct decoding decoding = decoding_of(matrix, rows, columns);
    decoding.values = values;
    decoding.row_step = row_step;
    decoding.group_step = group_step;
    kernels->decode(&decoding);
    for (int64_t group = decoding.groups; group * GROUP_ELEMENTS < columns.size; group++) {
        int64_t first = matrix->first_column + columns.first + group * GROUP_ELEMENTS;
        int64_t count = MIN(GROUP_ELEMENTS, columns.size - group * GROUP_ELEMENTS);
        for (int64_t row = 0; row < rows.size; row++) {
            float *to = values + row * row_step + group * group_step;
            const uint8_t *from = matrix->data + (rows.first + row) * matrix->row_bytes;
            memset(to, 0, GROUP_ELEMENTS * sizeof *to);
            if (matrix->dtype == DTYPE_F32)
                memcpy(to, from + (size_t)first * sizeof *to, (size_t)count * sizeof *to);
            else
                dtype_convert_range(DTYPE_F32, to, matrix->dtype, from, (uint64_t)first,
                                    (size_t)count);
        }
    }
}

void stored_decode(enum instruction_set isa, enum dtype dtype, const void *stored, int64_t first,
                   int64_t count, float *values)
{
    struct decoding decoding = decoding_of(&(struct stored_matrix){dtype, stored},
                                           (struct block){0, 1}, (struct block){first, count});
    decoding.values = values;
    decoding.group_step = GROUP_ELEMENTS;
    gemm_kernels_for(isa)->decode(&decoding);
    int64_t done = decoding.groups * GROUP_ELEMENTS;
    dtype_convert_range(DTYPE_F32, values + done, dtype, stored, (uint64_t)(first + done),
                        (size_t)(count - done));
}

/* ---- Panels ---- */

/* At most DECODED_ROWS rows of a transposed matrix become columns of a panel. */
static void pack_columns(const struct packing *packing, struct block depth, struct block columns,
                         float *panel)
{
    const float *rows = packing->decoded;
    int64_t stride = STAGE_STRIDE;
    if (has_aligned_floats(&packing->matrix)) {
        rows = floats_at(&packing->matrix, columns.first, depth.first);
        stride = packing->matrix.row_bytes / (int64_t)sizeof *rows;
    } else {
        decode_box(packing->kernels, &packing->matrix, columns, depth, packing->decoded, stride,
                   GROUP_ELEMENTS);
    }
    packing->kernels->transpose(rows, stride, columns.size, depth.size, panel, PANEL_WIDTH);
}

void pack_panels(const struct packing *packing, struct block depth, struct block columns)
{
    if (!packing->is_transposed) {
        decode_box(packing->kernels, &packing->matrix, depth, columns, packing->panels, PANEL_WIDTH,
                   packing->panel_step);
        return;
    }
    if (columns.size % PANEL_WIDTH)
        memset(packing->panels + columns.size / PANEL_WIDTH * packing->panel_step, 0,
               (size_t)depth.size * PANEL_WIDTH * sizeof(float));
    for (int64_t done = 0; done < columns.size; done += DECODED_ROWS)
        pack_columns(packing, depth,
                     (struct block){columns.first + done, MIN(columns.size - done, DECODED_ROWS)},
                     packing->panels + done / PANEL_WIDTH * packing->panel_step +
                         done % PANEL_WIDTH);
}

void panels_pack(enum instruction_set isa, const float *b, int64_t stride, bool transposed,
                 int64_t depth, int64_t columns, float *panels, int64_t panel_step)
{
    float decoded[DECODED_FLOATS]; /* touched only if `b` is not aligned */
    struct stored_matrix matrix = {DTYPE_F32, (const uint8_t *)b, stride * (int64_t)sizeof *b};
    pack_panels(
        &(struct packing){gemm_kernels_for(isa), matrix, transposed, decoded, panels, panel_step},
        (struct block){0, depth}, (struct block){0, columns});
}

void panels_multiply(enum instruction_set isa, const struct panel_product *product)
{
    gemm_kernels_for(isa)->multiply(product);
}

void floats_transpose(enum instruction_set isa, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns, float *to, int64_t to_stride)
{
    gemm_kernels_for(isa)->transpose(from, from_stride, rows, columns, to, to_stride);
}

int64_t panels_strip_rows(enum instruction_set isa)
{
    return gemm_kernels_for(isa)->strip_rows;
}

int64_t panels_cached_floats(enum instruction_set isa)
{
    return gemm_kernels_for(isa)->cached_panels * panel_step_for(PANEL_MAX_DEPTH);
}
