/* Lowers Gather, Scatter and their kin. All become a gather or a scatter of rows. */
#include "ops/indexing/indexing.h"
#include "model/lower/batch.h"
#include "model/lower/choice.h"
#include "model/lower/resize.h"
#include "ops/basic/basic.h"

/* ---- Gather ---- */

/* x[..., index, ...], in the order in which it is held. */
static struct lowered one_entry(struct graph *graph, const struct lowered *x, int axis,
                                int64_t index)
{
    struct lowered entry = {x->value};
    struct shape shape = {0};
    for (int held = 0; held < x->value->shape.rank; held++) {
        if (x->order[held] == axis) {
            entry.value = make_slice(graph, x->value, held, index, index + 1);
        } else {
            entry.order[shape.rank] = x->order[held] - (x->order[held] > axis);
            shape.dims[shape.rank++] = x->value->shape.dims[held];
        }
    }
    entry.value = make_reshape(graph, entry.value, &shape);
    return entry;
}

static void lower_gather(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct shape shape = input_shape(lowering, 0);
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", 0), shape.rank);
    struct value *indices = batch_carry_to_indices(lowering, input_plain(lowering, 1), axis, false);
    if (indices->kind == VALUE_CONSTANT && indices->dtype == DTYPE_I64 &&
        indices->shape.rank == 0) {
        int64_t index = index_from_start(*(const int64_t *)indices->data, shape.dims[axis]);
        if (shape.rank > 0 && index >= 0 && index < shape.dims[axis]) {
            struct lowered x = input_as_held(lowering, 0),
                           entry = one_entry(graph, &x, axis, index);
            output_as_held(lowering, 0, &entry);
            return;
        }
    }
    struct value *table = input_plain(lowering, 0);
    int32_t padding_row = lowering->node->padding_row_plus_one - 1;
    /* Of a table of 8-bit integers, only the picked rows are widened. */
    enum dtype dtype = table->dtype;
    if (is_cast(table->producer) && dtype_bytes(table->producer->inputs[0]->dtype) == 1)
        table = table->producer->inputs[0];
    struct value *picked = make_padded_gather(graph, table, indices, axis, padding_row);
    output_plain(lowering, 0, make_cast(graph, picked, dtype));
}

/* ---- By element, and by coordinates ---- */

/* Input 0 with its indexed axes merged into rows, and input 1 as numbers of those rows. */
struct flat_view {
    struct value *table, *indices;
};

static struct flat_view flatten(struct lowering *lowering, struct value *data,
                                struct value *indices, int first_axis, int merged_axes)
{
    struct graph *graph = lowering->graph;
    struct shape merged = data->shape, table = SHAPE(shape_product(&merged, 0, merged_axes));
    for (int axis = merged_axes; axis < data->shape.rank; axis++)
        table.dims[table.rank++] = data->shape.dims[axis];
    merged.rank = merged_axes;
    struct flat_view flat = {.table = make_reshape(graph, data, &table)};
    flat.indices = make_flat_indices(graph, indices, &merged, first_axis);
    return flat;
}

static struct flat_view flat_failure(struct lowering *lowering)
{
    struct shape data = input_shape(lowering, 0), indices = input_shape(lowering, 1);
    struct value *failed =
        graph_fail(lowering->graph, EBB_INVALID, "indices of shape %s do not fit data of shape %s",
                   format_shape(&indices).text, format_shape(&data).text);
    return (struct flat_view){failed, failed};
}

static struct flat_view flatten_by_element(struct lowering *lowering)
{
    struct value *indices = input_plain(lowering, 1);
    struct shape shape = indices->shape;
    int rank = input_shape(lowering, 0).rank;
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", 0), rank);
    if (shape.rank != rank || rank == 0 || rank == MAX_RANK ||
        batch_axis(lowering, 0) > batch_axis(lowering, 1))
        return flat_failure(lowering);
    shape.dims[shape.rank++] = 1;
    struct lowered data = batch_carry_to_input(lowering, 0, false);
    return flatten(lowering, lowered_in_order(lowering->graph, &data, NULL),
                   make_reshape(lowering->graph, indices, &shape), axis, rank);
}

static struct flat_view flatten_by_coordinates(struct lowering *lowering)
{
    struct value *indices = input_plain(lowering, 1);
    int64_t batch_axes = attribute_int(lowering, "batch_dims", 0);
    int64_t given = indices->shape.rank ? indices->shape.dims[indices->shape.rank - 1] : 0;
    if (given < 1 || batch_axes < 0 || batch_axes > input_shape(lowering, 0).rank - given)
        return flat_failure(lowering);
    indices = batch_carry_to_indices(lowering, indices, (int)batch_axes, true);
    if (graph_failed(lowering->graph))
        return flat_failure(lowering);
    return flatten(lowering, input_plain(lowering, 0), indices, (int)batch_axes,
                   (int)(batch_axes + given));
}

enum { BY_ELEMENT, BY_COORDINATES };

