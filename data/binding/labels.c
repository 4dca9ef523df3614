/* Finds or makes up the labels, chooses a loss to go with them, and checks every one. */
#include "data/binding/data.h"

#include "base/random.h"
#include "base/sizes.h"
#include "data/binding/label_scans.h"
#include "model/step/step.h"
#include "ops/training/loss.h"

#include <float.h>
#include <string.h>

#define MAX_CLASSES (1 << 24)

/* Token ids go in, and a score for every token comes out at each position. */
static bool is_language_model(const ebb_data *data, const struct shape *output)
{
    return data->vocabulary && output->rank == 2 && output->dims[1] >= data->vocabulary &&
           output->dims[0] == (int64_t)array_sample_elements(&data->inputs[data->main_slot].array);
}

static size_t named_classes(const ebb_data *data, const struct data_target *target)
{
    const struct catalog *catalog = &data->catalog;
    bool has_names = catalog->class_output ? catalog->class_output == target->output->name
                                           : target == data->targets;
    return has_names ? catalog->classes.count : 0;
}

/* Whether whole numbers that have the output's shape say yes or no to each of its scores. */
static bool answers_yes_or_no(const struct catalog *catalog, size_t named,
                              enum ebb_output_kind kind)
{
    return kind == EBB_OUTPUT_PROBABILITIES || kind == EBB_OUTPUT_LOG_PROBABILITIES ||
           (named ? named == 2 : catalog->is_photos);
}

/* Leaves EBB_LOSS_AUTO if a file has no labels and the model cannot do without. */
static ebb_status choose_loss(ebb_data *data, struct data_target *target, const struct model *model,
                              ebb_error *error)
{
    const struct array *labels = &target->own_labels.array;
    struct step_interface interface;
    TRY(step_describe_output(model, target->output, EBB_LOSS_MSE, &interface, error));
    struct shape output = interface.output, given = sample_shape(&labels->shape);
    if (labels->read && !sample_fits(&given, &output))
        target->loss = EBB_LOSS_CROSS_ENTROPY;
    else if (labels->read && dtype_is_float(labels->dtype))
        target->loss = EBB_LOSS_MSE;
    else if (labels->read)
        target->loss =
            answers_yes_or_no(&data->catalog, named_classes(data, target), interface.ending.kind)
                ? EBB_LOSS_BCE
                : EBB_LOSS_CROSS_ENTROPY;
    else if (is_language_model(data, &output))
        target->loss = EBB_LOSS_CAUSAL_LM;
    else if (data->is_synthetic)
        target->loss = shape_elements(&output) == 1 || (output.rank == 3 && output.dims[0] == 1)
                           ? EBB_LOSS_MSE
                           : EBB_LOSS_CROSS_ENTROPY;
    return EBB_OK;
}

/* A language model's labels are often its tokens over again, and may be shifted only once. */
static ebb_status follow_tokens(ebb_data *data, struct data_target *target,
                                const struct model *model, const struct step_interface *interface,
                                bool may_choose, ebb_error *error)
{
    if (interface->output.rank != 2 || interface->ending.class_axis != 2 ||
        (target->loss != EBB_LOSS_CAUSAL_LM && !may_choose))
        return EBB_OK;
    enum token_match match;
    TRY(data_match_tokens(data, target, model, &match, error));
    if (match == LABELS_ARE_NEXT_TOKENS && target->loss == EBB_LOSS_CAUSAL_LM)
        return fail(error, EBB_INVALID,
                    "%s: each label is the next token already, and causal-lm would shift them "
                    "again. Use --loss cross-entropy for these labels",
                    target->own_labels.array.name);
    if (match == LABELS_COPY_TOKENS)
        target->loss = EBB_LOSS_CAUSAL_LM;
    return EBB_OK;
}

static bool fits_without_axis(const struct shape *labels, const struct shape *output, int axis)
{
    struct shape wanted = shape_without_axis(*output, axis);
    return sample_fits(labels, &wanted);
}

/*
 * Where the graph leaves the class axis open, it is the one that the labels lack. In an image they
 * also overrule the last layer, which may be a resizing that is written as a matrix product.
 */
