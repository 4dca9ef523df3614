/* Saving: the state goes to the model's writer a tile at a time, with LoRA adapters merged in. */
#include "base/sizes.h"
#include "model/formats/formats.h"
#include "ops/gemm/gemm.h"
#include "runtime/train/trainer.h"

#include <math.h>

struct saving {
    const struct model *model;
    struct stored_access access;
    struct model_writer *writer;
    const struct state_tensor *tensor;
    bool has_trained;
};

/* No loss follows the last update, so nothing else would notice that it has diverged. */
static ebb_status check_finite(const struct model_tensor *weight, const float *values, size_t count,
                               ebb_error *error)
{
    bool is_finite = true;
    for (size_t i = 0; i < count; i++)
        is_finite &= isfinite(values[i]) != 0;
    if (is_finite || !(model_tensor_is_trained(weight) || weight->lora_a))
        return EBB_OK;
    return fail(error, EBB_FAILED,
                "%s is not finite, so the model is not saved: lower the learning rate, or look "
                "for NaN in the data",
                weight->name);
}

static ebb_status put_elements(void *context, uint64_t first, size_t count, enum dtype dtype,
                               void *elements, ebb_error *error)
{
    struct saving *saving = context;
    if (saving->has_trained && dtype == DTYPE_F32)
        TRY(check_finite(saving->tensor->source, elements, count, error));
    return model_writer_put(saving->writer, saving->tensor->source, first, count, dtype, elements,
                            error);
}

/* Reads indices [first, first + length) along one axis of an adapter, and all of its other axis. */
static ebb_status read_adapter(const struct saving *saving, const struct model_tensor *adapter,
                               int axis, int64_t first, int64_t length, float *values,
                               ebb_error *error)
{
    const struct state_tensor *tensor = state_find(saving->access.state, adapter->index);
    struct tensor part = tensor_whole(DTYPE_F32, &adapter->shape, values);
    part.origin[axis] = first;
    part.shape.dims[axis] = length;
    return stored_read_box(&saving->access, tensor, SLOT_WEIGHT, &part, NULL, error);
}

/* Adds the adapter's product to a few rows at a time, since a quantized cell is large as floats. */
static ebb_status save_merged_cell(struct saving *saving, uint32_t index, ebb_error *error)
{
    const struct state_tensor *tensor = saving->tensor;
    const struct model_tensor *weight = tensor->source;
    struct tensor cell = stored_cell(&saving->access, tensor, SLOT_WEIGHT, index), band = cell;
    int out_axis = weight->out_axis, in_axis = 1 - out_axis;
    int64_t rank = weight->lora_a->shape.dims[0], columns = cell.shape.dims[1];
    int64_t outs = cell.shape.dims[out_axis], ins = cell.shape.dims[in_axis];
    float *a = (float *)saving->access.more, *b = a + rank * ins, *sum = b + rank * outs;
    /* These may pass through the staging memory, so the cell comes after them. */
    TRY(read_adapter(saving, weight->lora_a, 1, cell.origin[in_axis], ins, a, error));
    TRY(read_adapter(saving, weight->lora_b, 0, cell.origin[out_axis], outs, b, error));
    TRY(stored_transfer(&saving->access, tensor, SLOT_WEIGHT, index, false, error));
    band.data = sum;
    band.dtype = DTYPE_F32;
    for (int64_t row = 0, rows; row < cell.shape.dims[0]; row += rows) {
        band.shape.dims[0] = rows = MIN(state_merging_rows(tensor), cell.shape.dims[0] - row);
        band.origin[0] = cell.origin[0] + row;
        dtype_convert_range(DTYPE_F32, sum, cell.dtype, cell.data, (uint64_t)(row * columns),
                            (size_t)(rows * columns));
        struct gemm product =
            out_axis == 0
                ? (struct gemm){rows, ins, rank, b + row * rank, a, sum, rank, ins, ins}
                : (struct gemm){rows, outs, rank, a + row, b, sum, ins, rank, outs, true, true};
        product.accumulate = true;
        product.alpha = saving->model->lora_scale;
        gemm_serial(&product);
        TRY(stored_visit(tensor, &band, false, put_elements, saving, error));
    }
    return EBB_OK;
}

static ebb_status save_cell(struct saving *saving, uint32_t index, ebb_error *error)
{
    const struct state_tensor *tensor = saving->tensor;
    struct tensor cell = stored_cell(&saving->access, tensor, SLOT_WEIGHT, index);
    TRY(stored_transfer(&saving->access, tensor, SLOT_WEIGHT, index, false, error));
    return stored_visit(tensor, &cell, false, put_elements, saving, error);
}

static ebb_status save_tensor(struct saving *saving, ebb_error *error)
{
    for (uint32_t i = 0; i < saving->tensor->cell_count; i++)
        TRY((saving->tensor->source->lora_a ? save_merged_cell : save_cell)(saving, i, error));
    return EBB_OK;
}

static ebb_status save_tensors(struct saving *saving, ebb_error *error)
{
    FOR_EACH (tensor, &saving->access.state->tensors) {
        saving->tensor = tensor;
        if (state_tensor_has(tensor, SLOT_WEIGHT) &&
            model_writer_wants(saving->writer, tensor->source))
            TRY(save_tensor(saving, error));
    }
    return EBB_OK;
}

static ebb_status save(struct ebb_trainer *trainer, const char *path, enum model_contents contents,
                       ebb_error *error)
{
    struct saving saving = {trainer->engine.model,
                            .has_trained = trainer->engine.progress.batches_done > 0};
    uint64_t more_bytes = state_merging_bytes(engine_whole_state(&trainer->engine));
    TRY(ebb_trainer_load(trainer, error));
    /* The writer has tables of its own, which take the place of a step's arena. */
    TRY(engine_deactivate(&trainer->engine, error));
    arena_unmap(&trainer->engine.arena);
    TRY(trainer->engine.stepper->open_weights(&trainer->engine, more_bytes, &saving.access, error));

    /* An ONNX file is copied in part from the model's own. */
    TRY(model_check_unchanged(&trainer->engine.identity, trainer->engine.model, error));
    uint64_t earlier_bytes = tally_kept_bytes();
    TRY(model_writer_open(trainer->engine.model, path, contents, &saving.writer, error));
    ebb_status status =
        model_check_unchanged(&trainer->engine.identity, trainer->engine.model, error);
    if (status == EBB_OK)
        status = save_tensors(&saving, error);
    if (status == EBB_OK)
        status = engine_check_extents(&trainer->engine, error);
    if (status == EBB_OK)
        status = model_writer_commit(saving.writer, error);
    trainer->engine.ledger.written_bytes += tally_kept_bytes() - earlier_bytes;
    model_writer_close(saving.writer);
    return status;
}

ebb_status ebb_save(ebb_trainer *trainer, const char *path, ebb_error *error)
{
    return save(trainer, path, CONTENTS_MODEL, error);
}

ebb_status ebb_save_adapter(ebb_trainer *trainer, const char *path, ebb_error *error)
{
    return save(trainer, path, CONTENTS_ADAPTER, error);
}
