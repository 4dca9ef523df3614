/* The types and shapes of the arrays that a trainer takes and gives. */
#include "base/sizes.h"
#include "model/step/step.h"
#include "runtime/train/trainer.h"

static struct ebb_tensor_info of_samples(const char *name, enum dtype dtype, enum ebb_role role,
                                         int rank, const int64_t *dims)
{
    struct ebb_tensor_info info = {sizeof info,      name,         .role = role,
                                   .rank = rank + 1, .dims = {-1}, .torch_name = name};
    info.type = dtype == DTYPE_I64 ? EBB_INTEGER : dtype == DTYPE_BOOL ? EBB_BOOL : EBB_FLOAT;
    for (int axis = 0; axis < rank; axis++)
        info.dims[axis + 1] = dims[axis];
    return info;
}

bool ebb_trainer_input(const ebb_trainer *trainer, size_t index, struct ebb_tensor_info *info)
{
    const struct model *model = trainer->engine.model;
    if (index >= model->inputs.count)
        return false;
    const struct model_tensor *input = model->inputs.items[index];
    int64_t dims[EBB_MAX_RANK] = {0};
    for (int axis = 1; axis < input->shape.rank; axis++)
        dims[axis - 1] = model_dim_or_default(input, axis);
    struct ebb_tensor_info whole = of_samples(input->name, dtype_computed(input->dtype),
                                              EBB_ROLE_INPUT, input->shape.rank - 1, dims);
    sized_struct_write(info, &whole, sizeof whole);
    return true;
}

void ebb_trainer_output(const ebb_trainer *trainer, struct ebb_tensor_info *info)
{
    const struct ebb_forecast *forecast = &trainer->engine.forecast;
    struct ebb_tensor_info whole =
        of_samples(model_main_output(trainer->engine.model)->name, DTYPE_F32, EBB_ROLE_OUTPUT,
                   forecast->output_rank, forecast->output_dims);
    sized_struct_write(info, &whole, sizeof whole);
}

ebb_status ebb_trainer_target(const ebb_trainer *trainer, size_t index,
                              struct ebb_tensor_info *info, ebb_error *error)
{
    const struct model *model = trainer->engine.model;
    const struct targets *targets = &trainer->targets;
    struct ebb_tensor_info whole = {sizeof whole};
    if (index < targets->count && !output_is_loss(model, targets->outputs[index])) {
        struct step_interface interface = {0};
        TRY(step_describe_output(model, targets->outputs[index], targets->losses[index], &interface,
                                 error));
        whole = of_samples(targets->outputs[index]->name, interface.label_dtype, EBB_ROLE_INPUT,
                           interface.labels.rank, interface.labels.dims);
    }
    sized_struct_write(info, &whole, sizeof whole);
    return EBB_OK;
}
