/* Dropout is linear and diagonal, so the same operator gives its gradient. */
#include "ops/training/dropout.h"

#include "ops/rows.h"

SIMD_INLINE void dropout_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct tensor *input = &job->call->inputs[0];
    const struct dropout *dropout = job->call->node->attributes;
    int64_t run = tensor_run_length(input), end = block_end(&job->blocks, item);
    for (int64_t first = block_first(&job->blocks, item); first < end;) {
        int64_t count = MIN(end - first, run - first % run);
        dropout_apply(*dropout, job->call->step, tensor_whole_index(input, first),
                      (const float *)input->data + first,
                      (float *)job->call->outputs[0].data + first, count);
        first += count;
    }
}
SIMD_VARIANTS(dropout_job);

static ebb_status dropout_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct row_job job = {call, fixed_blocks_of_rows(shape_elements(&call->inputs[0].shape), 1)};
    simd_run(call, (size_t)job.blocks.count, dropout_job, &job);
    return EBB_OK;
}

static void dropout_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                             struct value **dx)
{
    dx[0] = graph_add(graph, node->op, node->attributes, dy, 1);
}

static const struct op_def op_dropout = {
    .name = "Dropout",
    .attribute_bytes = sizeof(struct dropout),
    .infer = infer_like_input,
    .gradient = dropout_gradient,
    .loops = loops_elementwise,
    .run = dropout_run,
    .reads_step = true,
};

struct dropout dropout_of(float ratio, uint64_t stream)
{
    return (struct dropout){
        .stream = stream,
        .threshold = (int32_t)ldexpf(ratio, DRAW_BITS),
        .scale = ratio < 1 ? 1 / (1 - ratio) : 0,
    };
}

struct value *make_dropout(struct graph *graph, struct value *x, float ratio, uint64_t stream)
{
    if (!(ratio >= 0 && ratio <= 1))
        return graph_fail(graph, EBB_INVALID, "the ratio is %g, and must be from 0 to 1", ratio);
    if (x->dtype != DTYPE_F32)
        return graph_fail(graph, EBB_INVALID, "takes floats, not %s", dtype_name(x->dtype));
    if (ratio == 0)
        return x;
    struct dropout attributes = dropout_of(ratio, stream);
    return graph_add(graph, &op_dropout, &attributes, INPUTS(x));
}

struct value *make_random_share(struct graph *graph, struct value *x, uint64_t stream)
{
    struct dropout attributes = {.stream = stream, .gives_draws = true};
    return graph_add(graph, &op_dropout, &attributes, INPUTS(x));
}

bool is_dropout(const struct node *node, struct dropout *dropout)
{
    if (!node || node->op != &op_dropout || ((struct dropout *)node->attributes)->gives_draws)
        return false;
    *dropout = *(struct dropout *)node->attributes;
    return true;
}
