/*
 * Gather, as of an embedding: table [outer..., rows, inner...] and indices [picks...] give
 * [outer..., picks..., inner...]. A task sees one block of the table's rows and serves the indices
 * that fall in it, so neither the table nor its gradient need exist whole. Of a frozen table in
 * a narrow type, only the picked rows are decoded.
 */
#include "ops/indexing/indexing.h"
#include "ops/rows.h"
#include "ops/weights/weights.h"

#include <string.h>

struct gather_attributes {
    int32_t axis;
    int32_t padding_row_plus_one; /* that row gets no gradient */
    int64_t rows;                 /* of the table */
};

static int axis_of(const struct node *node)
{
    return ((const struct gather_attributes *)node->attributes)->axis;
}

/* The rows' loop is outside the picks', so that each block of the table is visited once. */
static void loop_over_table(const struct node *node, const struct shape *table,
                            struct loop_nest *nest, struct axis_map *table_axes,
                            struct axis_map *picked_axes)
{
    const struct shape *picks = &node->inputs[1]->shape;
    int axis = axis_of(node), inner_rank = table->rank - axis - 1;
    nest_add_axes(nest, table, 0, axis + 1);
    int first_pick = nest_add_axes(nest, picks, 0, picks->rank);
    int first_inner = nest_add_axes(nest, table, axis + 1, table->rank);
    axes_follow(nest->inputs[1], picks->rank, first_pick);
    axes_follow(table_axes, axis + 1, 0);
    axes_follow(table_axes + axis + 1, inner_rank, first_inner);
    axes_follow(picked_axes, axis, 0);
    axes_follow(picked_axes + axis, picks->rank + inner_rank, first_pick);
}

/* The boxes, flattened: table [outer, rows, inner] and picked [outer, picks, inner]. */
struct gather_job {
    void *table, *picked;
    const int64_t *indices;
    int64_t outer, rows, picks, inner;
    int64_t first_row, whole_rows;
    int64_t padding_row; /* counted from the start of the block, as a pick's is */
    enum dtype table_dtype;
    size_t element_bytes; /* of the picked */
    enum instruction_set isa;
    bool accumulate;
    struct blocks blocks;
};

static struct gather_job job_of(const struct kernel_call *call, const struct tensor *table,
                                const struct tensor *picked)
{
    const struct gather_attributes *attributes = call->node->attributes;
    int axis = attributes->axis;
    return (struct gather_job){
        .table = table->data,
        .picked = picked->data,
        .indices = call->inputs[1].data,
        .outer = shape_product(&table->shape, 0, axis),
        .rows = table->shape.dims[axis],
        .picks = shape_elements(&call->inputs[1].shape),
        .inner = shape_product(&table->shape, axis + 1, table->shape.rank),
        .first_row = table->origin[axis],
        .whole_rows = table->whole->dims[axis],
        .padding_row = attributes->padding_row_plus_one - 1 - table->origin[axis],
        .table_dtype = table->dtype,
        .element_bytes = dtype_bytes(picked->dtype),
        .isa = call->isa,
        .accumulate = call->accumulate[0],
    };
}

/* Counted from the start of the block, which it may lie outside. */
SIMD_INLINE int64_t row_of_pick(const struct gather_job *job, int64_t pick)
{
    return index_from_start(job->indices[pick], job->whole_rows) - job->first_row;
}

/* ---- (gradient of the picked, indices) -> gradient of the table ---- */

static ebb_status gradient_infer(struct node *node, ebb_error *error)
{
    (void)error;
    const struct gather_attributes *attributes = node->attributes;
    const struct shape *picked = &node->inputs[0]->shape;
    struct shape table = {0};
    for (int axis = 0; axis < attributes->axis; axis++)
        table.dims[table.rank++] = picked->dims[axis];
    table.dims[table.rank++] = attributes->rows;
    for (int axis = axis_of(node) + node->inputs[1]->shape.rank; axis < picked->rank; axis++)
        table.dims[table.rank++] = picked->dims[axis];
    node->outputs[0]->dtype = DTYPE_F32;
    node->outputs[0]->shape = table;
    return EBB_OK;
}

static void gradient_loops(const struct node *node, struct loop_nest *nest)
{
    loop_over_table(node, &node->outputs[0]->shape, nest, nest->outputs[0], nest->inputs[0]);
}

/* A block is rows of the table, so that each row sums its picks in order, on one thread. */
SIMD_INLINE void gradient_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct gather_job *job = context;
    int64_t first = block_first(&job->blocks, item), end = block_end(&job->blocks, item);
    int64_t inner = job->inner;
    float *table = job->table;
    if (!job->accumulate)
        memset(table + first * inner, 0, (size_t)((end - first) * inner) * sizeof *table);
    for (int64_t outer = first / job->rows; outer * job->rows < end; outer++) {
        int64_t start = outer * job->rows;
        int64_t low = MAX(first - start, 0), high = MIN(end - start, job->rows);
        for (int64_t pick = 0; pick < job->picks; pick++) {
            int64_t row = row_of_pick(job, pick);
            if (row < low || row >= high || row == job->padding_row)
                continue;
            const float *from = (const float *)job->picked + (outer * job->picks + pick) * inner;
            float *to = table + (start + row) * inner;
#pragma omp simd
            for (int64_t i = 0; i < inner; i++)
                to[i] += from[i];
        }
    }
}
SIMD_VARIANTS(gradient_job);

