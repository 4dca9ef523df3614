/* Which nodes read each stored tensor, looking through Transpose, Cast and Identity. */
#ifndef MODEL_READERS_H
#define MODEL_READERS_H

#include "model/model.h"

struct readers {
    const struct model_node *first; /* NULL if none reads its elements */
    bool has_others;                /* than Gemm and MatMul, of which it is a factor */
    bool is_shared; /* by nodes of several modules, or where they name none, by several nodes */
};

/* One for each of model->tensors. The caller frees it. NULL if memory ran out. */
struct readers *readers_find(const struct model *model);

#endif
