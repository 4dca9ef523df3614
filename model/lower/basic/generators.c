/* ONNX's operators that make a tensor from shapes, indices and chance. Small results fold. */
#include "base/sizes.h"
#include "model/lower/basic/shapes.h"
#include "model/lower/batch.h"
#include "ops/basic/basic.h"
#include "ops/training/dropout.h"

#include <math.h>

static void lower_shape(struct lowering *lowering)
{
    struct shape shape = input_shape(lowering, 0);
    int rank = shape.rank;
    int64_t first = clamp_index(attribute_int(lowering, "start", 0), rank, 0, rank);
    int64_t end = clamp_index(attribute_int(lowering, "end", rank), rank, first, rank);
    output_plain(
        lowering, 0,
        graph_constant(lowering->graph, DTYPE_I64, &SHAPE(end - first), shape.dims + first));
}

static void lower_size(struct lowering *lowering)
{
    struct shape shape = input_shape(lowering, 0);
    output_plain(lowering, 0, make_integer(lowering->graph, DTYPE_I64, shape_elements(&shape)));
}

static void lower_constant_of_shape(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct shape shape = input_as_shape(lowering, 0), scalar = {0};
    struct value *given = attribute_tensor(lowering, "value");
    struct value *fill = given ? make_reshape(graph, given, &scalar) : graph_scalar(graph, 0);
    batch_carry_to_repeat(lowering, &scalar, &shape);
    output_plain(lowering, 0, make_broadcast(graph, fill, &shape));
}

/* Exact for integers up to 2^53. */
static double range_bound(struct lowering *lowering, size_t index, enum dtype dtype)
{
    size_t count;
    const void *element = dtype == DTYPE_I64
                              ? (const void *)input_constant_ints(lowering, index, &count)
                              : (const void *)input_constant_floats(lowering, index, &count);
    double bound = 1;
    if (count == 1)
        dtype_convert(DTYPE_F64, &bound, dtype, element, 1);
    else
        graph_fail(lowering->graph, EBB_INVALID, "input %zu must be one number", index + 1);
    return bound;
}

static void lower_range(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *start = input_plain(lowering, 0);
    enum dtype dtype = start->dtype == DTYPE_I64 ? DTYPE_I64 : DTYPE_F32;
    double first = range_bound(lowering, 0, dtype), limit = range_bound(lowering, 1, dtype);
    double steps = (limit - first) / range_bound(lowering, 2, dtype);
    double count = ceil(dtype == DTYPE_F32 ? (float)steps : steps);
    if (!(fabs(count) <= (double)MAX_ELEMENTS)) {
        graph_fail(graph, EBB_INVALID, "its step is 0, or it has over 2^40 elements");
        return;
    }
    struct value *indices = make_indices(graph, 1, 0, (int64_t)fmax(count, 0));
    struct value *step = make_reshape(graph, input_plain(lowering, 2), &(struct shape){0});
    struct value *offsets = make_multiply(graph, make_cast(graph, indices, dtype), step);
    start = make_reshape(graph, start, &(struct shape){0});
    output_plain(lowering, 0, make_add(graph, offsets, start));
}

/* Compares each column of a matrix with the one where diagonal `k` crosses its row. */
static struct value *compare_with_diagonal(struct lowering *lowering, enum function comparison,
                                           struct value *k, bool diagonal_first)
{
    struct graph *graph = lowering->graph;
    struct shape shape = input_shape(lowering, 0);
    if (shape.rank < 2)
        return graph_fail(graph, EBB_INVALID, "its input %s is not a matrix",
                          format_shape(&shape).text);
    struct value *rows = make_indices(graph, 2, 0, shape.dims[shape.rank - 2]);
    struct value *columns = make_indices(graph, 2, 1, shape.dims[shape.rank - 1]);
    struct value *diagonal = make_add(graph, rows, make_reshape(graph, k, &(struct shape){0}));
    return diagonal_first ? make_binary(graph, comparison, diagonal, columns)
                          : make_binary(graph, comparison, columns, diagonal);
}

