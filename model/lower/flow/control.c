/* Lowers If, Loop and Scan. A decision that is known is followed, so a fixed loop is unrolled. */
#include "model/lower/basic/shapes.h"
#include "model/lower/batch.h"
#include "model/lower/driver/driver.h"
#include "ops/basic/basic.h"

#include <inttypes.h>
#include <string.h>

/* Each is a run of instructions in the listing, and has no function of its own. */
const struct onnx_op onnx_control_ops[] = {
    {"If", .optional_inputs = 1, .optional_outputs = ANY_NUMBER,
     .attributes = "else_branch then_branch"},
    {"Loop", .optional_inputs = ANY_NUMBER, .optional_outputs = ANY_NUMBER, .attributes = "body"},
    {"Scan", .optional_inputs = ANY_NUMBER, .optional_outputs = ANY_NUMBER, .first_opset = 9,
     .attributes = "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                   "scan_output_directions"},
    {0},
};

static struct slot *own_register(struct lowering *lowering, size_t number)
{
    return &lowering->tables->slots[lowering->instruction->registers + number];
}

static struct slot plain_slot(struct value *value)
{
    struct layout layout = layout_plain(value->shape.rank);
    return (struct slot){lowered_from_layout(&layout, value)};
}

/* A tensor or a sequence. */
static struct slot contents_of(struct lowering *lowering, const struct model_tensor *tensor)
{
    struct sequence sequence = lowering->tables->slots[tensor->index].sequence;
    return sequence.items ? (struct slot){.sequence = sequence}
                          : (struct slot){slot_computed(lowering, tensor)};
}

static void assign(struct lowering *lowering, const struct model_tensor *tensor,
                   struct slot contents)
{
    if (!tensor)
        return;
    lowering->tables->slots[tensor->index] = contents;
    batch_track_input(lowering, tensor);
}

static struct value *as_scalar(struct lowering *lowering, const struct model_tensor *tensor,
                               enum dtype dtype)
{
    struct value *value = slot_computed(lowering, tensor).value;
    /* PyTorch's exporter leaves out the int() of `range(int(x))`. */
    if (dtype == DTYPE_I64)
        value = make_cast(lowering->graph, value, dtype);
    if (shape_elements(&value->shape) != 1 || value->dtype != dtype)
        return graph_fail(lowering->graph, EBB_INVALID,
                          "'%s' must be one %s, and is %s %s. A model that decides for each sample "
                          "this way trains with --batch 1, and --accumulate for more",
                          tensor->name, dtype_name(dtype), dtype_name(value->dtype),
                          format_shape(&value->shape).text);
    return make_reshape(lowering->graph, value, &(struct shape){0});
}

static int64_t known_number(const struct value *value)
{
    int64_t number = 0;
    if (value->kind == VALUE_CONSTANT)
        dtype_convert(DTYPE_I64, &number, value->dtype, value->data, 1);
    return number;
}

/* ---- If ---- */

static void yield(struct lowering *lowering)
{
    const struct model_body *body = lowering->instruction->body;
    for (size_t i = 0; i < body->output_count; i++)
        if (output_is_needed(lowering, i))
            assign(lowering, lowering->node->outputs[i],
                   contents_of(lowering, body->outputs[i].tensor));
}

/* ---- Loop and Scan ---- */

static bool is_scan(const struct lowering *lowering)
{
    return model_node_is(lowering->node, "Scan");
}

static int64_t listed_attribute(struct lowering *lowering, const char *name, size_t index)
{
    size_t count;
    const int64_t *list = attribute_ints(lowering, name, &count);
    return index < count ? list[index] : 0;
}

static size_t list_count(const struct instruction *loop)
{
    struct loop_form form = loop_form_of(loop);
    return loop->body->output_count - form.first_output - form.carried;
}

static void enter(struct lowering *lowering)
{
    const struct instruction *loop = lowering->instruction;
    struct loop_form form = loop_form_of(loop);
    for (size_t i = form.first_output; i < form.first_input + form.carried; i++) {
        const struct model_tensor *first = lowering->node->inputs[i];
        assign(lowering, loop->body->inputs[i].tensor,
               first ? contents_of(lowering, first)
                     : plain_slot(make_integer(lowering->graph, DTYPE_BOOL, 1)));
    }
    *own_register(lowering, REGISTER_COUNTER) =
        plain_slot(make_integer(lowering->graph, DTYPE_I64, 0));
    for (size_t i = 0; i < list_count(loop); i++)
        own_register(lowering, REGISTER_LISTS + i)->sequence = sequence_empty(lowering);
}

static int scanned_axis(struct lowering *lowering, size_t input)
{
    size_t number = input - loop_form_of(lowering->instruction).carried;
    return resolve_axis(lowering, listed_attribute(lowering, "scan_input_axes", number),
                        input_shape(lowering, input).rank);
}

static int64_t scanned_length(struct lowering *lowering, size_t input)
{
    return input_shape(lowering, input).dims[scanned_axis(lowering, input)];
}

/* NULL if only its condition ends it. */
static struct value *most_trips(struct lowering *lowering)
{
    const struct model_node *node = lowering->node;
    if (!is_scan(lowering))
        return node->inputs[0] ? as_scalar(lowering, node->inputs[0], DTYPE_I64) : NULL;
    int64_t length = scanned_length(lowering, node->input_count - 1);
    for (size_t i = loop_form_of(lowering->instruction).carried; i < node->input_count; i++)
        if (scanned_length(lowering, i) != length)
            graph_fail(lowering->graph, EBB_INVALID, "the inputs that it scans differ in length");
    return make_integer(lowering->graph, DTYPE_I64, length);
}

static struct value *both(struct graph *graph, struct value *a, struct value *b)
{
    if (a->kind == VALUE_CONSTANT)
        return known_number(a) ? b : a;
    if (b->kind == VALUE_CONSTANT)
        return known_number(b) ? a : b;
    return make_binary(graph, FN_AND, a, b);
}

static int64_t trip_bound(const struct lowering *lowering)
{
    uint64_t bound = lowering->tables->request->max_trips;
    return bound ? (int64_t)bound : DEFAULT_MAX_TRIPS;
}

static void test(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct value *counter = own_register(lowering, REGISTER_COUNTER)->tensor.value;
    struct value *most = most_trips(lowering), *goes = make_integer(graph, DTYPE_BOOL, 1);
    if (most)
        goes = make_binary(graph, FN_LESS, counter, most);
    /* As in ONNX Runtime, the body's condition counts even if the loop was given none. */
    if (!is_scan(lowering))
        goes = both(graph, goes,
                    as_scalar(lowering, lowering->instruction->body->inputs[1].tensor, DTYPE_BOOL));
    struct value *bound = make_integer(graph, DTYPE_I64, trip_bound(lowering));
    struct value *passes = both(graph, goes, make_binary(graph, FN_LESS_OR_EQUAL, bound, counter));
    *own_register(lowering, REGISTER_VERDICT) = plain_slot(
        make_add(graph, make_cast(graph, goes, DTYPE_I64), make_cast(graph, passes, DTYPE_I64)));
}

static struct slot scanned_slice(struct lowering *lowering, size_t input, int64_t trip)
{
    size_t number = input - loop_form_of(lowering->instruction).carried;
    int axis = scanned_axis(lowering, input);
    struct value *all = input_plain(lowering, input);
    if (listed_attribute(lowering, "scan_input_directions", number))
        trip = all->shape.dims[axis] - 1 - trip;
    struct shape shape = shape_without_axes(&all->shape, 1u << axis);
    return plain_slot(make_reshape(lowering->graph,
                                   make_slice(lowering->graph, all, axis, trip, trip + 1), &shape));
}

static void start_trip(struct lowering *lowering)
{
    const struct instruction *loop = lowering->instruction;
    struct slot counter = *own_register(lowering, REGISTER_COUNTER);
    *own_register(lowering, REGISTER_VERDICT) = (struct slot){0};
    if (!is_scan(lowering))
        assign(lowering, loop->body->inputs[0].tensor, counter);
    for (size_t i = loop_form_of(loop).carried; is_scan(lowering) && i < loop->body->input_count;
         i++)
        assign(lowering, loop->body->inputs[i].tensor,
               scanned_slice(lowering, i, known_number(counter.tensor.value)));
}

/* All outputs are read before any input changes, since an output may be another input. */
static void end_trip(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    const struct model_body *body = lowering->instruction->body;
    struct loop_form form = loop_form_of(lowering->instruction);
    size_t kept = form.first_output + form.carried;
    struct slot *results = lowering_scratch(lowering, kept, sizeof *results);
    for (size_t i = kept; i < body->output_count; i++) {
        if (!output_is_needed(lowering, i - form.first_output))
            continue;
        struct lowered item = slot_computed(lowering, body->outputs[i].tensor);
        sequence_append(lowering, &own_register(lowering, REGISTER_LISTS + i - kept)->sequence,
                        &item);
    }
    for (size_t i = 0; results && i < kept; i++)
        results[i] = contents_of(lowering, body->outputs[i].tensor);
    for (size_t i = 0; results && i < kept; i++)
        assign(lowering, body->inputs[i + form.first_input - form.first_output].tensor, results[i]);
    struct value **counter = &own_register(lowering, REGISTER_COUNTER)->tensor.value;
    *counter = make_add(graph, *counter, make_integer(graph, DTYPE_I64, 1));
    if (++lowering->trips > MAX_TRIPS)
        graph_fail(graph, EBB_INVALID, "loops of fixed length make over %d trips in all",
                   MAX_TRIPS);
}

/* Of an axis that the file leaves open. */
static int64_t open_length(const struct lowering *lowering, const char *name)
{
    FOR_EACH (input, &lowering->model->inputs) {
        const char *batch_name = (*input)->shape.rank > 0 ? model_dim_name(*input, 0) : NULL;
        if (name && batch_name && strcmp(name, batch_name) == 0)
            return lowering->tables->request->batch;
    }
    return 0;
}

/* After no trip, only the file's word tells what an item would have been. */
static struct value *stack_of_none(struct lowering *lowering, const struct model_tensor *item,
                                   int64_t axis)
{
    struct shape shape = item->shape;
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] == OPEN_DIM)
            shape.dims[i] = open_length(lowering, model_dim_name(item, i));
    shape = shape_with_axis(lowering, &shape, resolve_axis(lowering, axis, shape.rank + 1), 0);
    enum dtype dtype = item->dtype == DTYPE_NONE ? DTYPE_F32 : dtype_computed(item->dtype);
    return make_broadcast(lowering->graph, make_integer(lowering->graph, dtype, 0), &shape);
}