static ebb_status gradient_run(const struct kernel_call *call, ebb_error *error)
{
    struct gather_job job = job_of(call, &call->outputs[0], &call->inputs[0]);
    TRY(check_indices(&call->inputs[1], job.whole_rows, error));
    job.blocks = fixed_blocks_of_rows(job.outer * job.rows, job.inner);
    simd_run(call, (size_t)job.blocks.count, gradient_job, &job);
    return EBB_OK;
}

static const struct op_def op_gather_gradient = {
    .name = "GatherGradient",
    .attribute_bytes = sizeof(struct gather_attributes),
    .infer = gradient_infer,
    .loops = gradient_loops,
    .run = gradient_run,
    .sums = always_sums,
};

/* ---- (table, indices) -> picked ---- */

static ebb_status gather_infer(struct node *node, ebb_error *error)
{
    const struct shape *table = &node->inputs[0]->shape, *picks = &node->inputs[1]->shape;
    TRY(check_index_type(node->inputs[1], error));
    if (axis_of(node) >= table->rank || table->rank + picks->rank - 1 > MAX_RANK)
        return fail(error, EBB_INVALID, "cannot index axis %d of %s with %s in at most %d axes",
                    axis_of(node), format_shape(table).text, format_shape(picks).text, MAX_RANK);
    struct shape picked = {0};
    for (int axis = 0; axis < table->rank; axis++) {
        if (axis != axis_of(node))
            picked.dims[picked.rank++] = table->dims[axis];
        for (int i = 0; axis == axis_of(node) && i < picks->rank; i++)
            picked.dims[picked.rank++] = picks->dims[i];
    }
    enum dtype dtype = node->inputs[0]->dtype;
    node->outputs[0]->dtype = weight_is_narrow(dtype) ? DTYPE_F32 : dtype;
    node->outputs[0]->shape = picked;
    return EBB_OK;
}

static void gather_loops(const struct node *node, struct loop_nest *nest)
{
    loop_over_table(node, &node->inputs[0]->shape, nest, nest->inputs[0], nest->outputs[0]);
    nest->loops[nest->count - 1].grain = dtype_block_elements(node->inputs[0]->dtype);
}

static void gather_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct gather_job *job = context;
    size_t row_bytes = (size_t)job->inner * job->element_bytes;
    for (int64_t i = block_first(&job->blocks, item); i < block_end(&job->blocks, item); i++) {
        int64_t outer = i / job->picks, row = row_of_pick(job, i % job->picks);
        char *to = (char *)job->picked + (size_t)i * row_bytes;
        int64_t source = outer * job->rows + row;
        if (row < 0 || row >= job->rows) {
            if (!job->accumulate)
                memset(to, 0, row_bytes);
        } else if (weight_is_narrow(job->table_dtype)) {
            stored_decode(job->isa, job->table_dtype, job->table, source * job->inner, job->inner,
                          (float *)to);
        } else {
            memcpy(to, (const char *)job->table + (size_t)source * row_bytes, row_bytes);
        }
    }
}

static ebb_status gather_run(const struct kernel_call *call, ebb_error *error)
{
    struct gather_job job = job_of(call, &call->inputs[0], &call->outputs[0]);
    TRY(check_indices(&call->inputs[1], job.whole_rows, error));
    job.blocks = fixed_blocks_of_rows(job.outer * job.picks, job.inner);
    pool_run(call->pool, (size_t)job.blocks.count, gather_job, &job);
    return EBB_OK;
}

static void gather_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                            struct value **dx)
{
    dx[0] = graph_add(graph, &op_gather_gradient, node->attributes, INPUTS(dy[0], node->inputs[1]));
}

static const struct op_def op_gather = {
    .name = "Gather",
    .attribute_bytes = sizeof(struct gather_attributes),
    .infer = gather_infer,
    .gradient = gather_gradient,
    .loops = gather_loops,
    .run = gather_run,
};

bool gathers_rows(const struct node *node)
{
    return node->op == &op_gather && axis_of(node) == 0 && node->inputs[0]->shape.rank == 2;
}

struct value *make_padded_gather(struct graph *graph, struct value *table, struct value *indices,
                                 int axis, int32_t padding_row)
{
    struct gather_attributes attributes = {axis, padding_row + 1, table->shape.dims[axis]};
    if (axis < table->shape.rank - 1 || !dtype_is_quantized(weight_behind_cast(table)->dtype))
        table = weight_behind_cast(table);
    return graph_add(graph, &op_gather, &attributes, INPUTS(table, indices));
}

struct value *make_gather(struct graph *graph, struct value *table, struct value *indices, int axis)
{
    return make_padded_gather(graph, table, indices, axis, -1);
}
