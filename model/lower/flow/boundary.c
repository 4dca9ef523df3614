/* Stopping at a decision, and going on from one: registers to bindings, and back. */
#include "model/lower/flow/boundary.h"

#include "model/lower/driver/driver.h"
#include "ops/basic/basic.h"
#include "ops/port.h"

/* ---- Going on ---- */

static struct lowered bound_tensor(struct graph *graph, const struct boundary *entry, size_t index)
{
    const struct binding *binding = &entry->bindings[index];
    const void *constant = index == entry->decided ? entry->decision : binding->constant;
    struct lowered tensor = {
        constant
            ? graph_constant(graph, binding->dtype, &binding->shape, constant)
            : make_entry(graph, index, binding->dtype, &binding->shape, binding->needs_gradient)};
    for (int axis = 0; axis < MAX_RANK; axis++)
        tensor.order[axis] = binding->order[axis];
    return tensor;
}

void boundary_enter(struct lowering *lowering, const struct boundary *entry)
{
    lowering->graph->current_name = "an earlier segment";
    for (size_t i = 0; i < entry->count; i++) {
        const struct binding *binding = &entry->bindings[i];
        struct slot *slot = &lowering->tables->slots[binding->slot];
        if (binding->origin == BINDING_LIST) {
            slot->sequence = sequence_empty(lowering);
            continue;
        }
        struct lowered tensor = bound_tensor(lowering->graph, entry, i);
        if (binding->is_item)
            sequence_append(lowering, &slot->sequence, &tensor);
        else
            slot->tensor = tensor;
    }
}

/* ---- Stopping ---- */

struct binder {
    struct lowering *lowering;
    struct lowering_end *end;
    struct table sent; /* a value's index -> the binding that sends it */
};

static void find_origin(struct binder *binder, struct value *value, bool varies,
                        struct binding *binding)
{
    size_t entry, number = binder->end->boundary.count;
    uint64_t earlier;
    if (value->kind == VALUE_CONSTANT && !varies) {
        binding->origin = BINDING_CONSTANT;
        binding->constant = value->data;
    } else if (is_entry(value->producer, &entry)) {
        binding->origin = BINDING_PASSED;
        binding->source = (uint32_t)entry;
    } else if (table_get(&binder->sent, value->index, &earlier)) {
        binding->origin = BINDING_REPEAT;
        binding->source = (uint32_t)earlier;
    } else {
        binding->origin = BINDING_SENT;
        binder->end->values[number] = value;
        if (!table_put(&binder->sent, value->index, number))
            graph_fail(binder->lowering->graph, EBB_NO_MEMORY, "out of memory");
    }
}

/* `tensor` is NULL for the head of a sequence. With `varies`, not even a constant is taken as
 * known.
 */
static void bind(struct binder *binder, struct binding binding, const struct lowered *tensor,
                 bool varies)
{
    struct boundary *boundary = &binder->end->boundary;
    binding.origin = BINDING_LIST;
    if (tensor) {
        struct value *value =
            make_cast(binder->lowering->graph, tensor->value, dtype_computed(tensor->value->dtype));
        binding.dtype = (uint8_t)value->dtype;
        binding.needs_gradient = value->needs_gradient;
        binding.shape.rank = value->shape.rank;
        for (int axis = 0; axis < MAX_RANK; axis++) {
            binding.shape.dims[axis] = axis < value->shape.rank ? value->shape.dims[axis] : 0;
            binding.order[axis] = (uint8_t)(axis < value->shape.rank ? tensor->order[axis] : axis);
        }
        find_origin(binder, value, varies, &binding);
    }
    boundary->bindings[boundary->count++] = binding;
    const uint64_t traits[] = {binding.slot,
                               binding.dtype,
                               binding.is_item,
                               binding.needs_gradient,
                               binding.constant != NULL,
                               (uint64_t)binding.shape.rank};
    uint64_t key = fingerprint(traits, sizeof traits, boundary->key);
    key = fingerprint(binding.order, sizeof binding.order, key);
    key = fingerprint(binding.shape.dims, sizeof binding.shape.dims, key);
    boundary->key =
        binding.constant ? fingerprint(binding.constant, binding_bytes(&binding), key) : key;
}

/* Inputs and stored tensors are made anew in each segment, unless a decision has told their value.
 */
