#include "runtime/train/ports.h"

#include "base/digest.h"
#include "base/sizes.h"

#include <math.h>
#include <string.h>

static uint64_t sample_elements(const struct model_tensor *input)
{
    uint64_t elements = input->shape.rank > 0;
    for (int axis = 1; axis < input->shape.rank; axis++)
        elements *= (uint64_t)model_dim_or_default(input, axis);
    return elements;
}

static ebb_status read_elements(const struct ports *ports, int slot, uint64_t first, size_t count,
                                size_t element_bytes, void *elements, ebb_error *error)
{
    const struct ebb_batch *batch = &ports->batch;
    if (batch->read)
        return batch->read(batch->context, slot, first, count, elements, error);
    const struct ebb_trainer *trainer = ports->trainer;
    const char *array = slot >= 0            ? (batch->inputs ? batch->inputs[slot] : NULL)
                        : batch->targets     ? batch->targets[port_target(slot)]
                        : slot == EBB_LABELS ? batch->labels
                                             : NULL;
    if (!array)
        return fail(error, EBB_INVALID, "the batch has no array for %s",
                    slot >= 0                    ? trainer->engine.model->inputs.items[slot]->name
                    : trainer->targets.count > 1 ? trainer->targets.outputs[port_target(slot)]->name
                                                 : "the labels");
    memcpy(elements, array + first * element_bytes, count * element_bytes);
    return EBB_OK;
}

static bool is_cut(const struct ports *ports, const struct model_tensor *input)
{
    return input ? sequence_cut_applies(ports->cut, input)
                 : ports->cut.length > 0 && ports->trainer->buckets.cuts_labels;
}

ebb_status ports_read(void *context, int slot, uint64_t first, size_t count, void *elements,
                      ebb_error *error)
{
    const struct ports *ports = context;
    const struct ebb_trainer *trainer = ports->trainer;
    const struct model_tensor *input = slot < 0 ? NULL : trainer->engine.model->inputs.items[slot];
    const struct target_ports *target = &trainer->ports[port_target(slot)];
    size_t element_bytes = dtype_bytes(input ? dtype_computed(input->dtype) : target->dtype);
    uint64_t per_sample = input ? sample_elements(input) : target->elements;
    const struct own_labels *own = &trainer->own_labels;
    bool holds_labels =
        input ? own->is_whole_loss && slot == own->slot : target->dtype == DTYPE_I64;
    /* What the program sees lies in `runs` pieces. A scalar input has no elements by sample. */
    uint64_t runs = 1, run = MAX(ports->samples * per_sample, 1);
    if (is_cut(ports, input)) {
        runs = ports->samples;
        run = per_sample / (uint64_t)ports->cut.padded * (uint64_t)ports->cut.length;
    }
    for (size_t done = 0, length; done < count; done += length) {
        uint64_t sample = ports->first_sample + (first + done) / run % runs;
        uint64_t within = (first + done) % run;
        length = MIN(count - done, run - within);
        void *piece = (char *)elements + done * element_bytes;
        if (holds_labels && first + done >= runs * run)
            for (size_t i = 0; i < length; i++)
                ((int64_t *)piece)[i] = input ? own->ignored : IGNORED_LABEL;
        else
            TRY(read_elements(ports, slot, sample * per_sample + within, length, element_bytes,
                              piece, error));
    }
    return EBB_OK;
}

struct padded_batch ports_padded_batch(struct ports *ports)
{
    return (struct padded_batch){ports->samples, ports->trainer->buckets.padded, ports_read, ports};
}

static ebb_status read_packed(struct ports *ports, int port, uint64_t first, size_t count,
                              void *elements, ebb_error *error)
{
    struct padded_batch batch = ports_padded_batch(ports);
    return packing_read(&ports->trainer->packing, &batch, port, first, count, elements, error);
}

