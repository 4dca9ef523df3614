/* Lowering of RNN, LSTM and GRU. Sequences are held sample by sample, whatever ONNX's layout. */
#include "model/lower/lowering.h"
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"
#include "ops/recurrent/recurrence.h"

#include <strings.h>

enum { X, W, R, BIAS, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES };

struct layer {
    enum cell cell;
    bool is_batch_first;
    int64_t directions, samples, units;
    struct value *x;        /* [B, T, inputs] */
    struct value *first[2]; /* h and c as [B, directions, H], or NULL */
};

/* Swaps the first two of three axes, unless the batch is first already. */
static const int *batch_first_order(const struct layer *layer)
{
    static const int orders[2][MAX_RANK] = {{1, 0, 2}, {0, 1, 2}};
    return orders[layer->is_batch_first];
}

static struct value *input_batch_first(struct lowering *lowering, const struct layer *layer,
                                       size_t index)
{
    struct lowered held = input_as_held(lowering, index);
    if (held.value && held.value->shape.rank != 3)
        return graph_fail(lowering->graph, EBB_INVALID, "input %zu must have three axes", index);
    return held.value ? lowered_in_order(lowering->graph, &held, batch_first_order(layer)) : NULL;
}

/* One direction's share of an input whose axis 0 is the directions. NULL if it is absent. */
static struct value *of_direction(struct lowering *lowering, const struct layer *layer,
                                  size_t index, int64_t direction)
{
    struct value *all = input_plain(lowering, index);
    if (!all)
        return NULL;
    int rank = index == W || index == R ? 3 : 2;
    if (all->shape.rank != rank || all->shape.dims[0] != layer->directions)
        return graph_fail(lowering->graph, EBB_INVALID,
                          "input %zu has shape %s, which does not fit the node's direction", index,
                          format_shape(&all->shape).text);
    struct shape own = {rank - 1, {all->shape.dims[1], all->shape.dims[2]}};
    return make_reshape(lowering->graph,
                        make_slice(lowering->graph, all, 0, direction, direction + 1), &own);
}

static bool is_zeros(const struct value *x)
{
    const float *elements = x->data;
    bool zeros = x->kind == VALUE_CONSTANT && x->dtype == DTYPE_F32;
    for (int64_t i = 0; zeros && i < shape_elements(&x->shape); i++)
        zeros = elements[i] == 0;
    return zeros;
}

/* An export with a fixed batch has zeros for each exported sample, which serve for any number. */
static struct value *first_state(struct graph *graph, const struct layer *layer, int64_t direction)
{
    struct shape shape = SHAPE(layer->samples, layer->units);
    struct value *states[2];
    for (int i = 0; i < cell_states(layer->cell); i++) {
        struct value *all = layer->first[i], *own = graph_scalar(graph, 0);
        if (all && !is_zeros(all)) {
            own = make_slice(graph, all, 1, direction, direction + 1);
            own = make_reshape(graph, own, &SHAPE(all->shape.dims[0], layer->units));
        }
        states[i] = make_broadcast(graph, own, &shape);
    }
    return make_concat(graph, states, (int)cell_states(layer->cell), 1);
}

/* The two biases add up, but for that of a candidate which is reset after its product. */
static struct value *outer_bias(struct graph *graph, const struct layer *layer, struct value *both,
                                struct value **inner)
{
    int64_t width = cell_gates(layer->cell) * layer->units;
    if (both->shape.dims[0] != 2 * width)
        return graph_fail(graph, EBB_INVALID, "its bias has shape %s, for %lld gates",
                          format_shape(&both->shape).text, (long long)width);
    struct value *outer = make_slice(graph, both, 0, 0, width);
    int64_t end = 2 * width - (layer->cell == CELL_GRU ? layer->units : 0);
    struct value *added = make_slice(graph, both, 0, width, end);
    if (layer->cell == CELL_GRU) {
        *inner = make_slice(graph, both, 0, end, 2 * width);
        struct lattice front = lattice_from(0, 0);
        added = make_embed(graph, added, &front, &SHAPE(width), graph_scalar(graph, 0));
    }
    return make_add(graph, outer, added);
}

static struct value *run_direction(struct lowering *lowering, const struct layer *layer,
                                   int64_t direction, bool is_reversed, struct value **final)
{
    struct graph *graph = lowering->graph;
    struct recurrence recurrence = {layer->cell, is_reversed};
    if (layer->cell == CELL_LSTM)
        recurrence.extra = of_direction(lowering, layer, PEEPHOLES, direction);
    struct value *bias = of_direction(lowering, layer, BIAS, direction);
    bias = bias ? outer_bias(graph, layer, bias, &recurrence.extra) : NULL;
    recurrence.sums = make_matmul(graph, layer->x, false,
                                  of_direction(lowering, layer, W, direction), true, bias);
    recurrence.weight = of_direction(lowering, layer, R, direction);
    recurrence.start = first_state(graph, layer, direction);
    recurrence.lengths = input_plain(lowering, LENGTHS);
    return make_recurrence(graph, &recurrence, final);
}