static bool crosses(const struct lowering *lowering, uint32_t index, uint32_t position)
{
    const struct lifetime *lifetime = &lowering->tables->listing.registers.items[index];
    const struct slot *slot = &lowering->tables->slots[index];
    if (lifetime->first > position || lifetime->last < position ||
        (!slot->tensor.value && !slot->sequence.items))
        return false;
    const struct model *model = lowering->model;
    const struct model_tensor *tensor =
        index < model->tensors.count ? model->tensors.items[index] : NULL;
    return !tensor || tensor->role == ROLE_COMPUTED ||
           (tensor->payload.kind != PAYLOAD_MEMORY && slot->tensor.value &&
            slot->tensor.value->kind == VALUE_CONSTANT);
}

/*
 * At the test of a loop, its counter and what it carries count as unknown even where they are not.
 * Every trip then starts from an equal boundary, and shares its programs with the others.
 */
static bool varies_by_trip(const struct lowering *lowering, uint32_t index)
{
    const struct instruction *at = lowering->instruction;
    if (at->kind != DO_BRANCH || !at->body)
        return false;
    const struct model *model = lowering->model;
    if (index >= model->tensors.count)
        return index == at->registers + REGISTER_COUNTER;
    return model->tensors.items[index]->body == at->body;
}

static void bind_registers(struct binder *binder, uint32_t decided)
{
    struct lowering *lowering = binder->lowering;
    struct boundary *boundary = &binder->end->boundary;
    for (uint32_t index = 0; index < lowering->tables->listing.registers.count; index++) {
        const struct slot *slot = &lowering->tables->slots[index];
        if (index == decided)
            boundary->decided = boundary->count;
        else if (!crosses(lowering, index, boundary->position))
            continue;
        bind(binder, (struct binding){index}, slot->sequence.items ? NULL : &slot->tensor,
             varies_by_trip(lowering, index));
        for (size_t i = 0; i < slot->sequence.count; i++)
            bind(binder, (struct binding){index, .is_item = true}, &slot->sequence.items[i], false);
    }
}

static void stop(struct lowering *lowering, uint32_t decided, int64_t most)
{
    struct graph *graph = lowering->graph;
    const struct lowering_tables *tables = lowering->tables;
    uint32_t position = (uint32_t)(lowering->instruction - tables->listing.code.items);
    size_t count = 1;
    for (uint32_t index = 0; index < tables->listing.registers.count; index++)
        count += crosses(lowering, index, position) ? 1 + tables->slots[index].sequence.count : 0;
    if (count > MAX_BINDINGS) {
        graph_fail(graph, EBB_INVALID, "more than %d tensors are alive at this decision",
                   MAX_BINDINGS);
        return;
    }
    struct lowering_end *end = tables->request->end;
    *end = (struct lowering_end){
        .has_stopped = true,
        .boundary = {tables->request->entry->listing, position,
                     .bindings = region_alloc(&graph->region, count, sizeof(struct binding)),
                     .most = most, .key = (uint64_t)position << 32 | decided},
        .values = region_alloc(&graph->region, count, sizeof *end->values)};
    struct binder binder = {lowering, end};
    if (end->boundary.bindings && end->values)
        bind_registers(&binder, decided);
    else
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    table_free(&binder.sent);
}

void boundary_fill_decision(const struct boundary *boundary, int64_t number, void *decision)
{
    const struct binding *binding = &boundary->bindings[boundary->decided];
    for (int64_t i = 0; i < shape_elements(&binding->shape); i++)
        dtype_convert(binding->dtype, (char *)decision + (size_t)i * dtype_bytes(binding->dtype),
                      DTYPE_I64, &number, 1);
}

bool register_is_known(struct lowering *lowering, uint32_t index, int64_t most)
{
    struct graph *graph = lowering->graph;
    const struct lower_request *request = lowering->tables->request;
    struct value **value = &lowering->tables->slots[index].tensor.value;
    if (graph_failed(graph) || (*value)->kind == VALUE_CONSTANT)
        return !graph_failed(graph);
    if (request->guess != GUESS_NEVER) {
        int64_t number = request->guess == GUESS_MOST ? most : 0;
        *value =
            make_broadcast(graph, make_integer(graph, (*value)->dtype, number), &(*value)->shape);
        return !graph_failed(graph);
    }
    if (request->end)
        stop(lowering, index, most);
    else
        graph_fail(graph, EBB_INVALID,
                   "it decides by the data, and this kind of step needs a model with one path");
    return false;
}
