/*
 * A product with a stored matrix. A thread takes some columns of C, with all of their rows. For
 * each range of the depth it decodes the weights into panels, which stay in its second-level cache
 * while the rows of A pass through the first. So each weight is decoded once, and the order of
 * every sum is the same however the columns are shared out.
 */
#include "ops/basic/basic.h"
#include "ops/weights/vector/kernels.h"

#include <string.h>

/* A Pi 4's cores share 1 MiB of cache. Elsewhere a core has at least 512 KiB. */
#if defined(__aarch64__)
#define MAX_PANELS 4
#else
#define MAX_PANELS 8
#endif

/* Up to this many rows of A, reading the weights takes longer than multiplying by them. */
#define FEW_ROWS 4
#define FEW_ROWS_DEPTH 16
#define FEW_ROWS_PANELS 16

/* Multiply-adds. A smaller product is not worth sharing between threads. */
#define LEAST_SHARED_WORK (1 << 16)

#define STAGE_FLOATS ((int64_t)STAGE_ROWS * MAX_DEPTH)

struct value *weight_behind_cast(struct value *value)
{
    struct value *stored = is_cast(value->producer) ? value->producer->inputs[0] : value;
    bool is_readable = stored->is_frozen && weight_is_narrow(stored->dtype);
    return is_readable && value->dtype == DTYPE_F32 ? stored : value;
}

/* ---- Decoding ---- */

/* The whole groups of a box, which are none if it starts inside a group of a quantized type. */
static struct decoding decoding_of(const struct weight_matrix *matrix, struct block rows,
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

/* What lies outside the whole groups takes the plain decoder. Zeros fill the last group. */
static void decode_box(const struct weight_kernels *kernels, const struct weight_matrix *matrix,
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
            memset(to, 0, GROUP_ELEMENTS * sizeof *to);
            dtype_convert_range(DTYPE_F32, to, matrix->dtype,
                                matrix->data + (rows.first + row) * matrix->row_bytes,
                                (uint64_t)first, (size_t)count);
        }
    }
}

void weight_decode(enum instruction_set isa, enum dtype dtype, const void *weight, int64_t first,
                   int64_t count, float *values)
{
    struct decoding decoding = decoding_of(&(struct weight_matrix){dtype, weight},
                                           (struct block){0, 1}, (struct block){first, count});
    decoding.values = values;
    decoding.group_step = GROUP_ELEMENTS;
    weight_kernels_for(isa)->decode(&decoding);
    int64_t done = decoding.groups * GROUP_ELEMENTS;
    dtype_convert_range(DTYPE_F32, values + done, dtype, weight, (uint64_t)(first + done),
                        (size_t)(count - done));
}

/* ---- Sharing the work out ---- */

struct product_job {
    const struct weight_product *product;
    const struct weight_kernels *kernels;
    bool takes_dots;    /* of the rows of A with those of the weight, and so needs no panels */
    int64_t depth;      /* of a panel */
    int64_t panel_step; /* in floats. A line more than it needs keeps panels on other cache sets */
    int64_t panels;     /* that span C */
    int64_t column_items; /* among which they are divided evenly */
    struct blocks rows;
    int64_t worker_floats;
    float *scratch;
};

static struct product_job job_of(const struct weight_product *product,
                                 const struct kernel_call *call)
{
    bool is_thin = product->m <= FEW_ROWS;
    struct product_job job = {product, weight_kernels_for(call->isa),
                              is_thin && product->transposed};
    job.depth = MIN(is_thin ? FEW_ROWS_DEPTH : MAX_DEPTH, MAX(product->k, 1));
    job.panel_step = ((int64_t)round_up((uint64_t)job.depth, 4) + 1) * PANEL_WIDTH;
    job.panels = MAX(ceil_div(product->n, PANEL_WIDTH), 1);

    int64_t room = (int64_t)(call->tile_bytes / sizeof(float)) / call->threads / job.panel_step;
    int64_t most = MIN(MAX(room, 1), is_thin ? FEW_ROWS_PANELS : MAX_PANELS);
    double work = (double)product->m * (double)product->n * (double)product->k;
    int64_t threads = work < LEAST_SHARED_WORK ? 1 : call->threads;
    job.column_items = MIN(ceil_div(ceil_div(job.panels, most), threads) * threads, job.panels);
    /* Only a result too narrow to go round has its rows shared, and its weights decoded again. */
    int64_t row_items = is_thin ? 1 : ceil_div(threads, job.column_items);
    job.rows = blocks_within(product->m, ceil_div(product->m, row_items));
    int64_t held = job.takes_dots ? 0 : ceil_div(job.panels, job.column_items);
    job.worker_floats = STAGE_FLOATS + held * job.panel_step;
    job.scratch = call->scratch;
    return job;
}

