/* The caller's access to the weights. */
#include "base/sizes.h"
#include "runtime/train/trainer.h"

#include <inttypes.h>

ebb_status ebb_trainer_load(ebb_trainer *trainer, ebb_error *error)
{
    return engine_load(&trainer->engine, error);
}

struct exchange {
    uint64_t first, end;
    float *values;
    bool sets;
};

static ebb_status exchange_elements(void *context, uint64_t first, size_t count, enum dtype dtype,
                                    void *elements, ebb_error *error)
{
    (void)error;
    const struct exchange *exchange = context;
    uint64_t from = MAX(first, exchange->first), to = MIN(first + count, exchange->end);
    if (from >= to)
        return EBB_OK;
    float *values = exchange->values + (from - exchange->first);
    if (exchange->sets)
        dtype_convert(dtype, (char *)elements + (from - first) * dtype_bytes(dtype), DTYPE_F32,
                      values, to - from);
    else
        dtype_convert_range(DTYPE_F32, values, dtype, elements, from - first, to - from);
    return EBB_OK;
}

static ebb_status exchange_cells(const struct stored_access *access,
                                 const struct state_tensor *tensor, struct exchange *exchange,
                                 ebb_error *error)
{
    for (uint32_t i = 0; i < tensor->cell_count; i++) {
        struct tensor cell = stored_cell(access, tensor, SLOT_WEIGHT, i);
        if (!stored_cell_meets(tensor, &cell, exchange->first, exchange->end))
            continue;
        TRY(stored_transfer(access, tensor, SLOT_WEIGHT, i, false, error));
        TRY(stored_visit(tensor, &cell, exchange->sets, exchange_elements, exchange, error));
        if (exchange->sets)
            TRY(stored_transfer(access, tensor, SLOT_WEIGHT, i, true, error));
    }
    return EBB_OK;
}

static ebb_status exchange_weight(struct ebb_trainer *trainer, const char *name, size_t count,
                                  struct exchange exchange, ebb_error *error)
{
    const struct model_tensor *source = model_find(trainer->engine.model, name);
    if (!source || (source->role != ROLE_PARAMETER && source->role != ROLE_STATISTIC))
        return fail(error, EBB_INVALID, "%s has no weight named \"%s\"",
                    trainer->engine.model->source, name);
    uint64_t elements = (uint64_t)shape_elements(&source->shape);
    if (!checked_add(exchange.first, count, &exchange.end) || exchange.end > elements)
        return fail(error, EBB_INVALID, "%s has %" PRIu64 " elements, and so not %zu from %" PRIu64,
                    name, elements, count, exchange.first);
    if (exchange.sets && dtype_is_quantized(source->dtype))
        return fail(error, EBB_INVALID, "%s is stored as %s, and a quantized weight cannot be set",
                    name, dtype_name(source->dtype));
    if (exchange.sets && !table_put(&trainer->checkpoints.set_weights, source->index, 0))
        return fail_memory(error);
    trainer->front.has_key &= !exchange.sets;
    struct stored_access access;
    TRY(ebb_trainer_load(trainer, error));
    TRY(trainer->engine.stepper->open_weights(&trainer->engine, 0, &access, error));
    return exchange_cells(&access, state_find(access.state, source->index), &exchange, error);
}

ebb_status ebb_get_weight(ebb_trainer *trainer, const char *name, uint64_t first, size_t count,
                          float *values, ebb_error *error)
{
    return exchange_weight(trainer, name, count, (struct exchange){first, .values = values}, error);
}

ebb_status ebb_set_weight(ebb_trainer *trainer, const char *name, uint64_t first, size_t count,
                          const float *values, ebb_error *error)
{
    struct exchange exchange = {first, .values = (float *)values, .sets = true};
    return exchange_weight(trainer, name, count, exchange, error);
}