ebb_status ports_digest_inputs(struct ports *ports, uint64_t *result, ebb_error *error)
{
    const struct model *model = ports->trainer->engine.model;
    struct digest digest = {0};
    int64_t chunk[2048];
    for (size_t slot = 0; slot < model->inputs.count; slot++) {
        const struct model_tensor *input = model->inputs.items[slot];
        size_t element_bytes = dtype_bytes(dtype_computed(input->dtype));
        uint64_t elements = ports->samples * sample_elements(input);
        for (uint64_t first = 0, count; first < elements; first += count) {
            count = MIN(elements - first, sizeof chunk / element_bytes);
            TRY(ports_read(ports, (int)slot, first, count, chunk, error));
            digest_add(&digest, chunk, count * element_bytes);
        }
    }
    *result = digest_value(&digest);
    return EBB_OK;
}

uint64_t ports_output_elements(const struct ports *ports)
{
    if (ports->boxes)
        return (uint64_t)FOUND_ROWS * FOUND_FIELDS;
    return ports->output ? ports->trainer->named_output.elements
                         : ports->trainer->engine.forecast.output_elements;
}

/* How many of these elements of the output belong to samples that are not repeats. */
static size_t real_outputs(const struct ports *ports, uint64_t first, size_t count)
{
    uint64_t end = ports->samples * ports_output_elements(ports);
    return first < end ? MIN(count, end - first) : 0;
}

static ebb_status take_metrics(struct ports *ports, size_t target, uint64_t first, size_t count,
                               const double *fields, ebb_error *error)
{
    for (size_t i = 0; i < count; i++)
        ports->metrics[target][first + i] += fields[i];
    if (isfinite(ports->metrics[target][SUMMARY_LOSS]) ||
        ports->trainer->engine.active->request.kind != STEP_TRAIN)
        return EBB_OK;
    return fail(error, EBB_FAILED,
                "the loss is not finite: lower the learning rate, or look for NaN in the data");
}

static ebb_status take_class_sums(struct ebb_trainer *trainer, uint64_t first, size_t count,
                                  const double *sums, ebb_error *error)
{
    while (trainer->class_sums.count < first + count)
        if (!vector_push(&trainer->class_sums, 0))
            return fail_memory(error);
    for (size_t i = 0; i < count; i++)
        trainer->class_sums.items[first + i] += sums[i];
    return EBB_OK;
}

/* An array of labels, and which of them a loss passes over. */
struct label_array {
    int slot;
    uint64_t elements; /* of one sample */
    int64_t ignored;
    bool skips_first;
    const float *weights; /* by class; or NULL */
    size_t classes;
};

/* Those of the running part that count, or the sum of their weights. */
static ebb_status count_labels(const struct ports *ports, struct label_array array, double *count,
                               ebb_error *error)
{
    uint64_t start = ports->first_sample * array.elements, total = ports->samples * array.elements;
    int64_t labels[256];
    *count = 0;
    for (uint64_t first = 0; first < total; first += COUNT_OF(labels)) {
        size_t length = MIN(COUNT_OF(labels), total - first);
        TRY(read_elements(ports, array.slot, start + first, length, sizeof *labels, labels, error));
        for (size_t i = 0; i < length; i++) {
            if (labels[i] == array.ignored ||
                (array.skips_first && (first + i) % array.elements == 0))
                continue;
            *count += (uint64_t)labels[i] < array.classes ? array.weights[labels[i]] : 1;
        }
    }
    return EBB_OK;
}

/* What a model's own loss is a mean over: its labels if the graph shows them, else the samples. */
static ebb_status count_own_labels(const struct ports *ports, double *count, ebb_error *error)
{
    const struct own_labels *own = &ports->trainer->own_labels;
    *count = (double)ports->samples;
    if (own->slot < 0)
        return EBB_OK;
    uint64_t elements = sample_elements(ports->trainer->engine.model->inputs.items[own->slot]);
    return count_labels(ports,
                        (struct label_array){own->slot, elements, own->ignored, own->skips_first},
                        count, error);
}

