/* Lowering of DequantizeLinear. */
#include "ops/weights/dequantize.h"

#include "base/sizes.h"
#include "model/lower/lowering.h"
#include "ops/basic/basic.h"

/* As they are held, and not widened to I64. */
static struct value *input_codes(struct lowering *lowering)
{
    struct value *codes = input_plain(lowering, 0);
    struct value *held = is_cast(codes->producer) ? codes->producer->inputs[0] : codes;
    return dtype_computed(held->dtype) == codes->dtype ? held : codes;
}

static void lower_dequantize(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *codes = input_codes(lowering), *scales = input_plain(lowering, 1);
    struct value *zeros = input_plain(lowering, 2);
    struct shape shape = codes->shape, spread = scales->shape;
    if (shape.rank == 0)
        codes = make_reshape(graph, codes, &SHAPE(1));
    int64_t block = attribute_int(lowering, "block_size", 0);
    bool is_single = shape_elements(&spread) == 1;
    int axis =
        is_single ? 0 : resolve_axis(lowering, attribute_int(lowering, "axis", 1), shape.rank);
    if (block < 0 || block > MAX_ELEMENTS)
        graph_fail(graph, EBB_INVALID, "'block_size' is out of range");
    if (block == 0 && !is_single && spread.rank != 1)
        graph_fail(graph, EBB_INVALID, "a scale of shape %s needs a 'block_size'",
                   format_shape(&spread).text);
    if (zeros && shape_elements(&zeros->shape) != shape_elements(&spread))
        graph_fail(graph, EBB_INVALID, "the zero point must have the shape of the scale");
    if (graph_failed(graph))
        return;
    if (block == 0 || is_single) {
        spread.rank = codes->shape.rank;
        for (int i = 0; i < spread.rank; i++)
            spread.dims[i] = i == axis ? shape_elements(&scales->shape) : 1;
    }
    scales = make_reshape(graph, scales, &spread);
    if (zeros)
        zeros = make_reshape(graph, make_cast(graph, zeros, DTYPE_F32), &spread);
    struct value *y = make_dequantize(graph, codes, scales, zeros, axis, MAX(block, 1));
    output_plain(lowering, 0, make_reshape(graph, y, &shape));
}

const struct onnx_op onnx_quantization_ops[] = {
    {"DequantizeLinear", lower_dequantize, 2, .optional_inputs = 1,
     .attributes = "axis>=13 block_size>=21 output_dtype>=23"},
    {0},
};