size_t weight_product_scratch_bytes(const struct weight_product *product,
                                    const struct kernel_call *call)
{
    return (size_t)(job_of(product, call).worker_floats * call->threads) * sizeof(float);
}

/* ---- Many rows ---- */

static void fill_panels(const struct product_job *job, struct block depth, struct block columns,
                        float *stage, float *panels)
{
    const struct weight_matrix *weight = &job->product->weight;
    if (!job->product->transposed) {
        decode_box(job->kernels, weight, depth, columns, panels, PANEL_WIDTH, job->panel_step);
        return;
    }
    for (int64_t done = 0; done < columns.size || done % PANEL_WIDTH; done += STAGE_ROWS) {
        int64_t count = MIN(columns.size - done, STAGE_ROWS);
        if (count < STAGE_ROWS)
            memset(stage, 0, STAGE_FLOATS * sizeof *stage);
        if (count > 0)
            decode_box(job->kernels, weight, (struct block){columns.first + done, count}, depth,
                       stage, MAX_DEPTH, GROUP_ELEMENTS);
        job->kernels->transpose(stage, depth.size,
                                panels + done / PANEL_WIDTH * job->panel_step + done % PANEL_WIDTH);
    }
}

/* A depth of 0 still takes one turn, which clears the result. */
static void multiply_by_panels(const struct product_job *job, struct block rows,
                               struct block columns, float *stage)
{
    const struct weight_product *product = job->product;
    float *panels = stage + STAGE_FLOATS;
    for (int64_t first = 0; first < MAX(product->k, 1); first += job->depth) {
        struct block depth = {first, MIN(job->depth, product->k - first)};
        fill_panels(job, depth, columns, stage, panels);
        job->kernels->multiply(&(struct panel_product){
            rows.size, columns.size, depth.size, product->a + rows.first * product->k + first,
            panels, product->c + rows.first * product->n + columns.first, stage, product->k,
            product->n, job->panel_step, product->accumulate || first > 0});
    }
}

/* ---- A few rows, by a transposed weight, which is then read once and in order ---- */

/* Adds to a column of C what the depth from `first` on gives, by way of decoded floats. */
static void add_staged_dots(const struct product_job *job, int64_t column, int64_t first,
                            float *stage)
{
    const struct weight_product *product = job->product;
    for (; first < product->k; first += STAGE_FLOATS) {
        int64_t count = MIN(STAGE_FLOATS, product->k - first);
        decode_box(job->kernels, &product->weight, (struct block){column, 1},
                   (struct block){first, count}, stage, 0, GROUP_ELEMENTS);
        struct decoding staged = {DTYPE_F32, (uint8_t *)stage, .groups = count / GROUP_ELEMENTS};
        for (int64_t row = 0; row < product->m; row++) {
            const float *x = product->a + row * product->k + first;
            float sum = job->kernels->dot(&staged, x);
            for (int64_t i = staged.groups * GROUP_ELEMENTS; i < count; i++)
                sum += x[i] * stage[i];
            product->c[row * product->n + column] += sum;
        }
    }
}

/* One row of A takes the weights straight from the registers that they are decoded into. */
static void multiply_by_dots(const struct product_job *job, struct block columns, float *stage)
{
    const struct weight_product *product = job->product;
    struct decoding fused =
        decoding_of(&product->weight, columns, (struct block){0, product->m == 1 ? product->k : 0});
    for (int64_t row = 0; row < product->m && !product->accumulate; row++)
        memset(product->c + row * product->n + columns.first, 0,
               (size_t)columns.size * sizeof(float));
    for (int64_t column = columns.first; column < columns.first + columns.size; column++) {
        if (fused.groups > 0)
            product->c[column] += job->kernels->dot(&fused, product->a);
        fused.data += fused.row_bytes;
        add_staged_dots(job, column, fused.groups * GROUP_ELEMENTS, stage);
    }
}

static void multiply_item(void *context, size_t item, int worker)
{
    const struct product_job *job = context;
    const struct weight_product *product = job->product;
    struct block rows = block_take(&job->rows, &item);
    int64_t first = (int64_t)item * job->panels / job->column_items * PANEL_WIDTH;
    int64_t end = (int64_t)(item + 1) * job->panels / job->column_items * PANEL_WIDTH;
    struct block columns = {first, MIN(end, product->n) - first};
    float *stage = job->scratch + worker * job->worker_floats;
    if (job->takes_dots)
        multiply_by_dots(job, columns, stage);
    else
        multiply_by_panels(job, rows, columns, stage);
    job->kernels->finish(&product->epilogue, product->c, rows, columns);
}

void weight_product_run(const struct weight_product *product, const struct kernel_call *call)
{
    struct product_job job = job_of(product, call);
    pool_run(call->pool, (size_t)(job.rows.count * job.column_items), multiply_item, &job);
}
