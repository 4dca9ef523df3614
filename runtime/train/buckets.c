#include "runtime/train/buckets.h"

#include "base/sizes.h"
#include "model/decoding/marks.h"
#include "model/layers.h"
#include "model/step/padding/proof.h"
#include "ops/training/loss.h"

#define SHORTEST_BUCKET 8
#define SCAN_ELEMENTS 256

/* A built-in decoder has no mask, since it sees only earlier tokens. */
static void find_for_decoder(const struct step_request *request,
                             const struct step_interface *interface, struct buckets *buckets)
{
    const struct model *model = request->model;
    if (!model->decoder || !model->decoder->hidden || model->inputs.count != 1 ||
        !model_trains_main_output_alone(model) ||
        model_targets(model, request->loss).losses[0] != EBB_LOSS_CAUSAL_LM)
        return;
    const struct model_tensor *ids = model->inputs.items[0];
    int64_t padded = ids->shape.rank == 2 ? model_dim_or_default(ids, 1) : 0;
    if (padded <= SHORTEST_BUCKET || !model_dim_name(ids, 1) ||
        !shape_equal(&interface->labels, &SHAPE(padded)))
        return;
    /* Boards share a batch by its samples, which packing would hide. */
    *buckets = (struct buckets){padded, .mask_slot = -1, .cuts_labels = true,
                                .is_packable = !request->portion};
    FOR_EACH (node, &model->nodes)
        buckets->has_dropout |= model_node_is(*node, "Dropout");
    struct head head;
    buckets->has_frozen_head = find_head(model, &head) && !head.layer.weight->lora_a &&
                               !model_tensor_is_trained(head.layer.weight);
}

ebb_status buckets_find(const struct step_request *request, const struct step_interface *interface,
                        struct buckets *buckets, ebb_error *error)
{
    *buckets = (struct buckets){0};
    const struct model *model = request->model;
    int slot = model_padding_mask(model);
    const struct model_tensor *mask = slot < 0 ? NULL : model->inputs.items[slot];
    if (!mask) {
        find_for_decoder(request, interface, buckets);
        return EBB_OK;
    }
    int64_t padded = model_dim_or_default(mask, 1);
    if (padded <= SHORTEST_BUCKET || !model_dim_name(mask, 1) ||
        !model_trains_main_output_alone(model) ||
        model_main_output(model) != model->outputs.items[0])
        return EBB_OK;

    /* An export may call the length open, and still have it in its constants. */
    struct sequence_cut cut = {padded, SHORTEST_BUCKET};
    struct step_interface shorter;
    ebb_error cause;
    ebb_status status =
        step_describe_cut(model, model_main_output(model),
                          model_targets(model, request->loss).losses[0], cut, &shorter, &cause);
    if (status != EBB_OK)
        return status == EBB_INVALID ? EBB_OK : fail(error, status, "%s", cause.message);
    bool cuts_labels = shorter.label_dtype == DTYPE_I64 &&
                       shape_equal(&shorter.labels, &SHAPE(cut.length)) &&
                       shape_equal(&interface->labels, &SHAPE(padded));
    bool is_ignored = false;
    if (cuts_labels || shape_equal(&shorter.output, &interface->output))
        TRY(prove_padding_ignored(model, slot, step_trains(request), &is_ignored, error));
    if (is_ignored)
        *buckets = (struct buckets){padded, slot, dtype_computed(mask->dtype), cuts_labels};
    return EBB_OK;
}

struct scan {
    const struct buckets *buckets;
    uint64_t samples;
    ebb_batch_reader read;
    void *context;
    int64_t used;       /* positions that some sample needs */
    bool starts_masked; /* some sample does, and may have positions that see no token at all */
};

static ebb_status scan_slot(struct scan *scan, int slot, enum dtype dtype, double padding,
                            ebb_error *error)
{
    uint64_t padded = (uint64_t)scan->buckets->padded, end = scan->samples * padded;
    for (uint64_t first = 0; first < end; first += SCAN_ELEMENTS) {
        int64_t elements[SCAN_ELEMENTS];
        double values[SCAN_ELEMENTS];
        size_t count = MIN(SCAN_ELEMENTS, end - first);
        TRY(scan->read(scan->context, slot, first, count, elements, error));
        dtype_convert(DTYPE_F64, values, dtype, elements, count);
        for (size_t i = 0; i < count; i++) {
            int64_t position = (int64_t)((first + i) % padded);
            if (values[i] != padding)
                scan->used = MAX(scan->used, position + 1);
            else if (position == 0 && slot != EBB_LABELS)
                scan->starts_masked = true;
        }
    }
    return EBB_OK;
}

/* The lengths are 8, 12, 16, 24, 32, 48 and so on, so that less than a third is padding. */
static int64_t bucket_for(int64_t used)
{
    int64_t power = SHORTEST_BUCKET;
    while (power + power / 2 < used)
        power *= 2;
    return used <= power ? power : power + power / 2;
}

ebb_status buckets_choose(const struct buckets *buckets, uint64_t samples, ebb_batch_reader read,
                          void *context, struct sequence_cut *cut, ebb_error *error)
{
    *cut = (struct sequence_cut){0};
    if (buckets->padded == 0)
        return EBB_OK;
    struct scan scan = {buckets, samples, read, context};
    if (buckets->mask_slot >= 0)
        TRY(scan_slot(&scan, buckets->mask_slot, buckets->mask_dtype, 0, error));
    if (buckets->cuts_labels)
        TRY(scan_slot(&scan, EBB_LABELS, DTYPE_I64, IGNORED_LABEL, error));
    if (!scan.starts_masked && bucket_for(scan.used) < buckets->padded)
        *cut = (struct sequence_cut){buckets->padded, bucket_for(scan.used)};
    return EBB_OK;
}
