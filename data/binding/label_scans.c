#include "data/binding/label_scans.h"

#include "base/sizes.h"
#include "ops/training/loss.h"

#include <math.h>

#define CHUNK_ELEMENTS 256

/* So many labels settle how they all stand to the tokens. */
#define ENOUGH_LABELS 65536

/* Probabilities that were rounded to two places, or kept in 16 bits, still pass. */
#define SUM_TOLERANCE 0.05

/* A model with more has a head for other data, or one that no set covers. */
#define MAX_TOLD_CLASSES 256

/* All of the part that is used, as one batch in the file's order. */
static struct span whole_part(const ebb_data *data)
{
    struct span span = {data->batch.order, 0, data->batch.order.count};
    span.order.is_shuffled = false;
    return span;
}

/* Up to CHUNK_ELEMENTS + 1 of them. A column that is NULL gives ones. */
static ebb_status read_numbers(struct column *column, const struct span *span, uint64_t first,
                               size_t count, double *numbers, ebb_error *error)
{
    int64_t elements[CHUNK_ELEMENTS + 1];
    if (!column) {
        for (size_t i = 0; i < count; i++)
            numbers[i] = 1;
        return EBB_OK;
    }
    TRY(column_read(column, span, first, count, elements, error));
    dtype_convert(DTYPE_F64, numbers, column->dtype, elements, count);
    return EBB_OK;
}

/* The input in that slot, if the data has it with as many elements as the labels. */
static struct column *input_beside_labels(ebb_data *data, struct data_target *target, int slot)
{
    const struct array *array = slot < 0 ? NULL : &data->inputs[slot].array;
    return array && array->advise &&
                   array_sample_elements(array) == array_sample_elements(&target->own_labels.array)
               ? &data->inputs[slot]
               : NULL;
}

/* The tokens that the output's positions belong to: a decoder's, if the model has an encoder too.
 */
static int token_slot(const ebb_data *data, const struct model *model)
{
    for (size_t slot = 0; slot < model->inputs.count; slot++)
        if (strcmp(model->inputs.items[slot]->name, "decoder_input_ids") == 0)
            return (int)slot;
    bool takes_ids = data->vocabulary || data->inputs[data->main_slot].dtype == DTYPE_I64;
    return takes_ids ? (int)data->main_slot : -1;
}

struct agreement {
    uint64_t compared, equal;
};

static void compare(struct agreement *agreement, double label, double token)
{
    agreement->compared++;
    agreement->equal += label == token;
}

static bool holds(const struct agreement *agreement)
{
    return agreement->equal == agreement->compared;
}

ebb_status data_match_tokens(ebb_data *data, struct data_target *target, const struct model *model,
                             enum token_match *match, ebb_error *error)
{
    *match = LABELS_DIFFER;
    int slot = token_slot(data, model);
    struct column *tokens = input_beside_labels(data, target, slot);
    struct column *mask = slot == (int)data->main_slot
                              ? input_beside_labels(data, target, model_padding_mask(model))
                              : NULL;
    if (data->attention_mask == &data->own_mask)
        mask = &data->own_mask;
    struct span span = whole_part(data);
    uint64_t length = array_sample_elements(&target->own_labels.array), end = span.samples * length;
    if (!tokens || length < 2)
        return EBB_OK;
    struct agreement same = {0}, next = {0};
    for (uint64_t first = 0;
         first < end && same.compared < ENOUGH_LABELS && (holds(&same) || holds(&next));
         first += CHUNK_ELEMENTS) {
        double labels[CHUNK_ELEMENTS], ids[CHUNK_ELEMENTS + 1], is_real[CHUNK_ELEMENTS + 1];
        size_t count = MIN(CHUNK_ELEMENTS, end - first), with_next = MIN(count + 1, end - first);
        TRY(read_numbers(&target->own_labels, &span, first, count, labels, error));
        TRY(read_numbers(tokens, &span, first, with_next, ids, error));
        TRY(read_numbers(mask, &span, first, with_next, is_real, error));
        for (size_t i = 0; i < count; i++) {
            if (labels[i] == IGNORED_LABEL || is_real[i] == 0)
                continue;
            compare(&same, labels[i], ids[i]);
            if ((first + i + 1) % length != 0 && is_real[i + 1] != 0)
                compare(&next, labels[i], ids[i + 1]);
        }
    }
    if (same.compared && holds(&same))
        *match = LABELS_COPY_TOKENS;
    else if (next.compared && holds(&next))
        *match = LABELS_ARE_NEXT_TOKENS;
    return EBB_OK;
}

