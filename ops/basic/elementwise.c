/*
 * The operator that applies a row of functions.c to broadcast operands, and Cast.
 *
 * Kernels see contiguous operands alone. One that broadcasts is first spread over a block that
 * stays in the first-level cache, so that every pattern of broadcasting takes the same fast loop.
 */
#include "base/sizes.h"
#include "ops/basic/functions.h"
#include "ops/basic/strided.h"
#include "ops/weights/weights.h"

#define BLOCK_BYTES 4096

struct map {
    int32_t function;
    int32_t backward; /* the operands are dy and what the function saves */
    float alpha, beta;
};

static const pool_job *map_kernel(const struct node *node)
{
    const struct map *map = node->attributes;
    const struct function_row *row = &function_rows[map->function];
    switch (node->inputs[node->input_count - 1]->dtype) {
    case DTYPE_F32:
        return map->backward ? row->backward : row->on_floats;
    case DTYPE_I64:
        return row->on_integers;
    case DTYPE_BOOL:
        return row->on_bools;
    default:
        return NULL;
    }
}

static ebb_status map_infer(struct node *node, ebb_error *error)
{
    const struct map *map = node->attributes;
    const struct function_row *row = &function_rows[map->function];
    enum dtype dtype = node->inputs[node->input_count - 1]->dtype;
    if (!map_kernel(node))
        return fail(error, EBB_INVALID, "%s is not defined on %s", row->name, dtype_name(dtype));

    struct shape shape = {0};
    for (int i = 0; i < node->input_count; i++) {
        const struct value *operand = node->inputs[i];
        enum dtype wanted = map->function == FN_WHERE && i == 0 ? DTYPE_BOOL : dtype;
        if (operand->dtype != wanted)
            return fail(error, EBB_INVALID, "operand %d of %s is %s, and must be %s", i + 1,
                        row->name, dtype_name(operand->dtype), dtype_name(wanted));
        struct shape so_far = shape;
        if (!shape_broadcast(&so_far, &operand->shape, &shape))
            return fail(error, EBB_INVALID, "the shapes %s and %s do not broadcast",
                        format_shape(&so_far).text, format_shape(&operand->shape).text);
    }
    node->outputs[0]->dtype = row->gives_bool ? DTYPE_BOOL : dtype;
    node->outputs[0]->shape = shape;
    return EBB_OK;
}

/* How an operand reaches the elements of the result: along lines, one for each place of `lines`. */
struct spread {
    struct walk lines;
    struct walk_axis along;
    int64_t period; /* after which the elements repeat, as those of a scalar or a row do; or 0 */
};

struct map_job {
    const struct kernel_call *call;
    pool_job kernel;
    struct spread spreads[MAX_OPERANDS];
    int64_t elements, block_elements;
};

/* The operand's elements for [first, first + count) of the result: in place, or in `block`. */
static const void *spread_operand(const struct tensor *operand, const struct spread *spread,
                                  int64_t first, int64_t count, char *block)
{
    struct walk_axis along = spread->along;
    struct cursor line = cursor_at(&spread->lines, first / along.length);
    int64_t skipped = first % along.length, bytes = (int64_t)dtype_bytes(operand->dtype);
    if (along.from == 1 && skipped + count <= along.length)
        return element_at(operand, line.from + skipped);

    for (int64_t done = 0; done < count; done += along.length, skipped = 0) {
        along.length = MIN(spread->along.length - skipped, count - done);
        const char *from = (const char *)operand->data + (line.from + skipped * along.from) * bytes;
        copy_line(block + done * bytes, from, along, bytes);
        cursor_advance(&line, &spread->lines);
    }
    return block;
}

static void map_item(void *context, size_t item, int worker)
{
    const struct map_job *job = context;
    const struct kernel_call *call = job->call;
    const struct map *map = call->node->attributes;
    _Alignas(64) char blocks[MAX_OPERANDS][BLOCK_BYTES];
    struct span span = {.alpha = map->alpha, .beta = map->beta};
    int64_t start = (int64_t)item * ITEM_ELEMENTS, end = MIN(start + ITEM_ELEMENTS, job->elements);
    for (int64_t first = start; first < end; first += span.count) {
        span.count = MIN(job->block_elements, end - first);
        span.result = element_at(&call->outputs[0], first);
        for (int i = 0; i < call->node->input_count; i++) {
            const struct spread *spread = &job->spreads[i];
            if (first == start || !spread->period || job->block_elements % spread->period != 0)
                span.operands[i] =
                    spread_operand(&call->inputs[i], spread, first, span.count, blocks[i]);
        }
        job->kernel(&span, 0, worker);
    }
}