static ebb_status follow_label_shape(const struct data_target *target, const struct model *model,
                                     struct step_interface *interface, ebb_error *error)
{
    const struct array *labels = &target->own_labels.array;
    const struct shape given = sample_shape(&labels->shape), *output = &interface->output;
    const struct ending *ending = &interface->ending;
    bool is_open = ending->evidence == CLASSES_BY_CONVENTION;
    if (!is_open && (ending->evidence != CLASSES_BY_LAYER || output->rank < 3 ||
                     fits_without_axis(&given, output, ending->class_axis - 1)))
        return EBB_OK;
    int found = -1;
    for (int axis = 0; axis < output->rank; axis++) {
        if (!fits_without_axis(&given, output, axis) || (!is_open && output->dims[axis] == 1))
            continue;
        if (found >= 0 && output->dims[axis] > 1)
            return fail(error, EBB_INVALID,
                        "%s: its output is %s a sample, and neither its graph nor the shape of %s "
                        "tells which axis holds the classes. Export it with a closing Softmax over "
                        "that axis",
                        model->source, format_shape(output).text, labels->name);
        found = axis;
    }
    if (found < 0 || found + 1 == ending->class_axis)
        return EBB_OK;
    target->output->class_axis = found + 1;
    return step_describe_output(model, target->output, EBB_LOSS_CROSS_ENTROPY, interface, error);
}

static ebb_status fail_no_labels(const struct catalog *catalog, ebb_error *error)
{
    static const char *const splits[] = {
        [SPLIT_TRAIN] = "train", [SPLIT_TEST] = "test", [SPLIT_VALIDATION] = "val"};
    const char *split = splits[catalog->split];
    error_set(error, EBB_INVALID, "%s has no labels", catalog->path);
    if (split)
        error_append(error, " for its '%s' split", split);
    error_append(error, ". It has: ");
    catalog_append_names(catalog, error);
    error_append(error, ". Add an array named %s%s', in the .npz or beside the .npy",
                 split ? "'y_" : "'labels' or 'y", split ? split : "");
    return EBB_INVALID;
}

static ebb_status check_shape(const struct array *labels, const struct step_interface *interface,
                              ebb_error *error)
{
    struct shape given = sample_shape(&labels->shape);
    struct shape wanted = interface->labels, output = interface->output;
    if (interface->classes == 1)
        return fail(error, EBB_INVALID,
                    "the model's output %s has one class, which gives cross-entropy nothing to "
                    "learn. Use --loss bce for labels of 0 and 1, or else --loss mse",
                    format_shape(&output).text);
    if (sample_fits(&given, &wanted))
        return EBB_OK;
    error_set(error, EBB_INVALID,
              "%s has labels of shape %s a sample, and the model's output is %s", labels->name,
              format_shape(&given).text, format_shape(&output).text);
    if (!interface->classes)
        error_append(error, ". This loss needs the two to be the same");
    else if (interface->label_dtype == DTYPE_F32)
        error_append(error, ". It is being trained on a probability for each class, so these "
                            "labels need that form too");
    else if (sample_fits(&given, &output))
        error_append(error, ". The data that it is trained on has class numbers, so these labels "
                            "need to be such too");
    else
        error_append(error, ". It needs floats of that shape, or class numbers of shape %s%s",
                     format_shape(&wanted).text,
                     interface->ending.is_softmax && output.rank > 1
                         ? ", since its softmax is over the other axis"
                         : "");
    return EBB_INVALID;
}

static ebb_status check_values(const struct array *labels, enum ebb_loss loss, int64_t classes,
                               double *largest, ebb_error *error)
{
    struct value_rule rule = {-FLT_MAX, FLT_MAX};
    if (classes)
        rule = (struct value_rule){0, (double)classes - 1, true, IGNORED_LABEL};
    else if (loss == EBB_LOSS_BCE)
        rule = (struct value_rule){0, 1};
    struct value_report report;
    TRY(array_check(labels, &rule, &report, error));
    *largest = report.largest;
    if (!report.is_broken)
        return EBB_OK;
    error_set(error, EBB_INVALID, "%s: the label %.15g of sample %llu is out of range. ",
              labels->name, report.value, (unsigned long long)report.sample);
    if (!classes)
        error_append(error, "Labels must be %s", loss == EBB_LOSS_BCE ? "from 0 to 1" : "finite");
    else if (classes == MAX_CLASSES)
        error_append(error, "Classes are whole numbers from 0 to %d", MAX_CLASSES - 1);
    else
        error_append(error,
                     "The model has %lld classes, so labels are whole numbers from 0 to %lld, or "
                     "%d to be ignored%s",
                     (long long)classes, (long long)classes - 1, IGNORED_LABEL,
                     report.value >= (double)classes ? SPELLED(". For more classes, use --new-head")
                                                     : "");
    return EBB_INVALID;
}

