#include "model/edit/head_shapes.h"

#include <stdlib.h>

#define LAST_AXIS (-1)
#define MAX_STEPS 8 /* back from a target to its constants */

/* Where a tensor has the classes. Ranks are not known before lowering, so this is a preference. */
struct place {
    bool follows_head;
    bool is_bias;  /* and so has no batch axis */
    bool is_total; /* a sum or a maximum, perhaps over the classes themselves */
    int axis;      /* or LAST_AXIS */
};

struct update {
    struct model *model;
    int64_t old_classes, classes;
    struct place *places; /* by tensor, for those that were there at the start */
    size_t place_count;
    bool needs_one_score;
};

struct model_tensor *model_add_unique(struct model *model, const char *stem)
{
    const char *name = stem;
    for (size_t number = 1; name && model_find(model, name); number++)
        name = region_format(&model->region, "%s_%zu", stem, number);
    return name ? model_tensor_named(model, name) : NULL;
}

static int preferred_axis(const struct place *place, int rank)
{
    return place->axis == LAST_AXIS || place->axis >= rank ? rank - 1 : place->axis;
}

/* The axis that has the old number of classes, or -1. A size that is not positive is computed. */
static int find_classes(const struct update *update, const struct place *place,
                        const struct shape *shape)
{
    int first = !place->is_bias && shape->rank > 1, preferred = preferred_axis(place, shape->rank);
    if (preferred < 0)
        return -1;
    int64_t size = shape->dims[preferred];
    if (size == update->old_classes)
        return preferred;
    if (size <= 0 || size == update->classes || (size == 1 && place->is_total))
        return -1;
    for (int i = first; i < shape->rank; i++) {
        int axis = place->axis == LAST_AXIS ? shape->rank - 1 - i + first : i;
        if (shape->dims[axis] == update->old_classes)
            return axis;
    }
    return -1;
}

/* A target shape, which may be joined from constants and computed sizes. */
struct target {
    struct shape shape;
    struct model_tensor **constants[MAX_RANK]; /* the input of a node that holds each size */
    size_t offsets[MAX_RANK];
};

static void read_target(struct model_tensor **input, int steps, struct target *target)
{
    const struct model_tensor *tensor = *input;
    struct model_node *node = tensor && steps > 0 ? tensor->producer : NULL;
    struct shape *shape = &target->shape;
    if (node && model_node_is_among(node, "Concat Cast Identity Unsqueeze Reshape")) {
        for (size_t i = 0; i < (model_node_is(node, "Concat") ? node->input_count : 1); i++)
            read_target(&node->inputs[i], steps - 1, target);
    } else if (tensor && tensor->payload.kind == PAYLOAD_MEMORY) {
        const char *sizes = tensor->payload.bytes;
        for (size_t i = 0; i < (size_t)shape_elements(&tensor->shape) && shape->rank < MAX_RANK;
             i++) {
            target->constants[shape->rank] = input;
            target->offsets[shape->rank] = i;
            dtype_convert(DTYPE_I64, &shape->dims[shape->rank++], tensor->dtype,
                          sizes + i * dtype_bytes(tensor->dtype), 1);
        }
    } else if (shape->rank < MAX_RANK) {
        shape->dims[shape->rank++] = OPEN_DIM;
    }
}

/* Other nodes may read the constant too, so the input gets a copy. */
static bool write_classes(struct update *update, struct model_tensor **input, size_t offset)
{
    struct model *model = update->model;
    const struct model_tensor *old = *input;
    size_t size_bytes = dtype_bytes(old->dtype);
    char *sizes = region_copy(&model->region, old->payload.bytes,
                              (size_t)shape_elements(&old->shape) * size_bytes);
    struct model_tensor *updated = sizes ? model_add_unique(model, "head.shape") : NULL;
    if (!updated || !model_store(model, updated, ROLE_CONSTANT, old->dtype, &old->shape,
                                 (struct payload){PAYLOAD_MEMORY, sizes}))
        return false;
    dtype_convert(old->dtype, sizes + offset * size_bytes, DTYPE_I64, &update->classes, 1);
    updated->reason = old->reason;
    *input = updated;
    return true;
}