/* A mean over no labels is NaN. Its gradient is zero, but not that of what is computed from it. */
static ebb_status take_own_loss(struct ports *ports, double loss, ebb_error *error)
{
    const struct ebb_trainer *trainer = ports->trainer;
    double count;
    TRY(count_own_labels(ports, &count, error));
    if (count > 0)
        return take_metrics(ports, 0, 0, SUMMARY_LENGTH,
                            (double[SUMMARY_LENGTH]){loss * count, count}, error);
    if (trainer->own_labels.is_whole_loss || trainer->engine.active->request.kind != STEP_TRAIN)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "every label of a batch is ignored, so the loss that %s computes is not a number. "
                "Remove the samples that have no label",
                trainer->engine.model->source);
}

ebb_status ports_transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                          ebb_error *error)
{
    _Static_assert(EBB_TARGET(1) == PORT_TARGET - PORTS_OF_TARGET, "the batch's slots are ports");
    struct ports *ports = context;
    if (port == front_port(ports->trainer->engine.model)) {
        front_read(ports, first, count, elements);
        return EBB_OK;
    }
    switch (port_kind(port)) {
    case PORT_METRICS:
        return take_metrics(ports, port_target(port), first, count, elements, error);
    case PORT_CLASS_SUMS:
        return take_class_sums(ports->trainer, first, count, elements, error);
    case PORT_MODEL_LOSS:
        return take_own_loss(ports, *(float *)elements, error);
    case PORT_BATCH_FACTOR:
        *(float *)elements = (float)batch_factor(&ports->step);
        return EBB_OK;
    case PORT_OUTPUT:
        count = real_outputs(ports, first, count);
        first += ports->first_sample * ports_output_elements(ports);
        if (ports->boxes)
            boxes_take_found(ports->boxes, first, count, elements);
        return count && ports->write
                   ? ports->write(ports->write_context, first, count, elements, error)
                   : EBB_OK;
    case PORT_OUTPUT_GRADIENT:
        memset(elements, 0, count * sizeof(float));
        if (real_outputs(ports, first, count))
            memcpy(elements, ports->output_gradient + first,
                   real_outputs(ports, first, count) * sizeof(float));
        return EBB_OK;
    default:
        return ports->is_packed ? read_packed(ports, port, first, count, elements, error)
                                : ports_read(ports, port, first, count, elements, error);
    }
}

/*
 * The first target's count. The gradients of all losses are summed and then scaled by one factor,
 * which suits them all only if each has as many labels in every sample.
 */
ebb_status ports_count_labels(const struct ports *ports, double *count, ebb_error *error)
{
    const struct targets *targets = &ports->trainer->targets;
    if (output_is_loss(ports->trainer->engine.model, targets->outputs[0]))
        return count_own_labels(ports, count, error);
    for (size_t i = targets->count; i-- > 0;) {
        const struct target_ports *target = &ports->trainer->ports[i];
        struct label_array array = {EBB_TARGET(i), target->elements, IGNORED_LABEL,
                                    targets->losses[i] == EBB_LOSS_CAUSAL_LM};
        uint64_t most = array.elements - array.skips_first;
        *count = (double)(ports->samples * most);
        if (i == 0) {
            array.weights = ports->trainer->engine.main_request.class_weights;
            array.classes = ports->trainer->engine.main_request.class_weight_count;
        }
        if (target->dtype == DTYPE_I64)
            TRY(count_labels(ports, array, count, error));
        if (targets->count > 1 && *count != (double)(ports->samples * most))
            return fail(error, EBB_INVALID,
                        "some labels of the output '%s' are ignored or weighted, so its loss "
                        "cannot be accumulated "
                        "with those of other outputs. Use a larger batch, and no accumulation",
                        targets->outputs[i]->name);
    }
    return EBB_OK;
}
