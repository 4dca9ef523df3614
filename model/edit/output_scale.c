#include "model/edit/output_scale.h"

#include "model/build.h"
#include "model/handle.h"
#include "model/targets.h"

#include <float.h>
#include <math.h>

/* A saved model is recognised by these names, when it is trained further. */
#define DEVIATIONS "ebbtrain.label_deviations"
#define MEANS "ebbtrain.label_means"
#define STANDARDIZED "ebbtrain.standardized_output"
#define SCALED "ebbtrain.scaled_output"

const struct model_tensor *output_deviations(const struct model_tensor *output)
{
    const struct model_node *sum = output ? output->producer : NULL;
    const struct model_tensor *scaled = model_node_is(sum, "Add") ? model_node_input(sum, 0) : NULL;
    const struct model_tensor *deviations = scaled && model_node_is(scaled->producer, "Mul")
                                                ? model_node_input(scaled->producer, 1)
                                                : NULL;
    bool is_ours = deviations && strcmp(deviations->name, DEVIATIONS) == 0 &&
                   deviations->payload.kind == PAYLOAD_MEMORY && deviations->dtype == DTYPE_F32;
    return is_ours ? deviations : NULL;
}

int64_t output_width(const struct model_tensor *output)
{
    int64_t width = output && output->dtype == DTYPE_F32 && output->shape.rank > 0;
    for (int axis = 1; width && axis < output->shape.rank; axis++)
        width = output->shape.dims[axis] > 0 ? width * output->shape.dims[axis] : 0;
    return width;
}

static ebb_status check(const struct model *model, const struct model_tensor *output,
                        const double *means, const double *deviations, size_t count,
                        ebb_error *error)
{
    if (!output || !output->producer || output->dtype != DTYPE_F32 || output_is_loss(model, output))
        return fail(error, EBB_INVALID, "%s has no float32 output to scale", model->source);
    if (model_find(model, DEVIATIONS))
        return fail(error, EBB_INVALID, "%s scales its output already", model->source);
    int rank = output->shape.rank;
    if (count > MOST_LABEL_SCALES ||
        (count != 1 && (rank < 2 || output->shape.dims[rank - 1] != (int64_t)count)))
        return fail(error, EBB_INVALID,
                    "the output of %s is %s, and takes one mean and deviation, or one for each "
                    "place on its last axis, up to %d; not %zu",
                    model->source, format_shape(&output->shape).text, MOST_LABEL_SCALES, count);
    for (size_t i = 0; i < count; i++)
        if (!(fabs(means[i]) <= FLT_MAX && deviations[i] >= 1e-18 && deviations[i] <= 1e18))
            return fail(error, EBB_INVALID,
                        "a mean must be finite and a deviation from 1e-18 to 1e18, not %g and %g",
                        means[i], deviations[i]);
    return EBB_OK;
}

static ebb_status add_numbers(struct model *model, const char *name, const double *numbers,
                              size_t count, ebb_error *error)
{
    float values[MOST_LABEL_SCALES];
    dtype_convert(DTYPE_F32, values, DTYPE_F64, numbers, count);
    return model_add_constant(model, name, DTYPE_F32, &SHAPE((int64_t)count), values, error);
}

static void exchange_among(struct model_tensor **tensors, size_t count, struct model_tensor *a,
                           struct model_tensor *b)
{
    for (size_t i = 0; i < count; i++)
        tensors[i] = tensors[i] == a ? b : tensors[i] == b ? a : tensors[i];
}

/* The nodes are added after the output, and then the two ends change places, so it keeps its name.
 */
ebb_status ebb_model_scale_output(ebb_model *handle, const double *means, const double *deviations,
                                  size_t count, ebb_error *error)
{
    if (!handle || !means || !deviations)
        return fail_null(error);
    struct model *model = &handle->model;
    struct model_tensor *output = model_main_output(model);
    TRY(check(model, output, means, deviations, count, error));
    TRY(add_numbers(model, DEVIATIONS, deviations, count, error));
    TRY(add_numbers(model, MEANS, means, count, error));
    TRY(model_add_node(model, "Mul", DEVIATIONS "," DEVIATIONS, SCALED, NULL, error));
    model_find(model, SCALED)->producer->inputs[0] = output; /* whose name may hold a comma */
    TRY(model_add_node(model, "Add", SCALED "," MEANS, STANDARDIZED, NULL, error));
    struct model_tensor *inner = model_find(model, STANDARDIZED);
    FOR_EACH (node, &model->nodes) {
        exchange_among((*node)->inputs, (*node)->input_count, output, inner);
        exchange_among((*node)->outputs, (*node)->output_count, output, inner);
    }
    struct model_node *sum = inner->producer;
    inner->producer = output->producer;
    output->producer = sum;
    return EBB_OK;
}
