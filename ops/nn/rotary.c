/* Each pair is multiplied by a matrix of 2 x 2, and its gradient by the transpose of that. */
#include "ops/nn/rotary.h"

#include "ops/rows.h"

enum { X, COSINES, SINES };

struct rotary_attributes {
    struct pairing pairing;
    int32_t is_transposed;
};

static void rotary_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *x = &node->inputs[X]->shape, *table = &node->inputs[COSINES]->shape;
    nest_add_axes(nest, x, 0, x->rank - 1);
    axes_follow(nest->inputs[X], x->rank - 1, 0);
    axes_follow(nest->outputs[0], x->rank - 1, 0);
    for (int axis = 0; axis < table->rank - 1; axis++)
        if (table->dims[axis] != 1)
            nest->inputs[COSINES][axis] = nest->inputs[SINES][axis] =
                axis_follows(x->rank - table->rank + axis);
}

/* The row of the tables that goes with a row of x. */
SIMD_INLINE int64_t table_row(const struct shape *x, const struct shape *table, int64_t row)
{
    int64_t found = 0, stride = 1;
    for (int axis = table->rank - 2; axis >= 0; axis--) {
        int64_t extent = x->dims[x->rank - table->rank + axis];
        found += table->dims[axis] == 1 ? 0 : row % extent * stride;
        stride *= table->dims[axis];
        row /= extent;
    }
    return found;
}

/* `count` pairs, whose first elements are `step` apart. */
SIMD_INLINE void turn_pairs(struct rotary_attributes rotary, const float *x, const float *cosines,
                            const float *sines, float *y, int64_t count, int64_t step,
                            int64_t distance)
{
    float sign = rotary.pairing.first_sign;
    bool is_transposed = rotary.is_transposed;
#pragma omp simd
    for (int64_t pair = 0; pair < count; pair++) {
        int64_t first = pair * step, second = first + distance;
        float upper = sign * sines[first], lower = sines[second];
        y[first] = x[first] * cosines[first] + x[second] * (is_transposed ? lower : upper);
        y[second] = x[second] * cosines[second] + x[first] * (is_transposed ? upper : lower);
    }
}

SIMD_INLINE void rotary_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct kernel_call *call = job->call;
    const struct shape *shape = &call->inputs[X].shape, *table = &call->inputs[COSINES].shape;
    struct rotary_attributes rotary = *(const struct rotary_attributes *)call->node->attributes;
    int64_t width = row_length(shape), distance = rotary.pairing.distance;
    /* Along the last axis of rows, the tables' row moves evenly, and takes no division to find. */
    int64_t run = shape->rank > 1 ? shape->dims[shape->rank - 2] : 1;
    int64_t table_step = table->rank > 1 && table->dims[table->rank - 2] > 1 ? width : 0;
    int64_t row = block_first(&job->blocks, item), end = block_end(&job->blocks, item);
    while (row < end) {
        int64_t place = table_row(shape, table, row) * width;
        for (int64_t stop = MIN(end, row - row % run + run); row < stop; row++) {
            const float *x = (const float *)call->inputs[X].data + row * width;
            const float *cosines = (const float *)call->inputs[COSINES].data + place;
            const float *sines = (const float *)call->inputs[SINES].data + place;
            float *y = (float *)call->outputs[0].data + row * width;
            if (distance == 1)
                turn_pairs(rotary, x, cosines, sines, y, width / 2, 2, 1);
            for (int64_t i = 0; distance > 1 && i < width; i += 2 * distance)
                turn_pairs(rotary, x + i, cosines + i, sines + i, y + i, distance, 1, distance);
            place += table_step;
        }
    }
}
SIMD_VARIANTS(rotary_job);

static ebb_status rotary_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct shape *x = &call->inputs[X].shape;
    struct row_job job = {call, blocks_of_rows(row_count(x), row_length(x), call->threads)};
    simd_run(call, (size_t)job.blocks.count, rotary_job, &job);
    return EBB_OK;
}

static void rotary_gradient(struct graph *graph, const struct node *node, struct value *const *dy,
                            struct value **dx)
{
    struct rotary_attributes rotary = *(const struct rotary_attributes *)node->attributes;
    rotary.is_transposed = !rotary.is_transposed;
    dx[X] = graph_add(graph, node->op, &rotary,
                      INPUTS(dy[0], node->inputs[COSINES], node->inputs[SINES]));
}

static const struct op_def op_rotary = {
    .name = "Rotary",
    .attribute_bytes = sizeof(struct rotary_attributes),
    .infer = infer_like_input,
    .gradient = rotary_gradient,
    .loops = rotary_loops,
    .run = rotary_run,
};

struct value *make_rotary(struct graph *graph, struct value *x, struct value *cosines,
                          struct value *sines, struct pairing pairing)
{
    return graph_add(graph, &op_rotary, &(struct rotary_attributes){pairing},
                     INPUTS(x, cosines, sines));
}
