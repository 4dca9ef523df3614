/* Which samples of a data set's arrays are in the part that was asked for. */
#include "data/binding/data.h"

#include "data/series.h"
#include "data/split.h"

#include <math.h>

/* The labels are bound later, and so stay in the catalog. */
static ebb_status open_strata(ebb_data *data, struct array *labels, ebb_error *error)
{
    struct member *member = catalog_find_labels(&data->catalog, data->main_member);
    if (member && member_is_users_array(member)) {
        TRY(catalog_take(&data->catalog, member, labels, error));
        member->is_taken = false;
    }
    if (!labels->read || array_sample_elements(labels) != 1 ||
        (uint64_t)labels->shape.dims[0] != data->batch.order.total)
        return fail(error, EBB_INVALID, "--stratify needs one class number for each sample of %s",
                    data->catalog.path);
    return data_seal_array(data, member, labels, error);
}

/* The inputs alone decide, so a sample that is labelled anew keeps its side. */
static ebb_status choose_by_inputs(ebb_data *data, const struct model *model, ebb_error *error)
{
    struct subset *part = &data->catalog.part;
    TRY(series_choose_windows(data->request, &data->inputs[data->main_slot].array, part, error));
    if (part->words)
        return EBB_OK;
    struct split_arrays inputs = {calloc(data->input_count, sizeof(struct array *))};
    if (!inputs.arrays)
        return fail_memory(error);
    int mask = model_padding_mask(model);
    for (size_t slot = 0; slot < data->input_count; slot++) {
        const struct array *array = &data->inputs[slot].array;
        if (!array->advise || data->inputs[slot].is_for_loss)
            continue;
        inputs.arrays[inputs.count++] = array;
        if ((int)slot == mask)
            inputs.padding_mask = array;
    }
    struct array labels = {0};
    ebb_status status = EBB_OK;
    if (data->request->options->stratifies) {
        status = open_strata(data, &labels, error);
        inputs.labels = &labels;
    }
    if (status == EBB_OK)
        status = split_choose_of_arrays(data->request, &inputs, part, error);
    array_close(&labels);
    free(inputs.arrays);
    return status;
}

ebb_status data_choose_part(ebb_data *data, const struct model *model, ebb_error *error)
{
    const struct ebb_data_options *options = data->request->options;
    const struct catalog *catalog = &data->catalog;
    struct order *order = &data->batch.order;
    order->is_shuffled = !options->no_shuffle;
    if (split_is_by_contents(options) && !catalog->is_parted && !data->is_synthetic)
        TRY(choose_by_inputs(data, model, error));
    if (catalog->part.words) {
        order->subset = &catalog->part;
        order->count = catalog->part.count;
        return EBB_OK;
    }
    double from = catalog->is_parted ? 0 : options->part_from;
    double to = catalog->is_parted ? 1 : options->part_to;
    order->first = (uint64_t)llround(from * (double)order->total);
    order->count = (uint64_t)llround(to * (double)order->total) - order->first;
    if (!order->count)
        return fail(error, EBB_INVALID,
                    "%s has %llu samples, and the part from %g to %g holds none of them",
                    data->request->path, (unsigned long long)order->total, from, to);
    return EBB_OK;
}
