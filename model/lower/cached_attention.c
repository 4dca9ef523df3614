/* The one operator that is not ONNX's. Only model/decoding/ makes it, and no file holds it. */
#include "ops/nn/cached_attention.h"
#include "model/lower/lowering.h"
#include "ops/basic/basic.h"

enum { QUERIES, KEYS, VALUES, POSITIONS, KEY_CACHE, VALUE_CACHE, SCALE, INPUT_COUNT };

static void lower_cached_attention(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct model_tensor *const *inputs = lowering->node->inputs;
    if (!inputs[KEY_CACHE]->is_cache || !inputs[VALUE_CACHE]->is_cache) {
        graph_fail(graph, EBB_INVALID, "only a generator may use this operator");
        return;
    }
    struct value *operands[SCALE];
    for (size_t i = 0; i < SCALE; i++)
        operands[i] = input_plain(lowering, i);
    const float *scale = input_constant_floats(lowering, SCALE, NULL);
    if (!scale)
        return;
    struct cached_attention attention = {operands[QUERIES],
                                         operands[KEYS],
                                         operands[VALUES],
                                         operands[POSITIONS],
                                         operands[KEY_CACHE],
                                         operands[VALUE_CACHE],
                                         *scale,
                                         attribute_int(lowering, "window", 0)};
    struct value *heads = make_cached_attention(graph, &attention);
    const int64_t *dims = heads->shape.dims;
    output_plain(lowering, 0, make_reshape(graph, heads, &SHAPE(1, dims[1], dims[2] * dims[3])));
}

const struct onnx_op cached_attention_op = {"ebbtrain.CachedAttention", lower_cached_attention,
                                            INPUT_COUNT, .attributes = "window"};
