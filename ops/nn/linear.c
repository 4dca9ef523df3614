/*
 * The joined layers, and their input's gradient, which sums over them.
 *
 * Both have the same loops: the rows, the layers' outputs, and the input's features. One loop runs
 * along the outputs of all the layers, so that a task reads whole tiles of each weight as they lie
 * in the file. A narrower layer has empty boxes in its last ranges.
 */
#include "ops/nn/linear.h"

#include "ops/basic/basic.h"
#include "ops/nn/adapter_gradient.h"
#include "ops/nn/nn.h"
#include "ops/weights/weights.h"

struct linear_attributes {
    int32_t count, rank; /* of the layers, and of each one's adapter or 0 */
    int32_t is_transposed, has_bias, in_integers;
    float scale;
};

static const struct op_def op_linear, op_linear_gradient;

/*
 * Where the inputs are. Input 0 is x, or the first dy, and the weights follow it.
 *
 *   forwards      t = x A' for all the adapters' A stacked; each B; each bias; the residual
 *   the gradient  the other dy; t's gradient; the stacked A; another gradient to add
 */
struct places {
    int t, factors, biases, residual;
};

static struct places places_of(const struct linear_attributes *linear, bool is_gradient)
{
    int count = linear->count, has_adapter = linear->rank > 0;
    struct places places = {is_gradient ? 2 * count : 1 + count};
    places.factors = places.t + has_adapter;
    places.biases = places.factors + has_adapter * (is_gradient ? 1 : count);
    places.residual = places.biases + (linear->has_bias && !is_gradient ? count : 0);
    return places;
}

static int dy_input(const struct linear_attributes *linear, int layer)
{
    return layer ? linear->count + layer : 0;
}

static int64_t width_of(const struct node *node, int layer)
{
    const struct linear_attributes *linear = node->attributes;
    return node->inputs[1 + layer]->shape.dims[!linear->is_transposed];
}

static int widest_layer(const struct node *node)
{
    const struct linear_attributes *linear = node->attributes;
    int widest = 0;
    for (int layer = 1; layer < linear->count; layer++)
        widest = width_of(node, layer) > width_of(node, widest) ? layer : widest;
    return widest;
}

/* The rules build it from products whose shapes are checked already. */
static ebb_status linear_infer(struct node *node, ebb_error *error)
{
    (void)error;
    const struct linear_attributes *linear = node->attributes;
    for (int i = 0; i < node->output_count; i++) {
        struct value *y = node->outputs[i];
        y->dtype = DTYPE_F32;
        y->shape = node->inputs[0]->shape;
        y->shape.dims[y->shape.rank - 1] = node->op == &op_linear
                                               ? width_of(node, i)
                                               : node->inputs[1]->shape.dims[linear->is_transposed];
    }
    return EBB_OK;
}

static void linear_gradient(struct graph *graph, const struct node *node,
                            struct value *const *output_gradients, struct value **input_gradients)
{
    const struct linear_attributes *linear = node->attributes;
    struct places own = places_of(linear, false), back = places_of(linear, true);
    struct value *dy[GEMM_MAX_JOINED] = {0}, *inputs[MAX_INPUTS] = {0}, *thin[MAX_OUTPUTS];
    for (int i = 0; i < linear->count; i++) {
        dy[i] = output_gradients[i]
                    ? output_gradients[i]
                    : make_broadcast(graph, graph_scalar(graph, 0), &node->outputs[i]->shape);
        inputs[dy_input(linear, i)] = dy[i];
        inputs[1 + i] = node->inputs[1 + i];
        if (linear->has_bias && node->inputs[own.biases + i]->needs_gradient)
            input_gradients[own.biases + i] =
                make_sum_to_shape(graph, dy[i], &node->inputs[own.biases + i]->shape);
    }
    if (own.residual < node->input_count)
        input_gradients[own.residual] = dy[0];
    if (linear->rank) {
        struct value *t = node->inputs[own.t];
        make_adapter_gradient(graph, linear->scale, t, linear->count, dy,
                              node->inputs + own.factors, thin);
        for (int i = 0; i <= linear->count; i++)
            input_gradients[own.t + i] = thin[i];
        inputs[back.t] = thin[0];
        inputs[back.factors] = t->producer->inputs[1];
    }
    if (node->inputs[0]->needs_gradient)
        input_gradients[0] = graph_add(graph, &op_linear_gradient, linear, inputs, back.residual);
}

/* ---- Loops ---- */

static void follow_rows_and(struct axis_map *axes, const struct shape *x, struct axis_map last)
{
    follow_row_loops(axes, x);
    axes[x->rank - 1] = last;
}