static struct value *stack(struct lowering *lowering, size_t list, const struct model_tensor *item)
{
    struct graph *graph = lowering->graph;
    struct sequence items = own_register(lowering, REGISTER_LISTS + list)->sequence;
    int64_t given_axis = listed_attribute(lowering, "scan_output_axes", list);
    if (items.count == 0)
        return stack_of_none(lowering, item, given_axis);
    struct value **parts = lowering_scratch(lowering, items.count, sizeof *parts);
    if (!parts)
        return &graph->failed;
    bool is_reversed = listed_attribute(lowering, "scan_output_directions", list);
    int axis = resolve_axis(lowering, given_axis, items.items[0].value->shape.rank + 1);
    for (size_t i = 0; i < items.count; i++) {
        struct value *part = lowered_in_order(graph, &items.items[i], NULL);
        struct shape shape = shape_with_axis(lowering, &part->shape, axis, 1);
        parts[is_reversed ? items.count - 1 - i : i] = make_reshape(graph, part, &shape);
    }
    return make_concat(graph, parts, (int)items.count, axis);
}

static void leave(struct lowering *lowering)
{
    const struct model_body *body = lowering->instruction->body;
    struct loop_form form = loop_form_of(lowering->instruction);
    for (size_t i = 0; i < lowering->node->output_count; i++) {
        if (!output_is_needed(lowering, i))
            continue;
        assign(lowering, lowering->node->outputs[i],
               i < form.carried ? contents_of(lowering, body->inputs[form.first_input + i].tensor)
                                : plain_slot(stack(lowering, i - form.carried,
                                                   body->outputs[form.first_output + i].tensor)));
    }
}

