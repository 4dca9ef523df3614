#include "model/census.h"

#include "base/sizes.h"

#include <math.h>

/*
 * With its gradient, an operator becomes no more nodes than it has operands, unless it is a
 * composition. These add what such a one has beyond that, by a part of its name.
 */
static const struct {
    const char *name;
    double nodes;
} compositions[] = {
    {"LSTM", 48},  {"GRU", 48},   {"RNN", 48},   {"Attention", 12}, {"Normalization", 8},
    {"Rotary", 8}, {"Einsum", 8}, {"Reduce", 4}, {"Resize", 4},     {"Loss", 8},
};

void census_add_node(struct census *census, const char *op_type, size_t operands, double times)
{
    census->step_nodes += times * (double)operands;
    for (size_t i = 0; i < COUNT_OF(compositions); i++)
        if (strstr(op_type, compositions[i].name))
            census->step_nodes += times * compositions[i].nodes;
}

void census_add_weight(struct census *census, double bytes)
{
    census->weights++;
    census->weight_bytes += bytes;
    census->largest_weight_bytes = fmax(census->largest_weight_bytes, bytes);
}

/* Two products, a scaling and a sum, with their gradients. */
void census_add_adapters(struct census *census, double matrices)
{
    census->step_nodes += 8 * matrices;
}

/* Returns the length of the longest axis, or 0 if one is still open. */
static double add_inputs(struct census *census, const struct model *model)
{
    double longest = 1, total = 0;
    FOR_EACH (input, &model->inputs) {
        double elements = 1;
        for (int axis = 1; axis < (*input)->shape.rank; axis++) {
            double length = (double)model_dim_or_default(*input, axis);
            if (length == OPEN_DIM)
                return 0;
            elements *= length;
            longest = fmax(longest, length);
        }
        total += elements;
    }
    census->input_elements = total;
    return longest;
}

/* A Loop may state its count. Otherwise a loop that unrolls follows an axis of the input. */
static double trips_of(const struct model_node *node, double longest_axis)
{
    if (!model_node_is_among(node, "Loop Scan"))
        return 1;
    const struct model_tensor *most =
        model_node_is(node, "Loop") && node->input_count ? node->inputs[0] : NULL;
    int64_t stated = 0;
    if (most && most->payload.kind == PAYLOAD_MEMORY && shape_elements(&most->shape) == 1)
        dtype_convert(DTYPE_I64, &stated, most->dtype, most->payload.bytes, 1);
    if (stated > 0 && stated < INT32_MAX) /* exporters write "no limit" as a huge number */
        return (double)stated;
    return longest_axis > 0 ? longest_axis : ASSUMED_TRIPS;
}

struct census census_of_model(const struct model *model)
{
    struct census census = {0};
    double longest_axis = add_inputs(&census, model);
    FOR_EACH (tensor, &model->stored) {
        const struct shape *shape = &(*tensor)->shape;
        if (!model_tensor_is_state(*tensor))
            continue;
        census_add_weight(&census, (double)shape_elements(shape) * sizeof(float));
        census_add_adapters(&census, (*tensor)->lora_a != NULL);
        for (int axis = 0; axis < shape->rank; axis++)
            census.widest_axis = fmax(census.widest_axis, (double)shape->dims[axis]);
    }
    /* A subgraph's nodes come before their owner, so going backwards meets the owner first. */
    double times[MAX_BODY_DEPTH + 2] = {1};
    for (size_t i = model->nodes.count; i-- > 0;) {
        const struct model_node *node = model->nodes.items[i];
        int depth = 0;
        for (const struct model_body *body = node->body; body; body = body->parent)
            depth++;
        times[depth + 1] = fmax(times[depth + 1], times[depth] * trips_of(node, longest_axis));
        census_add_node(&census, node->op_type, node->input_count + node->output_count,
                        fmax(times[depth], 1));
    }
    return census;
}