static void lower_trilu(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *x = input_plain(lowering, 0), *k = input_plain(lowering, 1);
    struct value *kept =
        compare_with_diagonal(lowering, FN_LESS_OR_EQUAL, k ? k : make_integer(graph, DTYPE_I64, 0),
                              attribute_int(lowering, "upper", 1));
    output_plain(lowering, 0, make_where(graph, kept, x, make_integer(graph, x->dtype, 0)));
}

static void lower_eye_like(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    const struct value *x = input_as_held(lowering, 0).value;
    int64_t dtype = attribute_int(lowering, "dtype", x->dtype);
    if (x->shape.rank > 2 || dtype < 0 || dtype > DTYPE_BF16 || !dtype_bytes((enum dtype)dtype)) {
        graph_fail(graph, EBB_INVALID, "it must give a matrix of numbers or of bools");
        return;
    }
    struct value *k = make_integer(graph, DTYPE_I64, attribute_int(lowering, "k", 0));
    struct value *eye = compare_with_diagonal(lowering, FN_EQUAL, k, true);
    output_plain(lowering, 0, make_cast(graph, eye, dtype_computed((enum dtype)dtype)));
}

static struct value *draw_uniform(struct lowering *lowering, const struct shape *shape, float low,
                                  float high)
{
    struct graph *graph = lowering->graph;
    struct value *range = make_broadcast(graph, graph_scalar(graph, high - low), shape);
    uint64_t stream = fingerprint_text(lowering->node->outputs[0]->name, lowering->trips);
    return make_add(graph, make_random_share(graph, range, stream), graph_scalar(graph, low));
}

/* The variant is 1 if the shape is an attribute. */
static void lower_random_uniform(struct lowering *lowering)
{
    struct shape shape = input_shape(lowering, 0);
    if (lowering->op->variant) {
        size_t rank;
        const int64_t *dims = attribute_ints(lowering, "shape", &rank);
        for (shape.rank = 0; (size_t)shape.rank < MIN(rank, MAX_RANK); shape.rank++)
            shape.dims[shape.rank] = dims[shape.rank];
        if (rank > MAX_RANK || !shape_is_valid(&shape)) {
            graph_fail(lowering->graph, EBB_INVALID, "its shape is out of range");
            return;
        }
        batch_carry_to_repeat(lowering, &(struct shape){0}, &shape);
    }
    output_plain(lowering, 0,
                 draw_uniform(lowering, &shape, attribute_float(lowering, "low", 0),
                              attribute_float(lowering, "high", 1)));
}

static void lower_bernoulli(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *chance = input_plain(lowering, 0);
    int64_t dtype = attribute_int(lowering, "dtype", DTYPE_F32);
    if (dtype < 0 || dtype > DTYPE_BF16 || !dtype_bytes((enum dtype)dtype)) {
        graph_fail(graph, EBB_INVALID, "it must give numbers or bools");
        return;
    }
    struct value *draws = draw_uniform(lowering, &chance->shape, 0, 1);
    struct value *heads = make_binary(graph, FN_LESS, draws, chance);
    output_plain(lowering, 0, make_cast(graph, heads, dtype_computed((enum dtype)dtype)));
}

const struct onnx_op onnx_generator_ops[] = {
    {"Bernoulli", lower_bernoulli, 1, .attributes = "dtype seed"},
    {"ConstantOfShape", lower_constant_of_shape, 1, .attributes = "value"},
    {"EyeLike", lower_eye_like, 1, .attributes = "dtype k"},
    {"RandomUniform", lower_random_uniform, 0, 1, .attributes = "dtype high low seed shape"},
    {"RandomUniformLike", lower_random_uniform, 1, 0, .attributes = "dtype high low seed"},
    {"Range", lower_range, 3, .attributes = "stash_type>=27"},
    {"Shape", lower_shape, 1, .attributes = "end>=15 start>=15"},
    {"Size", lower_size, 1},
    {"Trilu", lower_trilu, 1, .optional_inputs = 1, .attributes = "upper"},
    {0},
};