/* ---- Both ---- */

static uint32_t branch(struct lowering *lowering, uint32_t position)
{
    const struct instruction *at = lowering->instruction;
    uint32_t index = at->body ? at->registers + REGISTER_VERDICT : at->node->inputs[0]->index;
    /* A guess at a loop makes one trip. */
    bool guesses_end = at->body && lowering->tables->request->guess != GUESS_NEVER &&
                       known_number(own_register(lowering, REGISTER_COUNTER)->tensor.value) > 0;
    if (!at->body)
        as_scalar(lowering, at->node->inputs[0], DTYPE_BOOL);
    if (!register_is_known(lowering, index, !guesses_end))
        return NO_POSITION;
    int64_t verdict = known_number(lowering->tables->slots[index].tensor.value);
    if (at->body && verdict == TRIP_PAST_BOUND)
        graph_fail(lowering->graph, EBB_INVALID,
                   "it has made %" PRId64 " trips, which is the bound, and has not ended. If that "
                   "is as it should be, raise --max-trips",
                   trip_bound(lowering));
    return verdict ? position + 1 : at->target;
}

uint32_t lower_control(struct lowering *lowering, uint32_t position)
{
    static void (*const steps[])(struct lowering *) = {
        [DO_YIELD] = yield,     [DO_ENTER] = enter,   [DO_TEST] = test,
        [DO_TRIP] = start_trip, [DO_NEXT] = end_trip, [DO_EXIT] = leave};
    const struct instruction *at = lowering->instruction;
    if (at->kind == DO_BRANCH)
        return branch(lowering, position);
    steps[at->kind](lowering);
    return at->kind == DO_YIELD || at->kind == DO_NEXT ? at->target : position + 1;
}