static struct spread plan_spread(const struct shape *operand, const struct shape *result)
{
    struct spread spread = {walk_broadcast(operand, result)};
    spread.along = walk_pop_axis(&spread.lines);
    bool is_row = spread.lines.rank == 1 && spread.lines.from[0] == 0;
    if (is_row || shape_elements(operand) == 1)
        spread.period = shape_elements(operand);
    return spread;
}

static ebb_status map_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct shape *shape = &call->outputs[0].shape;
    struct map_job job = {.call = call,
                          .kernel = map_kernel(call->node)[call->isa],
                          .elements = shape_elements(shape),
                          .block_elements = ITEM_ELEMENTS};
    int64_t period = 1;
    for (int i = 0; i < MIN(call->node->input_count, MAX_OPERANDS); i++) {
        const struct tensor *operand = &call->inputs[i];
        job.spreads[i] = plan_spread(&operand->shape, shape);
        period = MAX(period, job.spreads[i].period);
        int64_t fitting = BLOCK_BYTES / (int64_t)dtype_bytes(operand->dtype);
        if (shape_elements(&operand->shape) < job.elements)
            job.block_elements = MIN(job.block_elements, fitting);
    }
    /* In blocks of whole periods, an operand that repeats is spread once for all of an item. */
    if (period <= job.block_elements)
        job.block_elements -= job.block_elements % period;
    pool_run(call->pool, ceil_div(job.elements, ITEM_ELEMENTS), map_item, &job);
    return EBB_OK;
}

static double map_flops(const struct kernel_call *call)
{
    return (double)shape_elements(&call->outputs[0].shape);
}

#define MAP_KERNEL                                                                                 \
    .name = "Elementwise", .attribute_bytes = sizeof(struct map), .infer = map_infer,              \
    .loops = loops_elementwise, .flops = map_flops, .run = map_run

/* For the functions that give no floats, and for derivatives. */
static const struct op_def op_map_forward = {MAP_KERNEL};

/* For those that are level between their steps. */
static const struct op_def op_map_in_steps = {MAP_KERNEL, .inputs_without_gradient = 1};

static void map_gradient(struct graph *graph, const struct node *node,
                         struct value *const *output_gradients, struct value **input_gradients)
{
    struct map map = *(const struct map *)node->attributes;
    const struct function_row *row = &function_rows[map.function];
    struct value *dy = output_gradients[0];
    if (row->backward) {
        struct value *saved = row->saves_result ? node->outputs[0] : node->inputs[0];
        map.backward = true;
        input_gradients[0] = graph_add(graph, &op_map_forward, &map, INPUTS(dy, saved));
        return;
    }
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->needs_gradient)
            input_gradients[i] = make_sum_to_shape(graph, row->gradient(graph, node, dy, i),
                                                   &node->inputs[i]->shape);
}

static const struct op_def op_map = {MAP_KERNEL, .gradient = map_gradient};

static struct value *make_map(struct graph *graph, struct map map, struct value *const *operands,
                              int count)
{
    const struct function_row *row = &function_rows[map.function];
    bool passes_gradient = !map.backward && (row->backward || row->gradient);
    const struct op_def *op = passes_gradient    ? &op_map
                              : row->is_in_steps ? &op_map_in_steps
                                                 : &op_map_forward;
    return graph_add(graph, op, &map, operands, count);
}

struct value *make_unary(struct graph *graph, enum function function, struct value *x)
{
    return make_activation(graph, function, x, 0, 0);
}

struct value *make_activation(struct graph *graph, enum function function, struct value *x,
                              float alpha, float beta)
{
    return make_map(graph, (struct map){function, false, alpha, beta}, INPUTS(x));
}

struct value *make_binary(struct graph *graph, enum function function, struct value *a,
                          struct value *b)
{
    return make_map(graph, (struct map){function}, INPUTS(a, b));
}

struct value *make_where(struct graph *graph, struct value *condition, struct value *if_true,
                         struct value *if_false)
{
    return make_map(graph, (struct map){FN_WHERE}, INPUTS(condition, if_true, if_false));
}

struct value *make_add(struct graph *graph, struct value *a, struct value *b)
{
    return make_binary(graph, FN_ADD, a, b);
}

