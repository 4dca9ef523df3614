/* Lowers the operators that routing is written with: TopK, and the two whose size the data decides.
 */
#include "model/lower/basic/shapes.h"
#include "model/lower/driver/driver.h"
#include "ops/basic/basic.h"
#include "ops/indexing/indexing.h"

/* The values are gathered by the indices, which gives them their gradient. */
static void lower_top_k(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct lowered x = input_as_held(lowering, 0);
    struct layout layout = layout_plain(x.value->shape.rank);
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", -1), layout.rank);
    size_t count;
    const int64_t *k = input_constant_ints(lowering, 1, &count);
    if (graph_failed(graph) || (k && count != 1)) {
        graph_fail(graph, EBB_INVALID, "K must be one number");
        return;
    }
    layout.order[axis] = layout.rank - 1;
    layout.order[layout.rank - 1] = axis;
    struct value *rows = value_in_layout(lowering, &x, &layout);
    struct value *indices =
        make_best_indices(graph, rows, k ? *k : attribute_int(lowering, "k", -1),
                          attribute_int(lowering, "largest", 1));
    struct shape coordinates = shape_with_axis(lowering, &indices->shape, indices->shape.rank, 1);
    struct value *flat = make_flat_indices(graph, make_reshape(graph, indices, &coordinates),
                                           &rows->shape, layout.rank - 1);
    struct value *all = make_reshape(graph, rows, &SHAPE(shape_elements(&rows->shape)));
    output_in_layout(lowering, 0, &layout, make_gather(graph, all, flat, 0));
    output_in_layout(lowering, 1, &layout, indices);
}

/* Of NonZero or Compress, flat. */
static struct value *mask_of(struct lowering *lowering)
{
    struct value *mask = input_plain(lowering, model_node_is(lowering->node, "Compress"));
    if (!mask)
        return graph_fail(lowering->graph, EBB_INVALID, "an input is missing");
    return make_reshape(lowering->graph, make_cast(lowering->graph, mask, DTYPE_BOOL),
                        &SHAPE(shape_elements(&mask->shape)));
}

void lower_count(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *mask = mask_of(lowering);
    lowering->tables->slots[lowering->instruction->registers].tensor = (struct lowered){
        shape_elements(&mask->shape) ? make_sum(graph, make_cast(graph, mask, DTYPE_I64), 1)
                                     : make_integer(graph, DTYPE_I64, 0)};
}

static struct value *selected_positions(struct lowering *lowering)
{
    const struct value *count =
        lowering->tables->slots[lowering->instruction->registers].tensor.value;
    return make_true_positions(lowering->graph, mask_of(lowering), *(const int64_t *)count->data);
}

static void lower_non_zero(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct shape shape = input_shape(lowering, 0), column = SHAPE(shape.rank, 1);
    int64_t strides[MAX_RANK] = {0};
    shape_strides(&shape, strides);
    struct value *steps = make_divide(graph, selected_positions(lowering),
                                      graph_constant(graph, DTYPE_I64, &column, strides));
    output_plain(lowering, 0,
                 make_binary(graph, FN_MODULO, steps,
                             graph_constant(graph, DTYPE_I64, &column, shape.dims)));
}

static void lower_compress(struct lowering *lowering)
{
    struct value *x = input_plain(lowering, 0);
    if (!model_attribute(lowering->node, "axis"))
        x = make_reshape(lowering->graph, x, &SHAPE(shape_elements(&x->shape)));
    int axis = resolve_axis(lowering, attribute_int(lowering, "axis", 0), x->shape.rank);
    output_plain(lowering, 0, make_gather(lowering->graph, x, selected_positions(lowering), axis));
}

const struct onnx_op onnx_selection_ops[] = {
    {"Compress", lower_compress, 2, .attributes = "axis"},
    {"NonZero", lower_non_zero, 1},
    {"TopK", lower_top_k, 1, .optional_inputs = 1, .optional_outputs = 1,
     .attributes = "axis k<10 largest>=11 sorted>=11"},
    {0},
};

/* ---- Sizes that the data decides ---- */

/* The inputs that say what shape a result has, by bits. */
static unsigned sizing_inputs(const struct model_node *node)
{
    if (model_node_is_among(node, "ConstantOfShape Range"))
        return 7;
    if (model_node_is(node, "Slice"))
        return 30;
    return model_node_is_among(
               node, "Expand OneHot Pad Reshape SequenceAt Split SplitToSequence Tile TopK")
               ? 2
               : 0;
}

bool sizes_are_known(struct lowering *lowering)
{
    const struct model_node *node = lowering->node;
    if (model_node_is_among(node, "NonZero Compress")) {
        struct shape mask = input_shape(lowering, model_node_is(node, "Compress"));
        return register_is_known(lowering, lowering->instruction->registers, shape_elements(&mask));
    }
    for (unsigned inputs = sizing_inputs(node), i = 0; inputs >> i; i++) {
        const struct model_tensor *input = inputs >> i & 1 ? model_node_input(node, i) : NULL;
        const struct lowered *held = input ? slot_tensor(lowering, input) : NULL;
        if (held && held->value->dtype == DTYPE_I64 &&
            shape_elements(&held->value->shape) <= MAX_DECISION_ELEMENTS &&
            !register_is_known(lowering, input->index, 1))
            return false;
    }
    return true;
}
