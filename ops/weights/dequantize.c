/* Integers whose scales and zero points are tensors of their own, as ONNX has them, made floats. */
#include "ops/weights/dequantize.h"

#include "ops/rows.h"

enum { INPUT_CODES, INPUT_SCALES, INPUT_ZEROS };

struct dequantize_attributes {
    int64_t axis, block;
};

/* How many codes in a row along `axis` share a scale. */
static int64_t block_along(const struct node *node, int axis)
{
    const struct dequantize_attributes *attributes = node->attributes;
    if (node->inputs[INPUT_SCALES]->shape.dims[axis] == 1)
        return MAX(node->inputs[INPUT_CODES]->shape.dims[axis], 1);
    return axis == attributes->axis ? attributes->block : 1;
}

static ebb_status dequantize_infer(struct node *node, ebb_error *error)
{
    const struct value *codes = node->inputs[INPUT_CODES], *scales = node->inputs[INPUT_SCALES];
    const struct value *zeros = node->inputs[INPUT_ZEROS];
    if (dtype_computed(codes->dtype) != DTYPE_I64 || scales->dtype != DTYPE_F32)
        return fail(error, EBB_INVALID, "takes integers and a scale of floats, not %s and %s",
                    dtype_name(codes->dtype), dtype_name(scales->dtype));
    bool fits = codes->shape.rank > 0 && scales->shape.rank == codes->shape.rank;
    for (int axis = 0; fits && axis < codes->shape.rank; axis++)
        fits =
            scales->shape.dims[axis] == 1 ||
            scales->shape.dims[axis] == ceil_div(codes->shape.dims[axis], block_along(node, axis));
    if (!fits)
        return fail(error, EBB_INVALID, "a scale of shape %s does not fit integers of shape %s",
                    format_shape(&scales->shape).text, format_shape(&codes->shape).text);
    if (zeros && !shape_equal(&zeros->shape, &scales->shape))
        return fail(error, EBB_INVALID, "the zero point must have the shape of the scale");
    node->outputs[0]->dtype = DTYPE_F32;
    node->outputs[0]->shape = codes->shape;
    return EBB_OK;
}

static void dequantize_loops(const struct node *node, struct loop_nest *nest)
{
    const struct value *codes = node->inputs[INPUT_CODES];
    int rank = codes->shape.rank;
    nest_add_axes(nest, &codes->shape, 0, rank);
    nest->loops[rank - 1].grain = dtype_block_elements(codes->dtype);
    axes_follow(nest->inputs[INPUT_CODES], rank, 0);
    axes_follow(nest->outputs[0], rank, 0);
    for (int axis = 0; axis < rank; axis++) {
        int64_t block = block_along(node, axis);
        if (node->inputs[INPUT_SCALES]->shape.dims[axis] != 1)
            nest->inputs[INPUT_SCALES][axis] = nest->inputs[INPUT_ZEROS][axis] =
                axis_window_reversed(axis, block, 0, block);
    }
}

/* `first` and `count` are even for 4 bits. */
SIMD_INLINE void widen_codes(const struct tensor *codes, int64_t first, int64_t count,
                             float *restrict y)
{
    const uint8_t *restrict bytes =
        (const uint8_t *)codes->data + dtype_span_bytes(codes->dtype, (uint64_t)first);
    if (codes->dtype == DTYPE_I8 || codes->dtype == DTYPE_U8) {
        int sign = codes->dtype == DTYPE_I8 ? 128 : 0;
        for (int64_t i = 0; i < count; i++)
            y[i] = (float)((bytes[i] ^ sign) - sign);
    } else if (codes->dtype == DTYPE_I4 || codes->dtype == DTYPE_U4) {
        int sign = codes->dtype == DTYPE_I4 ? 8 : 0;
        for (int64_t i = 0; i < count / 2; i++) {
            y[2 * i] = (float)(((bytes[i] & 15) ^ sign) - sign);
            y[2 * i + 1] = (float)((bytes[i] >> 4 ^ sign) - sign);
        }
    } else {
        dtype_convert(DTYPE_F32, y, codes->dtype, bytes, (size_t)count);
    }
}

/* In the box of the scales: where the row starts that serves a row of the box of codes. */
static int64_t first_scale(const struct kernel_call *call, int64_t row)
{
    const struct tensor *codes = &call->inputs[INPUT_CODES], *scales = &call->inputs[INPUT_SCALES];
    int64_t offset = 0, stride = row_length(&scales->shape);
    for (int axis = codes->shape.rank - 2; axis >= 0; axis--) {
        int64_t index = codes->origin[axis] + row % codes->shape.dims[axis];
        offset += (index / block_along(call->node, axis) - scales->origin[axis]) * stride;
        row /= codes->shape.dims[axis];
        stride *= scales->shape.dims[axis];
    }
    return offset;
}

/* The row begins `skipped` codes into its first block. */
SIMD_INLINE void scale_row(float *restrict y, int64_t count, int64_t block, int64_t skipped,
                           const float *scales, const float *zeros)
{
    if (block == 1) {
        for (int64_t i = 0; i < count; i++)
            y[i] = (zeros ? y[i] - zeros[i] : y[i]) * scales[i];
        return;
    }
    for (int64_t at = 0, first = -skipped; first < count; at++, first += block) {
        float scale = scales[at], zero = zeros ? zeros[at] : 0;
        for (int64_t i = MAX(first, 0), end = MIN(first + block, count); i < end; i++)
            y[i] = (y[i] - zero) * scale;
    }
}

SIMD_INLINE void dequantize_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct row_job *job = context;
    const struct kernel_call *call = job->call;
    const struct tensor *codes = &call->inputs[INPUT_CODES];
    const float *scales = call->inputs[INPUT_SCALES].data, *zeros = call->inputs[INPUT_ZEROS].data;
    int last = codes->shape.rank - 1;
    int64_t length = codes->shape.dims[last], block = block_along(call->node, last);
    for (int64_t r = block_first(&job->blocks, item); r < block_end(&job->blocks, item); r++) {
        float *y = (float *)call->outputs[0].data + r * length;
        int64_t first = first_scale(call, r);
        widen_codes(codes, r * length, length, y);
        scale_row(y, length, block, codes->origin[last] % block, scales + first,
                  zeros ? zeros + first : NULL);
    }
}
SIMD_VARIANTS(dequantize_job);

static ebb_status dequantize_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct shape *y = &call->outputs[0].shape;
    struct row_job job = {call, blocks_of_rows(row_count(y), row_length(y), call->threads)};
    simd_run(call, (size_t)job.blocks.count, dequantize_job, &job);
    return EBB_OK;
}

static const struct op_def op_dequantize = {
    .name = "Dequantize",
    .attribute_bytes = sizeof(struct dequantize_attributes),
    .infer = dequantize_infer,
    .loops = dequantize_loops,
    .run = dequantize_run,
};

struct value *make_dequantize(struct graph *graph, struct value *codes, struct value *scales,
                              struct value *zeros, int axis, int64_t block)
{
    struct dequantize_attributes attributes = {axis, block};
    return graph_add(graph, &op_dequantize, &attributes, INPUTS(codes, scales, zeros));
}