/* The node's activations, with commas, must be `usual` once for each direction. */
static bool has_activations(const char *given, const char *usual)
{
    size_t length = strlen(usual);
    while (strncasecmp(given, usual, length) == 0 && given[length] == ',')
        given += length + 1;
    return strcasecmp(given, usual) == 0;
}

static enum cell choose_cell(struct lowering *lowering)
{
    enum cell cell = (enum cell)lowering->op->variant;
    const char *usual = cell == CELL_LSTM  ? "Sigmoid,Tanh,Tanh"
                        : cell == CELL_GRU ? "Sigmoid,Tanh"
                                           : "Tanh";
    const struct attribute *named = model_attribute(lowering->node, "activations");
    const char *given = !named ? usual : named->text ? named->text : "unreadable";
    if (cell == CELL_TANH && has_activations(given, "Relu"))
        cell = CELL_RELU;
    else if (!has_activations(given, usual))
        graph_fail(lowering->graph, EBB_INVALID, "its activations are %s, and only %s is supported",
                   given, usual);
    if (model_attribute(lowering->node, "clip") || attribute_int(lowering, "input_forget", 0))
        graph_fail(lowering->graph, EBB_INVALID, "clip and input_forget are not supported");
    bool resets_first = cell == CELL_GRU && !attribute_int(lowering, "linear_before_reset", 0);
    return resets_first ? CELL_GRU_RESET_FIRST : cell;
}

static void set_outputs(struct lowering *lowering, const struct layer *layer,
                        struct value *const *hidden, struct value *const *final)
{
    struct graph *graph = lowering->graph;
    int64_t samples = layer->samples, directions = layer->directions, units = layer->units;
    struct value *y = make_reshape(graph, make_concat(graph, hidden, (int)directions, 2),
                                   &SHAPE(samples, layer->x->shape.dims[1], directions, units));
    output_as_held(lowering, 0,
                   layer->is_batch_first ? &(struct lowered){y, {0, 1, 2, 3}}
                                         : &(struct lowered){y, {2, 0, 1, 3}});
    for (int64_t i = 0; i < cell_states(layer->cell); i++) {
        struct value *parts[2];
        for (int64_t direction = 0; direction < directions; direction++)
            parts[direction] = make_slice(graph, final[direction], 1, i * units, (i + 1) * units);
        struct lowered state = {make_reshape(graph, make_concat(graph, parts, (int)directions, 1),
                                             &SHAPE(samples, directions, units))};
        memcpy(state.order, batch_first_order(layer), sizeof state.order);
        output_as_held(lowering, 1 + (size_t)i, &state);
    }
}

static void lower_recurrent(struct lowering *lowering)
{
    const char *direction = attribute_text(lowering, "direction", "forward");
    bool is_reversed = strcmp(direction, "reverse") == 0;
    struct layer layer = {
        .cell = choose_cell(lowering),
        .is_batch_first = attribute_int(lowering, "layout", 0) != 0,
        .directions = strcmp(direction, "bidirectional") == 0 ? 2 : 1,
        .units = input_shape(lowering, R).dims[2],
    };
    if (!is_reversed && layer.directions == 1 && strcmp(direction, "forward") != 0)
        graph_fail(lowering->graph, EBB_INVALID, "there is no direction %s", direction);
    if (attribute_int(lowering, "hidden_size", layer.units) != layer.units)
        graph_fail(lowering->graph, EBB_INVALID, "hidden_size is not the %lld of its weights",
                   (long long)layer.units);
    layer.x = input_batch_first(lowering, &layer, X);
    layer.samples = layer.x->shape.dims[0];
    for (int i = 0; i < cell_states(layer.cell); i++)
        layer.first[i] = input_batch_first(lowering, &layer, FIRST_H + (size_t)i);

    struct value *hidden[2], *final[2];
    for (int64_t i = 0; i < layer.directions; i++)
        hidden[i] = run_direction(lowering, &layer, i, is_reversed || i == 1, &final[i]);
    if (!graph_failed(lowering->graph))
        set_outputs(lowering, &layer, hidden, final);
}

const struct onnx_op onnx_recurrent_ops[] = {
    {"RNN", lower_recurrent, 3, CELL_TANH, true, .optional_inputs = 3, .optional_outputs = 1,
     .attributes =
         "activation_alpha activation_beta activations clip direction hidden_size layout>=14"},
    {"LSTM", lower_recurrent, 3, CELL_LSTM, true, .optional_inputs = 5, .optional_outputs = 2,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size "
                   "input_forget layout>=14"},
    {"GRU", lower_recurrent, 3, CELL_GRU, true, .optional_inputs = 3, .optional_outputs = 1,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size "
                   "layout>=14 linear_before_reset"},
    {0},
};
