/* Dropout is linear and diagonal, so the same operator gives its gradient. */
#include "ops/training/dropout.h"

#include "base/random.h"
#include "ops/rows.h"

#define DRAW_BITS 24  /* of a draw, compared with the ratio */
#define BLOCK_BITS 16 /* elements share a key in blocks, so that a draw takes 32-bit arithmetic */
#define BLOCK_ELEMENTS (INT64_C(1) << BLOCK_BITS)

struct dropout_attributes {
    uint64_t stream;
    int32_t threshold; /* a draw below it drops the element */
    float scale;
    int64_t gives_draws; /* the factor is the draw itself, from 0 up to 1 */
};

/* A keyed bijection: two rounds of multiplying and folding, with half of the key before each. */
SIMD_INLINE int32_t draw(uint64_t key, uint32_t index)
{
    uint32_t x = index * 0x9e3779b1u + (uint32_t)key;
    x = (x ^ (x >> 16)) * 0x85ebca6bu + (uint32_t)(key >> 32);
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return (int32_t)(x >> (32 - DRAW_BITS));
}

SIMD_INLINE void dropout_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct tensor *input = &job->call->inputs[0];
    struct dropout_attributes dropout = *(struct dropout_attributes *)job->call->node->attributes;
    uint64_t node_key = random_bits(job->call->step->random_key, dropout.stream);
    int64_t run = tensor_run_length(input), end = block_end(&job->blocks, item);
    for (int64_t first = block_first(&job->blocks, item); first < end;) {
        int64_t index = tensor_whole_index(input, first), offset = index % BLOCK_ELEMENTS;
        int32_t count = (int32_t)MIN(MIN(end - first, run - first % run), BLOCK_ELEMENTS - offset);
        uint64_t key = random_bits(node_key, (uint64_t)index >> BLOCK_BITS);
        const float *x = (const float *)input->data + first;
        float *y = (float *)job->call->outputs[0].data + first;
#pragma omp simd
        for (int32_t i = 0; i < count; i++) {
            int32_t drawn = draw(key, (uint32_t)offset + (uint32_t)i);
            float kept_share = drawn >= dropout.threshold ? dropout.scale : 0;
            y[i] = x[i] * (dropout.gives_draws ? (float)drawn / (1 << DRAW_BITS) : kept_share);
        }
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
    .attribute_bytes = sizeof(struct dropout_attributes),
    .infer = infer_like_input,
    .gradient = dropout_gradient,
    .loops = loops_elementwise,
    .run = dropout_run,
    .reads_step = true,
};

struct value *make_dropout(struct graph *graph, struct value *x, float ratio, uint64_t stream)
{
    if (!(ratio >= 0 && ratio <= 1))
        return graph_fail(graph, EBB_INVALID, "the ratio is %g, and must be from 0 to 1", ratio);
    if (x->dtype != DTYPE_F32)
        return graph_fail(graph, EBB_INVALID, "takes floats, not %s", dtype_name(x->dtype));
    if (ratio == 0)
        return x;
    struct dropout_attributes attributes = {
        .stream = stream,
        .threshold = (int32_t)ldexpf(ratio, DRAW_BITS),
        .scale = ratio < 1 ? 1 / (1 - ratio) : 0,
    };
    return graph_add(graph, &op_dropout, &attributes, INPUTS(x));
}

struct value *make_random_share(struct graph *graph, struct value *x, uint64_t stream)
{
    struct dropout_attributes attributes = {.stream = stream, .gives_draws = true};
    return graph_add(graph, &op_dropout, &attributes, INPUTS(x));
}
