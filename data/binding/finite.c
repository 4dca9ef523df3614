/* Finds a sample that is not finite before any time is spent on training. */
#include "data/binding/data.h"

#include "base/sizes.h"

#include <float.h>
#include <string.h>

static bool is_one_of(const struct model_node *node, const char *const *types)
{
    while (*types && strcmp(node->op_type, *types) != 0)
        types++;
    return *types;
}

/* A mask may hold infinities, and a model may fill in missing values or clip its input. */
static bool may_be_infinite(const struct model *model, const struct model_tensor *input)
{
    static const char *const tests[] = {"IsNaN", "IsInf", NULL};
    static const char *const filters[] = {"Where", "Equal", "Clip", "Max", "Min", NULL};
    FOR_EACH (entry, &model->nodes) {
        const struct model_node *node = *entry;
        if (is_one_of(node, tests))
            return true;
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] == input && is_one_of(node, filters))
                return true;
    }
    return strcasestr(input->name, "mask");
}

/* A large array is read through only if every epoch scores all of it anyway. */
static bool is_worth_a_pass(const ebb_data *data, const struct array *array)
{
    const struct ebb_data_options *options = data->request->options;
    return (array->file.name || array->borrowed) && dtype_is_float(array->dtype) &&
           !data->catalog.is_photos &&
           (array_bytes(array) <= QUICK_PASS_BYTES || (options->validation && options->held_out));
}

ebb_status data_check_finite(const ebb_data *data, const struct model *model, ebb_error *error)
{
    for (size_t slot = 0; slot < data->input_count; slot++) {
        const struct array *array = &data->inputs[slot].array;
        if (!is_worth_a_pass(data, array) || may_be_infinite(model, model->inputs.items[slot]))
            continue;
        struct value_report report;
        TRY(array_check(array, &(struct value_rule){-FLT_MAX, FLT_MAX}, &report, error));
        if (report.is_broken)
            return fail(error, EBB_INVALID,
                        "%s: sample %llu holds %g, and the model takes finite 32-bit numbers. "
                        "Remove the sample, or fill in its value",
                        array->name, (unsigned long long)report.sample, report.value);
    }
    return EBB_OK;
}
