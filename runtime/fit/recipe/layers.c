#include "runtime/fit/recipe/layers.h"

#include "base/sizes.h"
#include "model/formats/formats.h"
#include "model/layers.h"
#include "runtime/fit/median.h"

#include <math.h>

#define SAMPLED_WEIGHTS 1024

/* Running statistics that keep more of their past lag behind a run of a few hundred steps. */
#define SLOWEST_NORM_MOMENTUM 0.95

enum norms norms_of(const struct model *model)
{
    FOR_EACH (node, &model->nodes) {
        if (!model_node_is(*node, "BatchNormalization") || !is_in_training_mode(model, *node))
            continue;
        const struct attribute *momentum = model_attribute(*node, "momentum");
        return momentum && momentum->floats && *momentum->floats > SLOWEST_NORM_MOMENTUM
                   ? NORMS_SLOW
                   : NORMS_LIVE;
    }
    return NORMS_FIXED;
}

ebb_status measure_weights(const struct model *model, double *size, ebb_error *error)
{
    struct median sizes = {0};
    FOR_EACH (node, &model->nodes) {
        struct layer layer;
        if (!layer_is_convolution(*node, &layer) || !dtype_is_float(layer.weight->dtype))
            continue;
        float values[SAMPLED_WEIGHTS];
        size_t count = (size_t)MIN(shape_elements(&layer.weight->shape), SAMPLED_WEIGHTS);
        TRY(payload_read(model, layer.weight, 0, 0, count, DTYPE_F32, values, error));
        double squares = 0;
        for (size_t i = 0; i < count; i++)
            squares += (double)values[i] * values[i];
        if (isfinite(squares) && squares > 0)
            median_add(&sizes, sqrt(squares / (double)count));
    }
    *size = median_value(&sizes);
    return EBB_OK;
}
