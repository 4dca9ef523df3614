/* Lowers Resize and Upsample, for the table of indexing operators. */
#ifndef OPS_ONNX_RESIZE_H
#define OPS_ONNX_RESIZE_H

#include "ops/onnx/lowering.h"

/* The variant is 1 for Upsample. */
void lower_resize(struct lowering *lowering);

#endif
