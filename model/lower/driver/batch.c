/* Follows the batch through a model whose constants were written for another batch size. */
#include "model/lower/batch.h"

#include "model/lower/driver/driver.h"
#include "ops/basic/basic.h"

#include <string.h>

int64_t batch_exported(const struct model *model)
{
    FOR_EACH (input, &model->inputs)
        if ((*input)->shape.rank > 0)
            return (*input)->shape.dims[0];
    return OPEN_DIM;
}

/* NULL unless the input holds the batch. */
static const struct batch_place *input_place(const struct lowering *lowering, size_t index)
{
    const struct batch_change *change = lowering->tables->change;
    const struct model_tensor *input = model_node_input(lowering->node, index);
    const struct batch_place *place = change && input ? &change->places[input->index] : NULL;
    return place && place->outer ? place : NULL;
}

int batch_axis(const struct lowering *lowering, size_t index)
{
    const struct batch_place *place = input_place(lowering, index);
    return place ? place->axis : -1;
}

int64_t batch_axis_exported_length(const struct lowering *lowering, size_t index)
{
    const struct batch_place *place = input_place(lowering, index);
    return place ? place->exported.dims[place->axis] : 0;
}

static struct batch_place *track(struct lowering *lowering, const struct model_tensor *tensor)
{
    struct batch_place *place = &lowering->tables->change->places[tensor->index];
    struct shape shape = lowered_shape(&lowering->tables->slots[tensor->index].tensor);
    for (int axis = 0; axis < shape.rank && axis < place->exported.rank && !place->outer; axis++) {
        if (shape.dims[axis] != place->exported.dims[axis]) {
            place->axis = axis;
            place->outer = 1;
        }
    }
    return place;
}

void batch_track_input(struct lowering *lowering, const struct model_tensor *input)
{
    if (lowering->tables->change)
        track(lowering, input);
}

/* An axis that passes through a node keeps the batch where it had it. */
static void inherit_outer(const struct lowering *lowering, struct batch_place *place)
{
    for (size_t i = 0; i < lowering->node->input_count; i++) {
        if (batch_axis_exported_length(lowering, i) == place->exported.dims[place->axis]) {
            const struct batch_place *source = input_place(lowering, i);
            place->outer = source ? source->outer : 1;
            return;
        }
    }
}

/* Only a reduction or a shape may lose the batch. Anything else now sees the wrong samples. */
static void check_batch_may_end(struct lowering *lowering, const struct value *output)
{
    const struct model_node *node = lowering->node;
    if (!output || output->kind == VALUE_CONSTANT || model_node_is(node, "CastLike") ||
        strncmp(node->op_type, "Reduce", strlen("Reduce")) == 0)
        return;
    for (size_t i = 0; i < node->input_count; i++)
        if (input_place(lowering, i))
            graph_fail(lowering->graph, EBB_INVALID, "it has a fixed number of samples");
}

void batch_track_outputs(struct lowering *lowering)
{
    const struct model_node *node = lowering->node;
    struct batch_change *change = lowering->tables->change;
    for (size_t i = 0; change && i < node->output_count; i++) {
        const struct model_tensor *output = node->outputs[i];
        if (!output || change->places[output->index].outer)
            continue;
        struct batch_place *place = track(lowering, output);
        if (place->outer)
            inherit_outer(lowering, place);
        else if (i == 0)
            check_batch_may_end(lowering, lowering->tables->slots[output->index].tensor.value);
    }
}

/*
 * Finds the axis of `to` that a reshape takes the batch to: the one that starts at most `before`
 * elements in, and reaches past the batch. A batch of 1 lies between two axes, and fits both. An
 * axis of its own is then likeliest, and the last axis, which has the features, least likely.
 */
static void find_in_reshaped(struct batch_place *to, int64_t before, int64_t batch)
{
    const struct shape *shape = &to->exported;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t start = shape_product(shape, 0, axis), outer = before / start;
        if (before % start != 0 || shape->dims[axis] % (outer * batch) != 0)
            continue;
        bool is_own = shape->dims[axis] == batch;
        if (is_own || !to->outer || axis < shape->rank - 1) {
            to->axis = axis;
            to->outer = outer;
        }
        if (is_own)
            return;
    }
}

