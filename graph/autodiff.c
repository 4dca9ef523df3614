#include "graph/autodiff.h"

#include <assert.h>

/* Nodes between a frozen weight and its layer: a decoding, and changes of layout. */
#define MAX_DECODING_NODES 4

struct sweep {
    struct graph *graph;
    const struct autodiff *autodiff;
    struct value **gradients; /* by the index of a forward value */
    uint32_t *readers_left;   /* forward nodes that the sweep has yet to pass */
};

static void add_gradient(struct sweep *sweep, const struct value *value, struct value *gradient)
{
    assert(shape_equal(&value->shape, &gradient->shape));
    struct value **sum = &sweep->gradients[value->index];
    *sum = *sum ? sweep->autodiff->add(sweep->graph, *sum, gradient) : gradient;
}

static void refuse_lost_gradient(struct graph *graph, const struct node *node, int index)
{
    const struct node *source = node->inputs[index]->producer;
    graph_fail(
        graph, EBB_INVALID,
        "training needs a gradient for input %d of %s, which %s%s, and there is none. Freeze "
        "the parameters that this input depends on",
        index + 1, node->op->name, source ? "comes from " : "is a trained weight",
        source ? source->name : "");
}

/* Whether `value` is a frozen tensor of a narrower type, decoded by a few light nodes. */
static bool is_widened(const struct value *value)
{
    const struct value *source = value;
    for (int i = 0; i < MAX_DECODING_NODES && source && source->producer; i++) {
        const struct node *node = source->producer;
        if (node->output_count != 1 || node->op->is_heavy || node->op->reads_step)
            return false;
        source = node->inputs[0];
    }
    return source && source->is_frozen && !value->needs_gradient &&
           shape_elements(&source->shape) == shape_elements(&value->shape) &&
           value_bytes(source) < value_bytes(value);
}

static struct value *decode_again(struct graph *graph, struct value *value)
{
    if (!value->producer)
        return value;
    struct node copy = *value->producer;
    copy.inputs[0] = decode_again(graph, copy.inputs[0]);
    return graph_add(graph, copy.op, copy.attributes, copy.inputs, copy.input_count);
}

/*
 * A layer's gradient decodes the weight afresh. The forward pass's copy would otherwise outlive
 * that pass, and a plan could keep or page the whole model in floats.
 */
static struct node with_fresh_weights(struct graph *graph, const struct node *node)
{
    struct node copy = *node;
    bool is_read = node->op->is_heavy && node->input_count > 1 &&
                   (node_input_needs_gradient(node, 0) || node_input_needs_gradient(node, 1));
    for (int i = 0; is_read && i < 2; i++)
        if (is_widened(node->inputs[i]))
            copy.inputs[i] = decode_again(graph, node->inputs[i]);
    return copy;
}

static void differentiate_node(struct sweep *sweep, const struct node *node)
{
    struct value *output_gradients[MAX_OUTPUTS] = {0}, *input_gradients[MAX_INPUTS] = {0};
    bool reached = false;
    for (int i = 0; i < node->output_count; i++) {
        output_gradients[i] = sweep->gradients[node->outputs[i]->index];
        reached |= output_gradients[i] != NULL;
    }
    if (!reached)
        return;
    if (node->op->gradient) {
        struct node fresh = with_fresh_weights(sweep->graph, node);
        node->op->gradient(sweep->graph, &fresh, output_gradients, input_gradients);
    }
    for (int i = 0; i < node->input_count && !graph_failed(sweep->graph); i++) {
        if (!node_input_needs_gradient(node, i))
            continue;
        if (input_gradients[i])
            add_gradient(sweep, node->inputs[i], input_gradients[i]);
        else
            refuse_lost_gradient(sweep->graph, node, i);
    }
}

static void finish_if_weight(struct sweep *sweep, struct value *value)
{
    struct value *gradient = sweep->gradients[value->index];
    if (value->kind == VALUE_STATE && gradient && sweep->readers_left[value->index] == 0)
        sweep->autodiff->finished(sweep->graph, value, gradient, sweep->autodiff->context);
}

void graph_differentiate_all(struct graph *graph, struct value *const *values,
                             struct value *const *gradients, size_t count,
                             const struct autodiff *autodiff)
{
    struct sweep sweep = {graph, autodiff};
    sweep.gradients = graph_side_table(graph, sizeof *sweep.gradients);
    sweep.readers_left = graph_count_uses(graph);
    size_t forward_nodes = graph->nodes.count;
    if (sweep.gradients && sweep.readers_left && count > 0) {
        for (size_t i = 0; i < count; i++) {
            add_gradient(&sweep, values[i], gradients[i]);
            finish_if_weight(&sweep, values[i]);
        }
        for (size_t n = forward_nodes; n-- > 0 && !graph_failed(graph);) {
            const struct node *node = graph->nodes.items[n];
            graph->current_name = node->name;
            graph->current_forward = node->output_count ? node->outputs[0] : values[0];
            differentiate_node(&sweep, node);
            for (int i = 0; i < node->input_count; i++) {
                if (!node->inputs[i])
                    continue;
                sweep.readers_left[node->inputs[i]->index]--;
                finish_if_weight(&sweep, node->inputs[i]);
            }
        }
    }
    graph->current_name = NULL;
    graph->current_forward = NULL;
    free(sweep.gradients);
    free(sweep.readers_left);
}
