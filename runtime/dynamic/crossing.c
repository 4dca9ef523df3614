/* The values that cross from one segment to the next: their places on the tape, and their ports. */
#include "runtime/dynamic/dynamic.h"

static ebb_status add_value(struct dynamic *dynamic, uint64_t bytes, bool needs_gradient,
                            uint32_t *number, ebb_error *error)
{
    /* An empty tensor's gradient never arrives. What made it gets zeros, as in PyTorch. */
    struct tape_value value = {0, bytes, needs_gradient && bytes == 0};
    TRY(tape_extend(&dynamic->tape, bytes << needs_gradient, &value.offset, error));
    *number = (uint32_t)dynamic->path.values.count;
    return vector_push(&dynamic->path.values, value) ? EBB_OK : fail_memory(error);
}

ebb_status path_extend(struct dynamic *dynamic, const struct segment *segment, ebb_error *error)
{
    struct path *path = &dynamic->path;
    size_t entry = path->visits.count ? path->visits.items[path->visits.count - 1].first_exit : 0;
    size_t exit = path->bound.count;
    path->current = path->visits.count;
    if (!vector_push(&path->visits, (struct visit){segment, exit}))
        return fail_memory(error);
    for (size_t i = 0; i < segment->exit.count; i++) {
        const struct binding *binding = &segment->exit.bindings[i];
        uint32_t number = NO_VALUE;
        if (binding->origin == BINDING_SENT)
            TRY(add_value(dynamic, binding_bytes(binding), binding->needs_gradient, &number,
                          error));
        if (binding->origin == BINDING_PASSED || binding->origin == BINDING_REPEAT)
            number =
                path->bound
                    .items[(binding->origin == BINDING_PASSED ? entry : exit) + binding->source];
        if (!vector_push(&path->bound, number))
            return fail_memory(error);
    }
    if (dynamic_record_bytes(dynamic) <= dynamic->record_bytes)
        return EBB_OK;
    return fail(error, EBB_NO_PLAN,
                "the record of this step's path, %zu segments long so far, takes more than the %s "
                "that the budget leaves for it. Raise --budget",
                path->visits.count, format_bytes(dynamic->record_bytes).text);
}

struct tape_value *path_value(const struct path *path, size_t visit, size_t binding)
{
    uint32_t number = path->bound.items[path->visits.items[visit].first_exit + binding];
    return number == NO_VALUE ? NULL : &path->values.items[number];
}

static size_t input_element_bytes(const struct model_tensor *input)
{
    return dtype_bytes(dtype_computed(input->dtype));
}

static ebb_status hold_input(struct engine *engine, size_t port, ebb_error *error)
{
    struct dynamic *dynamic = dynamic_of(engine);
    struct path *path = &dynamic->path;
    const struct model_tensor *input = engine->model->inputs.items[port];
    uint64_t count = dynamic->blocks.listing.is_needed[input->index],
             width = input_element_bytes(input);
    for (int axis = 0; axis < input->shape.rank; axis++)
        count *= (uint64_t)(axis == 0 ? path->request.batch : model_dim_or_default(input, axis));
    uint32_t number;
    TRY(add_value(dynamic, count * width, false, &number, error));
    int64_t piece[2048];
    for (uint64_t done = 0; done < count; done += COUNT_OF(piece)) {
        size_t length = MIN(count - done, COUNT_OF(piece));
        TRY(path->caller.transfer(path->caller.context, (int)port, done, length, piece, error));
        TRY(tape_access(&dynamic->tape, TAPE_WRITE,
                        path->values.items[number].offset + done * width, length * width, piece,
                        error));
    }
    return EBB_OK;
}

ebb_status path_hold_batch(struct engine *engine, ebb_error *error)
{
    for (size_t port = 0; port < engine->model->inputs.count; port++)
        TRY(hold_input(engine, port, error));
    dynamic_of(engine)->path.holds_batch = true;
    return EBB_OK;
}

static ebb_status cross(struct dynamic *dynamic, enum crossing kind, size_t number, uint64_t first,
                        size_t count, void *elements, ebb_error *error)
{
    static const enum tape_access accesses[] = {[CROSSING_ENTRY] = TAPE_READ,
                                                [CROSSING_EXIT] = TAPE_WRITE,
                                                [CROSSING_ENTRY_GRADIENT] = TAPE_ADD,
                                                [CROSSING_EXIT_GRADIENT] = TAPE_READ};
    const struct path *path = &dynamic->path;
    size_t visit = path->current - (kind == CROSSING_ENTRY || kind == CROSSING_ENTRY_GRADIENT);
    struct tape_value *value = path_value(path, visit, number);
    uint64_t width = dtype_bytes(path->visits.items[visit].segment->exit.bindings[number].dtype);
    uint64_t offset = value->offset + (kind >= CROSSING_ENTRY_GRADIENT ? value->bytes : 0);
    if (kind == CROSSING_ENTRY_GRADIENT && !value->has_gradient) {
        TRY(tape_access(&dynamic->tape, TAPE_CLEAR, offset, value->bytes, NULL, error));
        value->has_gradient = true;
    }
    return tape_access(&dynamic->tape, accesses[kind], offset + first * width, count * width,
                       elements, error);
}

ebb_status path_transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                         ebb_error *error)
{
    const struct engine *engine = context;
    struct dynamic *dynamic = dynamic_of(engine);
    struct path *path = &dynamic->path;
    if (port >= PORTS_OF_KIND)
        return cross(dynamic, port / PORTS_OF_KIND, (size_t)port % PORTS_OF_KIND, first, count,
                     elements, error);
    if (port >= 0 && path->holds_batch) {
        uint64_t width = input_element_bytes(engine->model->inputs.items[port]);
        return tape_access(&dynamic->tape, TAPE_READ,
                           path->values.items[port].offset + first * width, count * width, elements,
                           error);
    }
    if (port != PORT_SQUARED_NORM)
        return path->caller.transfer(path->caller.context, port, first, count, elements, error);
    if (engine->active->request.part.pass == PASS_NORM)
        path->squared_norm += *(double *)elements;
    else
        *(double *)elements = path->squared_norm;
    return EBB_OK;
}
