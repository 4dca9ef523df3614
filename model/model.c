#include "model/model.h"

#include "base/sizes.h"

#include <string.h>
#include <unistd.h>

void model_free(struct model *model)
{
    FOR_EACH (file, &model->files)
        close(file->descriptor);
    vector_free(&model->tensors);
    vector_free(&model->stored);
    vector_free(&model->nodes);
    vector_free(&model->bodies);
    vector_free(&model->inputs);
    vector_free(&model->outputs);
    vector_free(&model->files);
    vector_free(&model->notes);
    vector_free(&model->metadata);
    table_free(&model->by_name);
    region_free(&model->region);
}

size_t model_bytes(const struct model *model)
{
    return model->region.total_bytes + vector_bytes(&model->tensors) + vector_bytes(&model->nodes) +
           vector_bytes(&model->stored) + table_bytes(&model->by_name);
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

bool model_store(struct model *model, struct model_tensor *tensor, enum tensor_role role,
                 enum dtype dtype, const struct shape *shape, struct payload payload)
{
    tensor->role = role;
    tensor->dtype = dtype;
    tensor->shape = *shape;
    tensor->payload = payload;
    return vector_push(&model->stored, tensor);
}

void model_unstore(struct model *model, struct model_tensor *tensor)
{
    size_t kept = 0;
    FOR_EACH (other, &model->stored)
        if (*other != tensor)
            model->stored.items[kept++] = *other;
    model->stored.count = kept;
    *tensor = (struct model_tensor){.index = tensor->index, .name = tensor->name};
}

ebb_status model_new_body(struct model *model, const struct model_body *parent,
                          struct model_body **body, ebb_error *error)
{
    int depth = 1;
    for (const struct model_body *outer = parent; outer; outer = outer->parent)
        depth++;
    if (depth > MAX_BODY_DEPTH || model->bodies.count == MAX_MODEL_BODIES)
        return fail(error, EBB_INVALID, "the limit is %d subgraphs, nested at most %d deep",
                    MAX_MODEL_BODIES, MAX_BODY_DEPTH);
    struct model_body fresh = {(uint32_t)model->bodies.count, .parent = parent};
    *body = region_copy(&model->region, &fresh, sizeof fresh);
    return *body && vector_push(&model->bodies, *body) ? EBB_OK : fail_memory(error);
}

const struct model_body *model_node_body(const struct model_node *node, const char *name)
{
    const struct attribute *attribute = model_attribute(node, name);
    return attribute ? attribute->body : NULL;
}

const struct attribute *model_attribute(const struct model_node *node, const char *name)
{
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

int64_t model_node_integer(const struct model_node *node, const char *name, int64_t absent)
{
    const struct attribute *attribute = model_attribute(node, name);
    return attribute && attribute->ints && attribute->count ? attribute->ints[0] : absent;
}

bool model_shape_is_valid(const struct shape *shape)
{
    struct shape closed = *shape;
    for (int axis = 0; axis < closed.rank && axis < MAX_RANK; axis++)
        if (closed.dims[axis] == OPEN_DIM)
            closed.dims[axis] = 1;
    return shape_is_valid(&closed);
}

/* Left to itself, such a model would train its norms alone, and learn next to nothing. */
static ebb_status check_quantized_choice(const struct model *model, ebb_error *error)
{
    uint64_t elements = 0;
    FOR_EACH (tensor, &model->stored)
        if (dtype_is_quantized((*tensor)->dtype))
            elements += (uint64_t)shape_elements(&(*tensor)->shape);
    if (model->origin != ORIGIN_GGUF || model->trained_by_name || elements == 0)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s has quantized weights, which cannot take small steps. Train adapters on them "
                "with --lora 8, or float32 copies of those that --train GLOB names: all of them "
                "take %s, before the optimizer's state",
                model->source, format_bytes(elements * sizeof(float)).text);
}

ebb_status model_check_flaws(const struct model *model, ebb_error *error)
{
    TRY(check_quantized_choice(model, error));
    for (const struct model_flaw *flaw = model->flaws; flaw; flaw = flaw->next)
        if (!flaw->frozen)
            return fail(error, EBB_INVALID, "%s cannot be trained as it is. %s", model->source,
                        flaw->message);
    return EBB_OK;
}

bool model_note(struct model *model, const char *format, ...)
{
    ebb_error text; /* for its treatment of names from files */
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&text, EBB_OK, format, arguments);
    va_end(arguments);
    const char *note = region_string(&model->region, text.message);
    return note && vector_push(&model->notes, note);
}

const char *model_metadata(const struct model *model, const char *key)
{
    FOR_EACH (entry, &model->metadata)
        if (strcmp(entry->key, key) == 0)
            return entry->value;
    return NULL;
}

bool model_metadata_fits(const struct model *model, const char *key, uint64_t value_bytes)
{
    uint64_t keys = 1, bytes = strlen(key) + value_bytes;
    FOR_EACH (entry, &model->metadata) {
        if (strcmp(entry->key, key) != 0) {
            keys++;
            bytes += strlen(entry->key) + strlen(entry->value);
        }
    }
    return keys <= MAX_METADATA_KEYS && bytes <= MAX_METADATA_BYTES;
}

bool model_set_metadata(struct model *model, const char *key, const char *value)
{
    const char *old = model_metadata(model, key);
    if (old && value && strcmp(old, value) == 0)
        return true;
    size_t kept = 0;
    FOR_EACH (entry, &model->metadata)
        if (strcmp(entry->key, key) != 0)
            model->metadata.items[kept++] = *entry;
    model->metadata.count = kept;
    if (!value)
        return true;
    struct metadata_entry entry = {region_string(&model->region, key),
                                   region_string(&model->region, value)};
    return entry.key && entry.value && vector_push(&model->metadata, entry);
}

bool model_name_ends_with(const char *name, const char *suffix)
{
    size_t length = strlen(name), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(name + length - suffix_length, suffix) == 0;
}

bool model_node_is_among(const struct model_node *node, const char *op_types)
{
    size_t wanted = node ? strlen(node->op_type) : 0;
    for (size_t length; node && *op_types; op_types += length + (op_types[length] == ' ')) {
        length = strcspn(op_types, " ");
        if (length == wanted && memcmp(op_types, node->op_type, length) == 0)
            return true;
    }
    return false;
}

int model_padding_mask(const struct model *model)
{
    for (size_t slot = 0; slot < model->inputs.count; slot++) {
        const struct model_tensor *input = model->inputs.items[slot];
        if (input->shape.rank == 2 && strcasecmp(input->name, "attention_mask") == 0)
            return (int)slot;
    }
    return -1;
}
