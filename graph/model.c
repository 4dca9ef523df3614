#include "graph/model.h"

#include <string.h>
#include <unistd.h>

void model_free(struct model *model)
{
    FOR_EACH (file, &model->files)
        close(file->descriptor);
    vector_free(&model->tensors);
    vector_free(&model->nodes);
    vector_free(&model->inputs);
    vector_free(&model->outputs);
    vector_free(&model->files);
    vector_free(&model->notes);
    table_free(&model->by_name);
    region_free(&model->region);
}

size_t model_bytes(const struct model *model)
{
    return model->region.total_bytes + vector_bytes(&model->tensors) + vector_bytes(&model->nodes) +
           table_bytes(&model->by_name);
}

struct model_tensor *model_find(const struct model *model, const char *name)
{
    uint64_t index;
    if (!table_get(&model->by_name, fingerprint_text(name, 0), &index))
        return NULL;
    return model->tensors.items[index];
}

struct model_tensor *model_tensor_named(struct model *model, const char *name)
{
    struct model_tensor *tensor = model_find(model, name);
    if (tensor)
        return tensor;
    tensor = region_alloc(&model->region, 1, sizeof *tensor);
    if (!tensor)
        return NULL;
    tensor->index = (uint32_t)model->tensors.count;
    tensor->name = region_string(&model->region, name);
    bool added = tensor->name && vector_push(&model->tensors, tensor) &&
                 table_put(&model->by_name, fingerprint_text(name, 0), tensor->index);
    return added ? tensor : NULL;
}

const struct attribute *model_attribute(const struct model_node *node, const char *name)
{
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}
