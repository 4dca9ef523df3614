/*
 * Both gradients of an adapter's second factor. They are thin, so reading dy is most of their cost,
 * and each block of it serves both while it is in the cache.
 */
#include "ops/nn/adapter_gradient.h"

#include "ops/gemm/gemm.h"
#include "ops/gemm/panels.h"
#include "ops/weights/weights.h"

/* The inputs are t, and then dy and B for each layer. */
static int dy_input(int layer)
{
    return 1 + 2 * layer;
}

static int b_input(int layer)
{
    return 2 + 2 * layer;
}

static ebb_status adapter_infer(struct node *node, ebb_error *error)
{
    (void)error;
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->dtype = DTYPE_F32;
        node->outputs[i]->shape = node->inputs[i ? b_input(i - 1) : 0]->shape;
    }
    return EBB_OK;
}

/* A narrower layer has empty boxes in the last ranges of the columns. */
static void adapter_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *t = &node->inputs[0]->shape;
    int last = t->rank - 1;
    int64_t widest = 0;
    for (int layer = 0; layer + 1 < node->output_count; layer++)
        widest = MAX(widest, node->inputs[b_input(layer)]->shape.dims[0]);
    add_row_loops(nest, t);
    struct axis_map columns = axis_follows(add_weight_loop(nest, t, widest));
    follow_row_loops(nest->inputs[0], t);
    follow_row_loops(nest->outputs[0], t);
    for (int layer = 0; layer + 1 < node->output_count; layer++) {
        follow_row_loops(nest->inputs[dy_input(layer)], t);
        nest->inputs[dy_input(layer)][last] = columns;
        nest->inputs[b_input(layer)][0] = nest->outputs[1 + layer][0] = columns;
    }
}

/* A thread takes some rows, and keeps its own sum of B's gradient, transposed. */
struct adapter_job {
    const struct kernel_call *call;
    struct blocks rows;
    int64_t rank, widest;
    int layer;
};

static struct adapter_job job_of(const struct kernel_call *call)
{
    const struct shape *t = &call->inputs[0].shape;
    int64_t rows = shape_product(t, 0, t->rank - 1), widest = 0;
    for (int layer = 0; layer + 1 < call->node->output_count; layer++)
        widest = MAX(widest, call->inputs[b_input(layer)].shape.dims[0]);
    return (struct adapter_job){call, blocks_within(rows, MAX(ceil_div(rows, call->threads), 32)),
                                call->inputs[b_input(0)].shape.dims[1], widest};
}

static float *partial_sum(const struct adapter_job *job, int64_t item)
{
    return (float *)job->call->scratch + item * job->rank * job->widest;
}

static void multiply_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct adapter_job *job = context;
    const struct kernel_call *call = job->call;
    const struct tensor *b = &call->inputs[b_input(job->layer)];
    int64_t rank = job->rank, ranks = rank * (call->node->output_count - 1), n = b->shape.dims[0];
    float scale = *(const float *)call->node->attributes;
    struct block own = block_at(&job->rows, (int64_t)item);
    struct blocks columns = blocks_within(n, PANEL_MAX_DEPTH);
    struct blocks rows = blocks_within(
        own.size, MIN(panels_cached_floats(call->isa) / 2 / PANEL_MAX_DEPTH, PANEL_MAX_DEPTH));
    for (int64_t i = 0; i < rows.count * columns.count; i++) {
        struct block down = block_at(&rows, i / columns.count);
        struct block across = block_at(&columns, i % columns.count);
        int64_t row = own.first + down.first, at = row * ranks + job->layer * rank;
        const float *dy =
            (const float *)call->inputs[dy_input(job->layer)].data + row * n + across.first;
        gemm_run(&(struct gemm){down.size, rank, across.size, dy,
                                (const float *)b->data + across.first * rank,
                                (float *)call->outputs[0].data + at, n, rank, ranks,
                                .accumulate = call->accumulate[0] || across.first > 0,
                                .alpha = scale},
                 call->isa, NULL);
        gemm_run(&(struct gemm){rank, across.size, down.size,
                                (const float *)call->inputs[0].data + at, dy,
                                partial_sum(job, (int64_t)item) + across.first, ranks, n, n,
                                .a_transposed = true, .accumulate = down.first > 0, .alpha = scale},
                 call->isa, NULL);
    }
}

static void add_partial_sums(const struct adapter_job *job)
{
    const struct tensor *result = &job->call->outputs[1 + job->layer];
    int64_t n = result->shape.dims[0], count = n * job->rank;
    float *sum = partial_sum(job, 0), *turned = partial_sum(job, MAX(job->rows.count, 1));
    for (int64_t item = 1; item < job->rows.count; item++) {
        const float *part = partial_sum(job, item);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            sum[i] += part[i];
    }
    float *gradient = result->data;
    bool accumulate = job->call->accumulate[1 + job->layer];
    if (job->rows.count > 0)
        floats_transpose(job->call->isa, sum, n, job->rank, n, turned, job->rank);
    for (int64_t i = 0; i < count; i++)
        gradient[i] = (accumulate ? gradient[i] : 0) + (job->rows.count > 0 ? turned[i] : 0);
}

static size_t adapter_scratch_bytes(const struct kernel_call *call)
{
    struct adapter_job job = job_of(call);
    return (size_t)((MAX(job.rows.count, 1) + 1) * job.rank * job.widest) * sizeof(float);
}

static ebb_status adapter_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct adapter_job job = job_of(call);
    for (; job.layer + 1 < call->node->output_count; job.layer++) {
        if (call->inputs[b_input(job.layer)].shape.dims[0] == 0)
            continue;
        pool_run(call->pool, (size_t)job.rows.count, multiply_rows, &job);
        add_partial_sums(&job);
    }
    return EBB_OK;
}

static double adapter_flops(const struct kernel_call *call)
{
    double flops = 0, rank = (double)job_of(call).rank;
    for (int layer = 0; layer + 1 < call->node->output_count; layer++)
        flops += 4 * rank * (double)shape_elements(&call->inputs[dy_input(layer)].shape);
    return flops;
}

static const struct op_def op_adapter_gradient = {
    .name = "AdapterGradient",
    .attribute_bytes = sizeof(float),
    .infer = adapter_infer,
    .loops = adapter_loops,
    .scratch_bytes = adapter_scratch_bytes,
    .flops = adapter_flops,
    .run = adapter_run,
    .sums = always_sums,
    .is_heavy = true,
};

void make_adapter_gradient(struct graph *graph, float scale, struct value *t, int count,
                           struct value *const *dy, struct value *const *b,
                           struct value **gradients)
{
    struct value *inputs[MAX_INPUTS] = {t};
    for (int layer = 0; layer < count; layer++) {
        inputs[dy_input(layer)] = dy[layer];
        inputs[b_input(layer)] = b[layer];
    }
    graph_add_node(graph, &op_adapter_gradient, &scale, inputs, 1 + 2 * count, gradients,
                   1 + count);
}
