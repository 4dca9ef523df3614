#include "model/readers.h"

#include <stdlib.h>

#define MAX_STEPS 16
#define FORMS "Transpose Cast CastLike Identity"

static const struct model_tensor *stored_behind(const struct model_tensor *tensor)
{
    for (int step = 0; tensor && model_node_is_among(tensor->producer, FORMS) && step < MAX_STEPS;
         step++)
        tensor = model_node_input(tensor->producer, 0);
    return tensor && model_tensor_is_stored(tensor) ? tensor : NULL;
}

static void add_reader(struct readers *readers, const struct model_node *node, size_t slot)
{
    const struct model_node *first = readers->first;
    readers->has_others |= slot > 1 || !model_node_is_among(node, "Gemm MatMul");
    if (!first)
        readers->first = node;
    else if (!first->module || !node->module || strcmp(first->module, node->module) != 0)
        readers->is_shared = true;
}

struct readers *readers_find(const struct model *model)
{
    struct readers *readers = calloc(model->tensors.count + 1, sizeof *readers);
    if (!readers)
        return NULL;
    FOR_EACH (node, &model->nodes) {
        if (model_node_is_among(*node, FORMS " Shape Size"))
            continue;
        for (size_t slot = 0; slot < (*node)->input_count; slot++) {
            const struct model_tensor *tensor = stored_behind((*node)->inputs[slot]);
            if (tensor)
                add_reader(&readers[tensor->index], *node, slot);
        }
    }
    return readers;
}
