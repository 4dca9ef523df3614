/*
 * Exporters replace an expression on parameters by its value. Where that only picks or repeats
 * rows, as for a class token or the positions in use, the rows become a parameter again.
 */
#include "model/roles/survey.h"

#include "base/sizes.h"
#include "model/payload.h"

#include <string.h>

#define MAX_RESTORED_BYTES MIB /* the exporter folds nothing larger */

struct rows {
    struct shape shape;
    size_t element_bytes;
    uint8_t *bytes;
};

static size_t bytes_from_axis(const struct rows *rows, int axis)
{
    return (size_t)shape_product(&rows->shape, axis, rows->shape.rank) * rows->element_bytes;
}

/* Keeps only the first index along the axis, if all others hold the same. */
static void collapse(struct rows *rows, int axis)
{
    size_t outer = (size_t)shape_product(&rows->shape, 0, axis);
    size_t block = bytes_from_axis(rows, axis), inner = bytes_from_axis(rows, axis + 1);
    for (size_t i = 0; i < outer; i++)
        if (memcmp(rows->bytes + i * block, rows->bytes + i * block + inner, block - inner) != 0)
            return;
    for (size_t i = 0; i < outer; i++)
        memmove(rows->bytes + i * inner, rows->bytes + i * block, inner);
    rows->shape.dims[axis] = 1;
}

static ebb_status are_distinct(const struct rows *rows, bool *distinct, ebb_error *error)
{
    size_t row_bytes = bytes_from_axis(rows, rows->shape.rank - 1);
    size_t count = bytes_from_axis(rows, 0) / row_bytes;
    struct table seen = {0};
    bool is_listed = true;
    for (size_t i = 0; i < count && is_listed; i++)
        is_listed = table_put(&seen, fingerprint(rows->bytes + i * row_bytes, row_bytes, 0), 0);
    *distinct = seen.count == count;
    table_free(&seen);
    return is_listed ? EBB_OK : fail_memory(error);
}

/* Sets `is_undone` if each row that is left is another row of the parameter. */
static ebb_status undo_repeats(struct rows *rows, bool *is_undone, ebb_error *error)
{
    size_t width = rows->element_bytes;
    bool is_filled =
        memcmp(rows->bytes, rows->bytes + width, bytes_from_axis(rows, 0) - width) == 0;
    /* A tensor of one value has equal rows anyway, so only its samples' axis is collapsed. */
    for (int axis = 0; axis < (is_filled ? 1 : rows->shape.rank - 1); axis++)
        collapse(rows, axis);
    return are_distinct(rows, is_undone, error);
}

static ebb_status restore(struct survey *survey, struct model_tensor *tensor, struct origin origin)
{
    struct model *model = survey->model;
    struct rows rows = {tensor->shape, dtype_bytes(tensor->dtype)};
    struct payload payload = tensor->payload;
    if (origin.foldings & FOLDING_REPEATS) {
        bool is_undone;
        if (!(rows.bytes = region_alloc(&survey->scratch, payload_bytes(tensor), 1)))
            return fail_memory(survey->error);
        TRY(payload_read(model, tensor, 0, 0, (size_t)shape_elements(&tensor->shape), tensor->dtype,
                         rows.bytes, survey->error));
        TRY(undo_repeats(&rows, &is_undone, survey->error));
        if (!is_undone)
            return EBB_OK;
        payload = (struct payload){
            PAYLOAD_MEMORY, region_copy(&model->region, rows.bytes, bytes_from_axis(&rows, 0))};
        if (!payload.bytes)
            return fail_memory(survey->error);
    }
    const char *name = region_format(&survey->scratch, "%s%s", origin.parameter,
                                     origin.foldings & FOLDING_PICKS ? ROWS_SUFFIX : "");
    if (name && model_find(model, name))
        return EBB_OK;
    struct model_tensor *parameter = name ? model_tensor_named(model, name) : NULL, *sizes;
    if (!parameter ||
        !model_store(model, parameter, ROLE_CONSTANT, tensor->dtype, &rows.shape, payload))
        return fail_memory(survey->error);
    parameter->tied_name = region_string(&model->region, origin.parameter);
    mark_revised(survey, true);
    TRY(add_constant(survey, DTYPE_I64, &SHAPE(tensor->shape.rank), tensor->shape.dims, &sizes));
    return compute_from(survey, tensor, "Expand", parameter, sizes);
}

static bool is_restorable(const struct survey *survey, const struct model_tensor *tensor,
                          const struct origin *origin)
{
    uint32_t kinds = survey->uses[tensor->index].kinds;
    return origin && origin->parameter_count == 1 && origin->foldings &&
           !(origin->foldings & FOLDING_COMPUTES) && is_float_initializer(tensor) &&
           !tensor->body && tensor->shape.rank > 1 && payload_bytes(tensor) <= MAX_RESTORED_BYTES &&
           kinds && !(kinds & USE_SOFTMAX) &&
           ((origin->foldings & FOLDING_REPEATS) || !(kinds & (USE_LAYER | USE_MATRIX)));
}

/* A parameter that is in the file twice could not stay tied, and is left for add_notes(). */
ebb_status restore_folded_rows(struct survey *survey)
{
    struct model *model = survey->model;
    struct table is_repeated = {0};
    ebb_status status = EBB_OK;
    FOR_EACH (tensor, &model->stored) {
        uint64_t key = fingerprint_text(hints_source(survey->hints, *tensor), 0);
        if (status == EBB_OK && !table_put(&is_repeated, key, table_get(&is_repeated, key, NULL)))
            status = fail_memory(survey->error);
    }
    for (size_t i = 0, count = model->tensors.count; i < count && status == EBB_OK; i++) {
        struct model_tensor *tensor = model->tensors.items[i];
        const struct origin *origin = hints_origin(survey->hints, tensor);
        uint64_t repeated = 1;
        if (is_restorable(survey, tensor, origin))
            table_get(&is_repeated, fingerprint_text(origin->parameter, 0), &repeated);
        if (!repeated)
            status = restore(survey, tensor, *origin);
    }
    table_free(&is_repeated);
    return status;
}
