#include "ops/weights/weights.h"

#include "ops/basic/basic.h"

/* A task with fewer rows than this spends a good part of its time on decoding the weight. */
#define PREFERRED_LENGTH 256

/* A thinner matrix gains nothing by integers, as it takes as long to quantize the input. */
#define LEAST_INTEGER_SIDE 32

struct value *weight_behind_cast(struct value *value)
{
    struct value *stored = is_cast(value->producer) ? value->producer->inputs[0] : value;
    bool is_readable = stored->is_frozen && weight_is_narrow(stored->dtype);
    return is_readable && value->dtype == DTYPE_F32 ? stored : value;
}

bool multiplies_in_integers(const struct graph *graph, const struct value *weight)
{
    const struct shape *shape = &weight->shape;
    return graph->in_integers && weight->is_frozen && shape->rank == 2 &&
           MIN(shape->dims[0], shape->dims[1]) >= LEAST_INTEGER_SIDE;
}

void add_row_loops(struct loop_nest *nest, const struct shape *x)
{
    for (int axis = 0; axis < x->rank - 1; axis++)
        nest->loops[nest_add_loop(nest, x->dims[axis])].preferred =
            ceil_div(PREFERRED_LENGTH, MAX(shape_product(x, axis + 1, x->rank - 1), 1));
}

void follow_row_loops(struct axis_map *axes, const struct shape *x)
{
    for (int axis = 0; axis < x->rank - 1; axis++)
        axes[axis] = axis_follows(axis);
}

/* These share an order with the last loop of the rows, so that the longest is cut. */
int add_weight_loop(struct loop_nest *nest, const struct shape *x, int64_t extent)
{
    int loop = nest_add_loop(nest, extent);
    nest->loops[loop].order = nest->loops[x->rank - 2].order;
    nest->loops[loop].preferred = PREFERRED_LENGTH;
    return loop;
}

void follow_weight_loops(struct axis_map *axes, const struct value *weight, int rows, int columns)
{
    axes[0] = axis_follows(rows);
    /* Boards would not keep to the boundaries of blocks. */
    if (!dtype_is_quantized(weight->dtype))
        axes[1] = axis_follows(columns);
    axes[1].is_uncut = true;
}

struct stored_matrix stored_weight(const struct tensor *weight, const struct tensor *along)
{
    return (struct stored_matrix){
        weight->dtype, weight->data,
        (int64_t)dtype_span_bytes(weight->dtype, (uint64_t)weight->shape.dims[1]),
        along->origin[along->shape.rank - 1] - weight->origin[1]};
}