static void linear_loops(const struct node *node, struct loop_nest *nest)
{
    const struct linear_attributes *linear = node->attributes;
    const struct shape *x = &node->inputs[0]->shape;
    bool is_gradient = node->op == &op_linear_gradient;
    struct places places = places_of(linear, is_gradient);
    struct shape weight = node->inputs[1 + widest_layer(node)]->shape;
    add_row_loops(nest, x);
    int loops[] = {add_weight_loop(nest, x, weight.dims[0]), 0};
    loops[1] = add_weight_loop(nest, x, weight.dims[1]);
    struct axis_map outputs = axis_follows(loops[!linear->is_transposed]);
    struct axis_map features = axis_follows(loops[linear->is_transposed]);
    follow_rows_and(is_gradient ? nest->outputs[0] : nest->inputs[0], x, features);
    for (int i = 0; i < linear->count; i++) {
        follow_weight_loops(nest->inputs[1 + i], node->inputs[1 + i], loops[0], loops[1]);
        follow_rows_and(is_gradient ? nest->inputs[dy_input(linear, i)] : nest->outputs[i], x,
                        outputs);
        if (linear->rank && !is_gradient)
            nest->inputs[places.factors + i][0] = outputs;
        if (linear->has_bias && !is_gradient)
            nest->inputs[places.biases + i][0] = outputs;
    }
    if (linear->rank)
        follow_row_loops(nest->inputs[places.t], x);
    if (linear->rank && is_gradient)
        nest->inputs[places.factors][1] = features;
    if (places.residual < node->input_count)
        follow_rows_and(nest->inputs[places.residual], x, is_gradient ? features : outputs);
}

/* ---- Kernels. Only the last range of the depth adds the adapters and the epilogue. ---- */

static int64_t columns_of(const struct tensor *box)
{
    return box->shape.dims[box->shape.rank - 1];
}

static bool ends_depth(const struct tensor *a)
{
    int last = a->shape.rank - 1;
    return a->origin[last] + a->shape.dims[last] == a->whole->dims[last];
}

static struct gemm product_of(const struct kernel_call *call, int layer)
{
    const struct linear_attributes *linear = call->node->attributes;
    bool is_gradient = call->node->op == &op_linear_gradient;
    bool is_transposed = linear->is_transposed != is_gradient;
    const struct tensor *a = &call->inputs[is_gradient ? dy_input(linear, layer) : 0];
    const struct tensor *c = &call->outputs[is_gradient ? 0 : layer];
    return (struct gemm){
        .m = shape_product(&a->shape, 0, a->shape.rank - 1),
        .n = columns_of(c),
        .k = columns_of(a),
        .a = a->data,
        .c = c->data,
        .a_stride = columns_of(a),
        .c_stride = columns_of(c),
        .b_transposed = is_transposed,
        .accumulate = call->accumulate[is_gradient ? 0 : layer],
        .alpha = 1,
        .stored = stored_weight(&call->inputs[1 + layer], is_transposed ? a : c),
        .in_integers = linear->in_integers,
    };
}

static const float *input_if(const struct kernel_call *call, bool is_there, int input)
{
    return is_there && input < call->node->input_count ? call->inputs[input].data : NULL;
}

static ebb_status linear_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct linear_attributes *linear = call->node->attributes;
    struct places places = places_of(linear, false);
    struct gemm parts[GEMM_MAX_JOINED];
    struct epilogue epilogues[GEMM_MAX_JOINED];
    int64_t rank = linear->rank;
    for (int i = 0; i < linear->count; i++) {
        parts[i] = product_of(call, i);
        if (!ends_depth(&call->inputs[0]))
            continue;
        epilogues[i] =
            (struct epilogue){input_if(call, linear->has_bias, places.biases + i),
                              input_if(call, true, places.residual), NO_CLAMP, parts[i].n};
        parts[i].epilogue = &epilogues[i];
        if (rank)
            parts[i].thin =
                (struct thin_product){rank,
                                      (const float *)call->inputs[places.t].data + i * rank,
                                      call->inputs[places.factors + i].data,
                                      rank * linear->count,
                                      rank,
                                      linear->scale,
                                      true};
    }
    gemm_run_joined(parts, linear->count, call->isa, call->pool);
    return EBB_OK;
}

/* The widest layer comes last, since it alone has a part in every range of the depth. */
static ebb_status linear_gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct linear_attributes *linear = call->node->attributes;
    struct places places = places_of(linear, true);
    int widest = widest_layer(call->node);
    struct gemm last = product_of(call, widest);
    for (int i = 0; i < linear->count; i++) {
        struct gemm part = product_of(call, i);
        if (i == widest || part.k == 0)
            continue;
        part.accumulate = last.accumulate;
        gemm_run(&part, call->isa, call->pool);
        last.accumulate = true;
    }
    struct epilogue epilogue = {NULL, input_if(call, true, places.residual), NO_CLAMP, last.n};
    int64_t ranks = (int64_t)linear->rank * linear->count;
    if (ends_depth(&call->inputs[dy_input(linear, widest)])) {
        last.epilogue = &epilogue;
        if (ranks)
            last.thin = (struct thin_product){ranks,
                                              call->inputs[places.t].data,
                                              call->inputs[places.factors].data,
                                              ranks,
                                              last.n,
                                              1};
    }
    gemm_run(&last, call->isa, call->pool);
    return EBB_OK;
}