static struct array synthesize(const ebb_data *data, const struct data_target *target,
                               int64_t classes)
{
    uint64_t key = random_bits(data->seed, data->input_count + (size_t)(target - data->targets));
    if (classes || target->loss == EBB_LOSS_BCE)
        return array_of_integers(key, classes && !target->output->has_soft_labels ? classes : 2);
    return array_of_noise(key);
}

static ebb_status bind_input_as_labels(ebb_data *data, struct data_target *target,
                                       const struct model *model, ebb_error *error)
{
    target->labels = &data->inputs[data->main_slot];
    target->loss = target->loss == EBB_LOSS_AUTO ? EBB_LOSS_MSE : target->loss;
    struct step_interface interface;
    TRY(step_describe_output(model, target->output, target->loss, &interface, error));
    struct shape given = sample_shape(&target->labels->array.shape);
    if (interface.classes || target->labels->dtype != DTYPE_F32)
        return fail(error, EBB_INVALID,
                    "--target input needs a model that takes floats, and --loss mse, l1 or bce");
    if (!sample_fits(&given, &interface.labels))
        return fail(error, EBB_INVALID,
                    "--target input needs a model whose output has its input's shape, %s, and this "
                    "one's is %s. zoo:autoencoder is such a model",
                    format_shape(&given).text, format_shape(&interface.output).text);
    return EBB_OK;
}

/* Data that is only scored must be like the run's. */
static bool are_soft(const ebb_data *data, const struct data_target *target,
                     const struct model *model, const struct step_interface *interface)
{
    const struct ebb_data_options *options = data->request->options;
    struct shape given = sample_shape(&target->own_labels.array.shape), output = interface->output;
    return interface->classes > 1 && sample_fits(&given, &output) &&
           !(model->has_met_labels && (options->held_out || options->part_from > 0));
}

/* Labels that are generated, or are the tokens themselves, have no shape or values to tell more. */
static ebb_status describe_for_labels(ebb_data *data, struct data_target *target,
                                      const struct model *model, struct step_interface *interface,
                                      ebb_error *error)
{
    TRY(step_describe_output(model, target->output, target->loss, interface, error));
    target->own_labels.dtype = interface->label_dtype;
    if (!target->own_labels.array.read || !interface->classes)
        return EBB_OK;
    if (target->loss == EBB_LOSS_CROSS_ENTROPY && are_soft(data, target, model, interface)) {
        target->output->has_soft_labels = true;
        TRY(step_describe_output(model, target->output, target->loss, interface, error));
        target->own_labels.dtype = interface->label_dtype;
    }
    if (target->loss == EBB_LOSS_CROSS_ENTROPY && !target->output->has_soft_labels)
        TRY(follow_label_shape(target, model, interface, error));
    size_t named = named_classes(data, target);
    if (named && interface->classes > 1 && (int64_t)named != interface->classes)
        return fail(error, EBB_INVALID,
                    "%s has %zu class%s, and the model has %lld. Train with --new-head, which "
                    "replaces its last layer by one that fits",
                    data->catalog.path, named, named == 1 ? "" : "es",
                    (long long)interface->classes);
    return EBB_OK;
}