static bool update_target(struct update *update, struct model_node *node, struct place *place)
{
    size_t slot = model_node_is(node, "Resize") ? 3 : 1;
    struct target target = {0};
    if (!model_node_is_among(node, "Reshape Expand Resize") || !model_node_input(node, slot))
        return true;
    read_target(&node->inputs[slot], MAX_STEPS, &target);
    int rank = target.shape.rank, axis = find_classes(update, place, &target.shape);
    if (model_node_is(node, "Reshape") && !place->is_bias)
        update->needs_one_score |= rank < 2 || target.shape.dims[preferred_axis(place, rank)] > 1;
    if (axis < 0)
        return true;
    place->axis = axis == rank - 1 ? LAST_AXIS : axis;
    return update->classes == update->old_classes || !target.constants[axis] ||
           write_classes(update, target.constants[axis], target.offsets[axis]);
}

static void follow_node(struct update *update, const struct model_node *node, struct place *place)
{
    const struct attribute *order = model_attribute(node, "perm");
    place->is_total |= model_node_is_among(node, "ReduceSum ReduceMax ReduceLogSumExp");
    update->needs_one_score |= !place->is_bias && model_node_is(node, "Squeeze");
    if (!model_node_is(node, "Transpose") || !order || !order->ints)
        return;
    int rank = (int)order->count, before = preferred_axis(place, rank);
    for (int axis = 0; axis < rank; axis++)
        if (order->ints[axis] == before)
            place->axis = axis == rank - 1 ? LAST_AXIS : axis;
}

/* That of the input which tells the most: scores rather than their total, or than the bias. */
static struct place place_of_inputs(const struct update *update, const struct model_node *node)
{
    struct place best = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        const struct model_tensor *input = node->inputs[i];
        if (!input || input->index >= update->place_count)
            continue;
        struct place place = update->places[input->index];
        if (place.follows_head && (!best.follows_head || best.is_bias ||
                                   (best.is_total && !place.is_total && !place.is_bias)))
            best = place;
    }
    return best;
}

static bool update_nodes(struct update *update, const struct model_node *layer, int layer_axis)
{
    FOR_EACH (entry, &update->model->nodes) {
        struct model_node *node = *entry;
        struct place place = node == layer ? (struct place){true, .axis = layer_axis}
                                           : place_of_inputs(update, node);
        if (!place.follows_head || model_node_is_among(node, "Shape Size"))
            continue;
        follow_node(update, node, &place);
        if (!update_target(update, node, &place))
            return false;
        for (size_t i = 0; i < node->output_count; i++) {
            struct model_tensor *output = node->outputs[i];
            if (!output)
                continue;
            update->places[output->index] = place;
            int axis = find_classes(update, &place, &output->shape);
            if (axis >= 0)
                output->shape.dims[axis] = update->classes;
            if (update->classes != update->old_classes)
                output->declaration = NULL;
        }
    }
    return true;
}

ebb_status head_update_shapes(struct model *model, const struct head *head, int64_t old_classes,
                              int64_t classes, bool *needs_one_score, ebb_error *error)
{
    struct update update = {model, old_classes, classes, .place_count = model->tensors.count};
    if (!(update.places = calloc(update.place_count, sizeof *update.places)))
        return fail_memory(error);
    int axis = model_node_is_among(head->layer.node, "Conv ConvTranspose") ? 1 : LAST_AXIS;
    if (head->bias)
        update.places[stored_behind_moves(*head->bias)->index] =
            (struct place){true, true, .axis = axis};
    bool is_done = update_nodes(&update, head->layer.node, axis);
    free(update.places);
    *needs_one_score = old_classes == 1 && update.needs_one_score;
    return is_done ? EBB_OK : fail_memory(error);
}