static struct flat_view flat_inputs(struct lowering *lowering)
{
    return lowering->op->variant == BY_ELEMENT ? flatten_by_element(lowering)
                                               : flatten_by_coordinates(lowering);
}

static void lower_flat_gather(struct lowering *lowering)
{
    struct flat_view flat = flat_inputs(lowering);
    output_plain(lowering, 0, make_gather(lowering->graph, flat.table, flat.indices, 0));
}

static void lower_scatter(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    int mode = ATTRIBUTE_CHOICE(lowering, "reduction", "none", "add", "mul", "max", "min");
    struct flat_view flat = flat_inputs(lowering);
    struct value *table =
        make_scatter(graph, flat.table, flat.indices, input_plain(lowering, 2), mode);
    struct shape shape = input_shape(lowering, 0);
    output_plain(lowering, 0, make_reshape(graph, table, &shape));
}

static bool all_equal(const struct value *lengths, int64_t length)
{
    bool are_equal = lengths->kind == VALUE_CONSTANT;
    for (int64_t i = 0; are_equal && i < shape_elements(&lengths->shape); i++)
        are_equal = ((const int64_t *)lengths->data)[i] == length;
    return are_equal;
}

/* Reverses the first lengths[b] steps of each sample b. tf2onnx writes tf.reverse() so. */
static void lower_reverse_sequence(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *x = input_plain(lowering, 0), *lengths = input_plain(lowering, 1);
    int64_t time = attribute_int(lowering, "time_axis", 0);
    if (x->shape.rank < 2 || time < 0 || time > 1 ||
        attribute_int(lowering, "batch_axis", 1) != 1 - time || lengths->dtype != DTYPE_I64 ||
        lengths->shape.rank != 1) {
        graph_fail(graph, EBB_INVALID,
                   "needs time and batch as axes 0 and 1, and a list of lengths");
        return;
    }
    if (all_equal(lengths, x->shape.dims[time])) {
        output_plain(lowering, 0, make_flip(graph, x, (int)time));
        return;
    }
    struct shape by_sample = SHAPE(x->shape.dims[0], x->shape.dims[1], 1);
    by_sample.dims[time] = 1;
    lengths = make_reshape(graph, lengths, &by_sample);
    struct value *steps = make_indices(graph, 3, (int)time, x->shape.dims[time]);
    struct value *last = make_subtract(graph, lengths, make_integer(graph, DTYPE_I64, 1));
    struct value *sources = make_where(graph, make_binary(graph, FN_LESS, steps, lengths),
                                       make_subtract(graph, last, steps), steps);
    struct flat_view flat = flatten(lowering, x, sources, (int)time, 2);
    output_plain(lowering, 0, make_gather(graph, flat.table, flat.indices, 0));
}

static void lower_one_hot(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *indices = make_cast(graph, input_plain(lowering, 0), DTYPE_I64);
    struct value *depth = make_cast(graph, input_plain(lowering, 1), DTYPE_I64);
    if (depth->kind != VALUE_CONSTANT || shape_elements(&depth->shape) != 1 ||
        indices->shape.rank == MAX_RANK) {
        graph_fail(graph, EBB_INVALID, "needs one constant depth, and at most %d axes", MAX_RANK);
        return;
    }
    struct shape shape = {indices->shape.rank + 1};
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", -1), shape.rank);
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? 1 : indices->shape.dims[i - (i > axis)];
    indices = make_reshape(graph, indices, &shape);
    output_plain(lowering, 0,
                 make_one_hot(graph, indices, input_plain(lowering, 2), axis,
                              *(const int64_t *)depth->data));
}

const struct onnx_op onnx_indexing_ops[] = {
    {"Gather", lower_gather, 2, .attributes = "axis"},
    {"GatherElements", lower_flat_gather, 2, BY_ELEMENT, .attributes = "axis"},
    {"GatherND", lower_flat_gather, 2, BY_COORDINATES, .attributes = "batch_dims>=12"},
    {"Scatter", lower_scatter, 3, BY_ELEMENT, .attributes = "axis"},
    {"ScatterElements", lower_scatter, 3, BY_ELEMENT, .attributes = "axis reduction>=16"},
    {"ScatterND", lower_scatter, 3, BY_COORDINATES, .attributes = "reduction>=16"},
    {"OneHot", lower_one_hot, 3, .attributes = "axis"},
    {"ReverseSequence", lower_reverse_sequence, 2, .attributes = "batch_axis time_axis"},
    {"Resize", lower_resize, 1, 0, .optional_inputs = 3,
     .attributes = "antialias>=18 axes>=18 coordinate_transformation_mode>=11 cubic_coeff_a>=11 "
                   "exclude_outside>=11 extrapolation_value>=11 keep_aspect_ratio_policy>=18 mode "
                   "nearest_mode>=11"},
    {"Upsample", lower_resize, 1, 1, .optional_inputs = 1, .attributes = "mode scales<9"},
    {0},
};