ebb_status data_bind_labels(ebb_data *data, struct data_target *target, const struct model *model,
                            ebb_error *error)
{
    if (target == data->targets &&
        (data->catalog.targets_input || data->request->options->targets_input))
        return bind_input_as_labels(data, target, model, error);
    struct member *member = target->member;
    if (member)
        TRY(data_take(data, member, &target->own_labels, error));
    bool may_choose = target->loss == EBB_LOSS_AUTO;
    if (may_choose)
        TRY(choose_loss(data, target, model, error));
    struct column *tokens = &data->inputs[data->main_slot];
    bool uses_tokens = !member && target->loss == EBB_LOSS_CAUSAL_LM && tokens->dtype == DTYPE_I64;
    if (!member && !uses_tokens && !data->is_synthetic)
        return fail_no_labels(&data->catalog, error);

    struct step_interface interface;
    TRY(describe_for_labels(data, target, model, &interface, error));
    target->classes = interface.classes;
    if (interface.classes)
        target->class_stride = (uint64_t)shape_product(
            &interface.output, interface.ending.class_axis, interface.output.rank);
    target->labels = uses_tokens ? tokens : &target->own_labels;
    if (uses_tokens)
        data->padding_mask = data->attention_mask;
    struct array *labels = &target->labels->array;
    if (!labels->read)
        data_generate(data, synthesize(data, target, interface.classes), &interface.labels,
                      target->labels);
    if (check_shape(labels, &interface, error) != EBB_OK) {
        struct shape sample = sample_shape(&tokens->array.shape);
        if (sample_fits(&sample, &interface.output))
            error_append(error, ". A model that rebuilds its input takes --target input");
        return EBB_INVALID;
    }
    if (data->is_synthetic) {
        if (uses_tokens)
            labels->period = MIN(labels->period, interface.classes);
        return EBB_OK;
    }
    if (interface.classes && interface.label_dtype == DTYPE_F32)
        return data_check_probabilities(data, target, error);
    double largest;
    TRY(check_values(labels, target->loss, interface.classes, &largest, error));
    if (interface.classes && member)
        TRY(follow_tokens(data, target, model, &interface, may_choose, error));
    if (!interface.classes)
        return EBB_OK;
    TRY(data_require_label(data, target, error));
    return data_tell_of_untrained_classes(data, target, interface.classes, error);
}

static ebb_status count_classes(const struct ebb_data_options *options,
                                const struct catalog *catalog, struct array *labels,
                                int64_t *classes, ebb_error *error)
{
    *classes = (int64_t)catalog->classes.count;
    if (*classes == 1 && !catalog->boxes)
        return fail(error, EBB_INVALID, "%s has one class, '%s', and a head needs two or more%s",
                    catalog->path, catalog->classes.items[0],
                    catalog->is_photos ? ". Boxes are read as Pascal VOC, YOLO or COCO" : "");
    if (*classes)
        return EBB_OK;
    struct member *member = catalog_find_labels(catalog, catalog_find_samples(catalog));
    if (!member)
        return fail_no_labels(catalog, error);
    TRY(catalog_take(catalog, member, labels, error));
    if (options->loss == EBB_LOSS_CROSS_ENTROPY && labels->shape.rank == 2 &&
        labels->shape.dims[1] > 1 && dtype_is_float(labels->dtype)) {
        *classes = labels->shape.dims[1]; /* they are soft labels */
        return EBB_OK;
    }
    double largest;
    ebb_status status = check_values(labels, EBB_LOSS_CROSS_ENTROPY, MAX_CLASSES, &largest, error);
    if (status == EBB_INVALID && dtype_is_float(labels->dtype))
        error_append(error, ". A new head is sized by counting classes, and these labels look like "
                            "the targets of a regression. Leave out --new-head, and export the "
                            "model with a last layer of their size");
    TRY(status);
    if (largest < 1)
        return fail(error, EBB_INVALID, "%s names fewer than two classes", labels->name);
    *classes = (int64_t)largest + 1;
    return EBB_OK;
}

ebb_status ebb_data_count_classes(const char *path, const struct ebb_data_options *options,
                                  int64_t *classes, ebb_error *error)
{
    if (!path || !classes)
        return fail(error, EBB_INVALID, "%s was given a NULL pointer", __func__);
    if (!strcmp(path, SYNTHETIC_PATH))
        return fail(error, EBB_INVALID,
                    "synthetic data takes its classes from the model, and so cannot size a new "
                    "head. Give real data, or keep the model's head");
    struct ebb_data_options chosen;
    struct source_request request;
    TRY(data_make_request(path, NULL, options, &chosen, &request, error));
    struct catalog catalog = {0};
    struct array labels = {0};
    ebb_status status = source_open(&request, &catalog, error);
    if (status == EBB_OK)
        status = count_classes(&chosen, &catalog, &labels, classes, error);
    array_close(&labels);
    catalog_close(&catalog);
    return status;
}
