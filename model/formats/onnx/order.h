/* Checking that a file's graph is one: every name defined, and no cycle. */
#ifndef MODEL_FORMATS_ONNX_ORDER_H
#define MODEL_FORMATS_ONNX_ORDER_H

#include "model/model.h"

/* Puts each node after those that it reads. An order that is valid already stays. */
ebb_status order_nodes(struct model *model, ebb_error *error);

#endif
