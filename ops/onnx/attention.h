/* Lowers opset 23's Attention and RotaryEmbedding, for the table of norms. */
#ifndef OPS_ONNX_ATTENTION_H
#define OPS_ONNX_ATTENTION_H

#include "ops/onnx/lowering.h"

void lower_attention(struct lowering *lowering);
void lower_rotary_embedding(struct lowering *lowering);

#endif