void batch_carry_to_reshape(struct lowering *lowering, struct shape *target)
{
    struct batch_change *change = lowering->tables->change;
    const struct batch_place *from = input_place(lowering, 0);
    if (!from || shape_elements(&from->exported) == 0)
        return;
    struct batch_place *to = &change->places[lowering->node->outputs[0]->index];
    if (target->rank != to->exported.rank)
        return;
    find_in_reshaped(to, shape_product(&from->exported, 0, from->axis) * from->outer,
                     change->exported);

    /* A shape that the model computes has followed the batch by itself. */
    for (int axis = 0; axis < target->rank; axis++) {
        if (target->dims[axis] != -1 && target->dims[axis] != to->exported.dims[axis]) {
            to->outer = to->outer && axis == to->axis ? to->outer : 1;
            to->axis = axis;
            return;
        }
    }
    if (to->outer) {
        *target = to->exported;
        target->dims[to->axis] = -1;
    }
}

/*
 * A batch of 1 needs nothing, as its readers broadcast it. A list is left alone too: it is more
 * likely a shape whose rank equals the batch size.
 */
void batch_carry_to_repeat(const struct lowering *lowering, const struct shape *from,
                           struct shape *target)
{
    const struct batch_change *change = lowering->tables->change;
    if (change && change->exported > 1 && target->rank > 1 && target->dims[0] == change->exported &&
        (from->rank < target->rank || (from->rank == target->rank && from->dims[0] == 1)))
        target->dims[0] = change->wanted;
}

struct value *batch_carry_to_equal_rows(struct lowering *lowering, struct value *constant)
{
    struct shape row = constant->shape, target = constant->shape;
    row.dims[0] = 1;
    batch_carry_to_repeat(lowering, &row, &target);
    if (shape_equal(&target, &constant->shape))
        return constant;
    return make_broadcast(lowering->graph, make_slice(lowering->graph, constant, 0, 0, 1), &target);
}

/* Whether each row is the one before it, plus for integers the same step every time. */
static bool rows_are_regular(const struct value *constant)
{
    int64_t count = shape_elements(&constant->shape), row = count / constant->shape.dims[0];
    if (constant->dtype != DTYPE_I64) {
        size_t bytes = dtype_bytes(constant->dtype);
        const char *first = constant->data;
        return memcmp(first, first + row * bytes, (count - row) * bytes) == 0;
    }
    const uint64_t *x = constant->data;
    for (int64_t i = 2 * row; i < count; i++)
        if (x[i] - x[i - row] != x[i - row] - x[i - 2 * row])
            return false;
    return true;
}

/* Gives `x` itself unless it is a constant with regular rows. */
static struct value *continue_rows(struct graph *graph, struct value *x, int64_t count)
{
    if (x->kind != VALUE_CONSTANT || !rows_are_regular(x))
        return x;
    struct shape shape = x->shape;
    shape.dims[0] = count;
    struct value *first = make_slice(graph, x, 0, 0, 1);
    if (x->dtype != DTYPE_I64)
        return make_broadcast(graph, first, &shape);
    struct value *step = make_subtract(graph, make_slice(graph, x, 0, 1, 2), first);
    struct value *numbers = make_indices(graph, shape.rank, 0, count);
    return make_add(graph, first, make_multiply(graph, numbers, step));
}

/* That of an input with `rank` axes, one of which is the batch and no more. May be NULL. */
static const struct batch_place *place_to_match(const struct lowering *lowering, int rank)
{
    for (size_t i = 0; i < lowering->node->input_count; i++) {
        const struct batch_place *place = input_place(lowering, i);
        if (place && place->exported.rank == rank &&
            place->exported.dims[place->axis] == lowering->tables->change->exported)
            return place;
    }
    return NULL;
}

struct lowered batch_carry_to_input(struct lowering *lowering, size_t index, bool broadcasts)
{
    const struct batch_change *change = lowering->tables->change;
    struct lowered held = input_as_held(lowering, index);
    if (!change || !held.value || input_place(lowering, index))
        return held;
    struct shape shape = lowered_shape(&held);
    const struct batch_place *place = place_to_match(lowering, shape.rank);
    if (!place || shape.dims[place->axis] != change->exported ||
        (broadcasts && change->exported == 1))
        return held;

    struct layout plain = layout_plain(shape.rank);
    struct value *x = value_in_layout(lowering, &held, &plain);
    shape.dims[place->axis] = change->wanted;
    if (change->exported == 1)
        x = make_broadcast(lowering->graph, x, &shape);
    else if (place->axis == 0)
        x = continue_rows(lowering->graph, x, change->wanted);
    return lowered_from_layout(&plain, x);
}

