/* Lowers opset 23's Attention and RotaryEmbedding, for the table of norms. */
#ifndef MODEL_LOWER_ATTENTION_H
#define MODEL_LOWER_ATTENTION_H

#include "model/lower/lowering.h"

void lower_attention(struct lowering *lowering);
void lower_rotary_embedding(struct lowering *lowering);

#endif