ebb_status data_require_label(ebb_data *data, struct data_target *target, ebb_error *error)
{
    struct span span = whole_part(data);
    uint64_t length = array_sample_elements(&target->labels->array), end = span.samples * length;
    bool is_causal = target->loss == EBB_LOSS_CAUSAL_LM;
    for (uint64_t first = 0; first < end; first += CHUNK_ELEMENTS) {
        double labels[CHUNK_ELEMENTS], is_real[CHUNK_ELEMENTS];
        size_t count = MIN(CHUNK_ELEMENTS, end - first);
        TRY(read_numbers(target->labels, &span, first, count, labels, error));
        TRY(read_numbers(data->padding_mask, &span, first, count, is_real, error));
        for (size_t i = 0; i < count; i++)
            if (labels[i] != IGNORED_LABEL && is_real[i] != 0 &&
                !(is_causal && (first + i) % length == 0))
                return EBB_OK;
    }
    error_set(error, EBB_INVALID, "%s: every label of ", target->labels->array.name);
    if (span.order.count < span.order.total)
        error_append(error, "this part's %llu samples", (unsigned long long)span.order.count);
    else
        error_append(error, "every sample");
    error_append(error, " is ignored, so there is nothing to learn or to score. Ignored are %d%s",
                 IGNORED_LABEL,
                 is_causal ? ", padding and a sample's first token. Check that truncation has not "
                             "cut off the answers"
                 : data->catalog.is_photos ? ", and 255 in a mask"
                                           : " and no other");
    return EBB_INVALID;
}

/* Each sample's sum is checked as a whole, whichever axis its classes lie on. */
ebb_status data_check_probabilities(ebb_data *data, struct data_target *target, ebb_error *error)
{
    struct span span = whole_part(data);
    uint64_t length = array_sample_elements(&target->labels->array), end = span.samples * length;
    double rows = (double)length / (double)target->classes, sum = 0;
    for (uint64_t first = 0; first < end; first += CHUNK_ELEMENTS) {
        double labels[CHUNK_ELEMENTS];
        size_t count = MIN(CHUNK_ELEMENTS, end - first);
        TRY(read_numbers(target->labels, &span, first, count, labels, error));
        for (size_t i = 0; i < count; i++) {
            sum += labels[i];
            bool is_last = (first + i + 1) % length == 0;
            if (!(labels[i] >= 0) || (is_last && !(fabs(sum / rows - 1) <= SUM_TOLERANCE)))
                return fail(error, EBB_INVALID,
                            "%s has a label for each class, so cross-entropy takes them as "
                            "probabilities, and some are negative or do not add up to 1. For "
                            "several classes at once use --loss bce, and for numbers --loss mse",
                            target->labels->array.name);
            sum = is_last ? 0 : sum;
        }
    }
    return EBB_OK;
}

ebb_status data_tell_of_untrained_classes(ebb_data *data, struct data_target *target,
                                          int64_t classes, ebb_error *error)
{
    const struct ebb_data_options *options = data->request->options;
    if (options->part_from > 0 || options->part_to == 1 || data->catalog.is_photos ||
        classes > MAX_TOLD_CLASSES || array_sample_elements(&target->labels->array) != 1)
        return EBB_OK;
    struct span span = whole_part(data);
    bool is_seen[MAX_TOLD_CLASSES] = {0};
    int64_t unseen = classes;
    for (uint64_t first = 0; first < span.samples && unseen; first += CHUNK_ELEMENTS) {
        double labels[CHUNK_ELEMENTS];
        size_t count = MIN(CHUNK_ELEMENTS, span.samples - first);
        TRY(read_numbers(target->labels, &span, first, count, labels, error));
        for (size_t i = 0; i < count; i++) {
            if (labels[i] >= 0 && labels[i] < (double)classes && !is_seen[(size_t)labels[i]]) {
                is_seen[(size_t)labels[i]] = true;
                unseen--;
            }
        }
    }
    ebb_error names = {0};
    for (size_t label = 0; label < (size_t)classes; label++) {
        const char *comma = *names.message ? ", " : "";
        if (!is_seen[label] && label < data->catalog.classes.count)
            error_append(&names, "%s%s", comma, data->catalog.classes.items[label]);
        else if (!is_seen[label])
            error_append(&names, "%s%zu", comma, label);
    }
    if (unseen)
        source_notify(
            data->request,
            "beside what --val holds back, %s has no sample to train on for these classes: %s",
            data->catalog.path, names.message);
    return EBB_OK;
}