/* A recurrent layer's first state is one number all over, and has the batch as its axis 1. */
static struct value *without_exported_batch(struct lowering *lowering, struct value *x,
                                            const struct shape *target)
{
    const struct batch_change *change = lowering->tables->change;
    if (!change || x->kind != VALUE_CONSTANT || x->shape.rank != 3 || target->rank != 3 ||
        x->shape.dims[1] != change->exported || target->dims[1] != change->wanted)
        return x;
    size_t bytes = value_bytes(x), step = dtype_bytes(x->dtype);
    bool is_uniform = bytes && memcmp(x->data, (const char *)x->data + step, bytes - step) == 0;
    return is_uniform ? make_slice(lowering->graph, x, 1, 0, 1) : x;
}

struct value *batch_carry_to_expand(struct lowering *lowering, struct shape *target)
{
    const struct batch_change *change = lowering->tables->change;
    const struct batch_place *place = input_place(lowering, 0);
    struct value *x = input_plain(lowering, 0);
    if (place && lowering->node->inputs[0]->has_equal_rows) {
        /* A first state's layers and directions look like samples when they are as many. */
        struct value *row = is_broadcast(x->producer) ? x->producer->inputs[0]
                                                      : make_slice(lowering->graph, x, 0, 0, 1);
        struct value *state = without_exported_batch(lowering, row, target);
        if (state != row)
            return state;
    }
    if (place) {
        int axis = place->axis + target->rank - x->shape.rank;
        if (axis >= 0 && target->dims[axis] == place->exported.dims[place->axis])
            target->dims[axis] = 1;
        return x;
    }
    x = without_exported_batch(lowering, x, target);
    batch_carry_to_repeat(lowering, &x->shape, target);
    bool is_outgrown = change && change->exported > 1 && change->wanted > 1 && target->rank > 0 &&
                       x->shape.rank == target->rank && x->shape.dims[0] == change->exported &&
                       target->dims[0] == change->wanted;
    return is_outgrown ? continue_rows(lowering->graph, x, change->wanted) : x;
}

/* Row r of the result points where row r of `rows`, or its only one, does, but within sample r. */
static struct value *aim_at_samples(struct graph *graph, struct value *rows, struct value *strides,
                                    int64_t samples)
{
    struct value *stays = make_binary(graph, FN_EQUAL, strides, make_integer(graph, DTYPE_I64, 0));
    struct value *own =
        make_where(graph, stays, rows, make_binary(graph, FN_MODULO, rows, strides));
    struct value *numbers = make_indices(graph, rows->shape.rank, 0, samples);
    return make_add(graph, own, make_multiply(graph, numbers, strides));
}

/* An exporter turns x[arange(batch), i] into such indices, with the arange() folded. */
struct value *batch_carry_to_indices(struct lowering *lowering, struct value *indices, int axis,
                                     bool are_coordinates)
{
    struct graph *graph = lowering->graph;
    const struct batch_change *change = lowering->tables->change;
    const struct batch_place *data = input_place(lowering, 0), *own = input_place(lowering, 1);
    int rank = indices->shape.rank;
    int64_t width = are_coordinates && rank > 0 ? indices->shape.dims[rank - 1] : 1;
    if (!data || data->axis < axis || data->axis - axis >= width || width > MAX_RANK)
        return indices;
    if (data->outer != 1 || rank <= are_coordinates || (own && own->axis != 0) ||
        indices->shape.dims[0] != (own ? change->wanted : change->exported))
        return graph_fail(graph, EBB_INVALID, "it picks a fixed set of samples");

    int64_t steps[MAX_RANK] = {0};
    steps[data->axis - axis] = data->exported.dims[data->axis] / change->exported;
    struct value *strides = graph_constant(graph, DTYPE_I64, &SHAPE(width), steps);
    struct value *rows = own ? indices : make_slice(graph, indices, 0, 0, 1);
    if (!own && change->exported > 1) {
        const struct value *again = aim_at_samples(graph, rows, strides, change->exported);
        if (again->kind == VALUE_CONSTANT && indices->kind == VALUE_CONSTANT &&
            memcmp(again->data, indices->data, value_bytes(indices)) != 0)
            return graph_fail(graph, EBB_INVALID, "its indices do not treat the samples alike");
    }
    return aim_at_samples(graph, rows, strides, change->wanted);
}