struct value *make_subtract(struct graph *graph, struct value *a, struct value *b)
{
    return make_binary(graph, FN_SUBTRACT, a, b);
}

struct value *make_multiply(struct graph *graph, struct value *a, struct value *b)
{
    return make_binary(graph, FN_MULTIPLY, a, b);
}

struct value *make_divide(struct graph *graph, struct value *a, struct value *b)
{
    return make_binary(graph, FN_DIVIDE, a, b);
}

struct value *make_scale(struct graph *graph, struct value *x, float factor)
{
    return factor == 1 ? x : make_multiply(graph, x, graph_scalar(graph, factor));
}

struct value *make_integer(struct graph *graph, enum dtype dtype, int64_t number)
{
    int64_t element = 0;
    dtype_convert(dtype, &element, DTYPE_I64, &number, 1);
    return graph_constant(graph, dtype, &(struct shape){0}, &element);
}

struct value *make_clamp(struct graph *graph, struct value *x, float low, float high)
{
    return make_activation(graph, FN_CLAMP, x, low, high);
}

struct value *make_clamp_gradient(struct graph *graph, struct value *dy, struct value *y, float low,
                                  float high)
{
    return make_map(graph, (struct map){FN_CLAMP, true, low, high}, INPUTS(dy, y));
}

bool is_elementwise(const struct node *node)
{
    return node && node->op->run == map_run;
}

bool is_function(const struct node *node, enum function function)
{
    if (!is_elementwise(node))
        return false;
    const struct map *map = node->attributes;
    return map->function == (int32_t)function && !map->backward;
}

bool is_add(const struct node *node)
{
    return is_function(node, FN_ADD);
}

bool is_clamp(const struct node *node, float *low, float *high)
{
    if (!is_function(node, FN_CLAMP))
        return false;
    const struct map *map = node->attributes;
    *low = map->alpha;
    *high = map->beta;
    return true;
}

bool is_activation(const struct node *node, struct activation *activation)
{
    if (!node || node->op != &op_map || node->outputs[0]->dtype != DTYPE_F32)
        return false;
    const struct map *map = node->attributes;
    *activation = (struct activation){map->function, map->alpha, map->beta};
    return function_rows[map->function].backward && !function_rows[map->function].saves_result;
}

bool is_activation_gradient(const struct node *node, struct activation *activation)
{
    if (!is_elementwise(node))
        return false;
    const struct map *map = node->attributes;
    *activation = (struct activation){map->function, map->alpha, map->beta};
    return map->backward;
}

/* ---- Cast. Only F32 carries a gradient, so none passes through a change of type. ---- */

static ebb_status cast_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = *(const enum dtype *)node->attributes;
    node->outputs[0]->shape = node->inputs[0]->shape;
    return EBB_OK;
}

static void cast_loops(const struct node *node, struct loop_nest *nest)
{
    loops_elementwise(node, nest);
    if (nest->count > 0)
        nest->loops[nest->count - 1].grain = dtype_block_elements(node->inputs[0]->dtype);
}

static void cast_item(void *context, size_t item, int worker)
{
    (void)worker;
    const struct kernel_call *call = context;
    const struct tensor *x = &call->inputs[0], *y = &call->outputs[0];
    int64_t first = (int64_t)item * ITEM_ELEMENTS, left = shape_elements(&y->shape) - first;
    int64_t count = MIN(left, ITEM_ELEMENTS);
    if (weight_is_narrow(x->dtype) && y->dtype == DTYPE_F32)
        stored_decode(call->isa, x->dtype, x->data, first, count, (float *)element_at(y, first));
    else
        dtype_convert_range(y->dtype, element_at(y, first), x->dtype, x->data, first, count);
}

static ebb_status cast_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    int64_t items = ceil_div(shape_elements(&call->outputs[0].shape), ITEM_ELEMENTS);
    pool_run(call->pool, items, cast_item, (void *)call);
    return EBB_OK;
}

static const struct op_def op_cast = {
    .name = "Cast",
    .attribute_bytes = sizeof(enum dtype),
    .infer = cast_infer,
    .loops = cast_loops,
    .run = cast_run,
};

struct value *make_cast(struct graph *graph, struct value *x, enum dtype dtype)
{
    return x->dtype == dtype ? x : graph_add(graph, &op_cast, &dtype, INPUTS(x));
}

bool is_cast(const struct node *node)
{
    return node && node->op == &op_cast;
}
