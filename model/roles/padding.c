/*
 * Finds each embedding's padding_idx, the row to which PyTorch's lookup sends no gradient. The
 * newer exporter records it. Elsewhere it shows only in that PyTorch makes the row zero.
 */
#include "model/roles/survey.h"

#include "model/roles/scan.h"

#define NO_ROW (-1)

/*
 * If several rows are zero, only row 0 or 1 is likely the padding. The others are words that had no
 * pretrained vector.
 */
static ebb_status find_zero_row(const struct survey *survey, const struct model_tensor *table,
                                int64_t *row)
{
    struct scan scan = {survey->model, table, survey->error};
    int64_t zero_rows = 0, first = NO_ROW, current = 0, column = 0;
    bool is_zero = true;
    while (scan_next(&scan)) {
        for (size_t i = 0; i < scan.count; i++) {
            is_zero &= scan.values[i] == 0;
            if (++column < table->shape.dims[1])
                continue;
            if (is_zero && zero_rows++ == 0)
                first = current;
            current++;
            column = 0;
            is_zero = true;
        }
    }
    bool stands_out = 2 * zero_rows <= table->shape.dims[0] && (zero_rows == 1 || first < 2);
    *row = stands_out ? first : NO_ROW;
    return scan.status;
}

/* The parameter whose rows the node looks up, or NULL. */
static const struct model_tensor *table_of(const struct model_node *node)
{
    if (!model_node_is(node, "Gather") || model_node_integer(node, "axis", 0) != 0)
        return NULL;
    const struct model_tensor *table = model_node_input(node, 0);
    if (table && model_node_is(table->producer, "Identity"))
        table = model_node_input(table->producer, 0);
    return table && table->role == ROLE_PARAMETER && table->shape.rank == 2 ? table : NULL;
}

struct table_rows {
    bool is_scanned;
    int64_t zero_row;
};

static ebb_status guess_row(struct survey *survey, const struct model_tensor *table,
                            struct table_rows *rows)
{
    if (rows->is_scanned)
        return EBB_OK;
    rows->is_scanned = true;
    TRY(find_zero_row(survey, table, &rows->zero_row));
    bool noted =
        rows->zero_row == NO_ROW ||
        model_note(survey->model,
                   "Row %lld of '%s' is all zeros, so it is taken for padding, and looking "
                   "it up does not train it. To train it, export it with other values.",
                   (long long)rows->zero_row, table->name);
    return noted ? EBB_OK : fail_memory(survey->error);
}

ebb_status find_padding_rows(struct survey *survey)
{
    if (survey->hints->producer == PRODUCER_TF2ONNX) /* Keras trains every row */
        return EBB_OK;
    struct table_rows *tables =
        region_alloc(&survey->scratch, survey->model->tensors.count, sizeof *tables);
    if (!tables)
        return fail_memory(survey->error);
    FOR_EACH (node, &survey->model->nodes) {
        const struct model_tensor *table = table_of(*node);
        if (!table)
            continue;
        const struct call *call = hints_call(survey->hints, *node);
        if (!call)
            TRY(guess_row(survey, table, &tables[table->index]));
        int64_t row = call ? call->padding_row : tables[table->index].zero_row;
        if (row >= 0 && row < table->shape.dims[0] && row < INT32_MAX)
            (*node)->padding_row_plus_one = (int32_t)row + 1;
    }
    return EBB_OK;
}