static double linear_flops(const struct kernel_call *call)
{
    const struct linear_attributes *linear = call->node->attributes;
    bool is_gradient = call->node->op == &op_linear_gradient;
    bool is_last =
        ends_depth(&call->inputs[is_gradient ? dy_input(linear, widest_layer(call->node)) : 0]);
    double flops = 0;
    for (int i = 0; i < linear->count; i++) {
        struct gemm part = product_of(call, i);
        flops += 2 * (double)(part.m * part.n) * (double)(part.k + (is_last ? linear->rank : 0));
    }
    return flops;
}

#define LINEAR_OPERATOR                                                                            \
    .attribute_bytes = sizeof(struct linear_attributes), .infer = linear_infer,                    \
    .loops = linear_loops, .flops = linear_flops, .sums = always_sums, .is_heavy = true

static const struct op_def op_linear = {
    .name = "Linear", .gradient = linear_gradient, .run = linear_run, LINEAR_OPERATOR};
static const struct op_def op_linear_gradient = {
    .name = "LinearGradient", .run = linear_gradient_run, LINEAR_OPERATOR};

/* ---- Building and matching ---- */

static struct linear_attributes attributes_of(const struct linear *linear)
{
    const struct linear_layer *first = linear->layers;
    return (struct linear_attributes){
        linear->count, first->a ? (int32_t)MIN(first->a->shape.dims[0], INT16_MAX) : 0,
        linear->is_transposed, first->bias != NULL, .scale = first->a ? linear->scale : 0};
}

bool linear_fits(const struct linear *linear)
{
    struct linear_attributes attributes = attributes_of(linear);
    return places_of(&attributes, false).residual + (linear->residual != NULL) <= MAX_INPUTS &&
           attributes.rank * linear->count <= GEMM_MAX_THIN_DEPTH;
}

struct node *make_linear(struct graph *graph, const struct linear *linear)
{
    struct linear_attributes attributes = attributes_of(linear);
    struct places places = places_of(&attributes, false);
    struct value *inputs[MAX_INPUTS] = {linear->x}, *stacked[GEMM_MAX_JOINED] = {0};
    struct value *outputs[GEMM_MAX_JOINED];
    attributes.in_integers = multiplies_in_integers(graph, linear->layers->weight);
    for (int i = 0; i < linear->count; i++) {
        const struct linear_layer *layer = &linear->layers[i];
        inputs[1 + i] = layer->weight;
        stacked[i] = layer->a;
        if (layer->b)
            inputs[places.factors + i] = layer->b;
        if (layer->bias)
            inputs[places.biases + i] = layer->bias;
    }
    if (attributes.rank)
        inputs[places.t] = make_adapter_input(
            graph, linear->x,
            linear->count > 1 ? make_concat(graph, stacked, linear->count, 0) : stacked[0]);
    if (linear->residual)
        inputs[places.residual] = linear->residual;
    graph_add_node(graph, &op_linear, &attributes, inputs,
                   places.residual + (linear->residual != NULL), outputs, linear->count);
    return graph_failed(graph) ? NULL : outputs[0]->producer;
}

bool is_lone_linear(const struct node *node, struct linear *linear)
{
    if (!node || node->output_count != 1 || (node->op != &op_matmul && node->op != &op_linear))
        return false;
    *linear = (struct linear){node->inputs[0], .count = 1, .layers[0].weight = node->inputs[1]};
    if (node->op == &op_matmul) {
        linear->is_transposed = matmul_transposes(node, 1);
        linear->layers->bias = node->inputs[INPUT_BIAS];
        linear->residual = node->inputs[INPUT_RESIDUAL];
        return node->inputs[1]->is_frozen && node->inputs[1]->shape.rank == 2 &&
               shape_elements(&node->inputs[1]->shape) > 0 && !matmul_transposes(node, 0) &&
               !clamp_is_active(*node_clamp(node));
    }
    const struct linear_attributes *attributes = node->attributes;
    struct places places = places_of(attributes, false);
    linear->is_transposed = attributes->is_transposed;
    linear->scale = attributes->scale;
    linear->layers->bias = attributes->has_bias ? node->inputs[places.biases] : NULL;
    linear->residual = places.residual < node->input_count ? node->inputs[places.residual] : NULL;
    if (attributes->rank) {
        linear->layers->a = node->inputs[places.t]->producer->inputs[1];
        linear->layers->b = node->inputs[places.factors];
    }
    return true;
}

bool linear_gradient_takes(struct node *node, struct value *value)
{
    if (node->op != &op_linear_gradient || node->input_count == MAX_INPUTS ||
        node->input_count != places_of(node->attributes, true).residual)
        return false;
    node->inputs[node->input_count++] = value;
    return true;
}
