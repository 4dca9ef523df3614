#include "model/formats/onnx/order.h"

enum progress { UNSEEN, OPEN, PLACED };

struct visit {
    struct model_node *node;
    size_t next_input, attribute, next_output;
};

/* A depth-first search with a stack of its own, since a chain can be as long as the model. */
struct search {
    uint8_t *progress; /* by tensor: that of its producer */
    struct visit *stack;
    struct model_node **order;
    size_t placed;
};

static bool is_defined(const struct model_tensor *tensor)
{
    return tensor->producer || tensor->is_body_input || tensor->role != ROLE_COMPUTED;
}

static void mark(struct search *search, const struct model_node *node, enum progress progress)
{
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            search->progress[node->outputs[i]->index] = (uint8_t)progress;
}

static bool is_placed(const struct search *search, const struct model_node *node)
{
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            return search->progress[node->outputs[i]->index] == PLACED;
    return false;
}

/* A node waits for its inputs, and then for the outputs of its bodies. False past the last. */
static bool next_dependency(struct visit *visit, const struct model_tensor **tensor)
{
    const struct model_node *node = visit->node;
    if (visit->next_input < node->input_count) {
        *tensor = node->inputs[visit->next_input++];
        return true;
    }
    for (; visit->attribute < node->attribute_count; visit->attribute++, visit->next_output = 0) {
        const struct model_body *body = node->attributes[visit->attribute].body;
        if (body && visit->next_output < body->output_count) {
            *tensor = body->outputs[visit->next_output++].tensor;
            return true;
        }
    }
    return false;
}

static ebb_status place(struct search *search, struct model_node *root, ebb_error *error)
{
    size_t depth = 0;
    search->stack[depth++] = (struct visit){root};
    mark(search, root, OPEN);
    while (depth > 0) {
        struct visit *visit = &search->stack[depth - 1];
        struct model_node *node = visit->node;
        const struct model_tensor *input;
        if (!next_dependency(visit, &input)) {
            mark(search, node, PLACED);
            search->order[search->placed++] = node;
            depth--;
            continue;
        }
        if (input && !is_defined(input))
            return fail(error, EBB_INVALID, "node '%s' (%s) reads '%s', which nothing defines",
                        node->name, node->op_type, input->name);
        if (!input || !input->producer || search->progress[input->index] == PLACED)
            continue;
        if (search->progress[input->index] == OPEN)
            return fail(error, EBB_INVALID,
                        "the graph has a cycle: node '%s' (%s) reads '%s', which depends on it",
                        node->name, node->op_type, input->name);
        search->stack[depth++] = (struct visit){input->producer};
        mark(search, input->producer, OPEN);
    }
    return EBB_OK;
}

ebb_status order_nodes(struct model *model, ebb_error *error)
{
    FOR_EACH (output, &model->outputs)
        if (!is_defined(*output))
            return fail(error, EBB_INVALID, "nothing defines the output '%s'", (*output)->name);
    size_t count = model->nodes.count;
    struct region scratch = {0};
    struct search search = {region_alloc(&scratch, model->tensors.count, sizeof *search.progress),
                            region_alloc(&scratch, count, sizeof *search.stack),
                            region_alloc(&scratch, count, sizeof *search.order)};
    ebb_status status =
        search.progress && search.stack && search.order ? EBB_OK : fail_memory(error);
    for (size_t i = 0; i < count && status == EBB_OK; i++)
        if (!is_placed(&search, model->nodes.items[i]))
            status = place(&search, model->nodes.items[i], error);
    for (size_t i = 0; i < count && status == EBB_OK; i++)
        model->nodes.items[i] = search.order[i];
    region_free(&scratch);
    return status;
}
