/* Opens a job's model, and edits it as the flags and the recipe say. */
#include "runtime/fit/setup/setup.h"

#include "model/detection/detector.h"
#include "model/edit/depth.h"
#include "model/edit/output_scale.h"
#include "model/formats/tokenizer_files.h"
#include "model/handle.h"
#include "options/lists.h"
#include "options/settings.h"
#include "runtime/fit/recipe/recipe.h"
#include "runtime/fit/setup/hub.h"
#include "runtime/fit/setup/refusal.h"

#include <unistd.h>

static ebb_status open_source(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct ebb_data_options options = setup_data_options(setup);
    TRY(ebb_model_open_for_data(arguments->model, arguments->data, &options, &setup->model, error));
    setup->model_path = setup_lasting_path(setup, arguments->model);
    TRY(model_keep_hub_name(&setup->model->model, setup_model_name(setup), error));
    for (size_t i = 0; ebb_model_data_file(setup->model, i); i++)
        TRY(check_model_file(arguments, ebb_model_data_file(setup->model, i), error));
    if (setup->is_of_version_1)
        TRY(ebb_model_apply_earlier_roles(setup->model, error));
    return arguments->adapter ? ebb_model_load_adapter(setup->model, arguments->adapter, error)
                              : EBB_OK;
}

/* A model that takes its sizes from the data is opened again if the recipe has chosen a window. */
static ebb_status follow_recipe(struct setup *setup, ebb_error *error)
{
    struct ebb_data_options options = setup_data_options(setup);
    if (!setup->recipe->is_settled)
        TRY(recipe_make(setup->recipe, setup->model, &options, error));
    flags_fill_options(setup->arguments, &setup->options);
    if (setup->arguments->window == options.window)
        return EBB_OK;
    ebb_model_close(setup->model);
    free(setup->model_path);
    setup->model = NULL;
    setup->model_path = NULL;
    return open_source(setup, error);
}

static ebb_status scale_output(struct setup *setup, ebb_error *error)
{
    double means[MOST_LABEL_SCALES], deviations[MOST_LABEL_SCALES];
    size_t count;
    TRY(parse_label_scale(setup->arguments->label_scale, means, deviations, MOST_LABEL_SCALES,
                          &count, error));
    return count ? ebb_model_scale_output(setup->model, means, deviations, count, error) : EBB_OK;
}

/* A run that is exported has no data, and tells by its loss. */
static bool has_boxes(const struct setup *setup, const struct ebb_data_options *options)
{
    const char *path = setup->arguments->data;
    return setup->options.loss == EBB_LOSS_DETECTION ||
           (path && ebb_data_kind_of(path, options, setup->model) == EBB_DATA_BOXES);
}

/*
 * A model without a classifier gets one to train, and again when that run is exported. So does one
 * that is to find boxes and is no detector yet.
 */
static ebb_status give_head(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct model *model = &setup->model->model;
    struct ebb_data_options options = setup_data_options(setup);
    options.counting_for = setup->model;
    if (!arguments->data && setup->options.loss == EBB_LOSS_AUTO && model_is_detector(model))
        setup->options.loss = EBB_LOSS_DETECTION;
    bool finds_boxes = has_boxes(setup, &options);
    if (finds_boxes)
        TRY(model_refuse_other_detector(model, error));
    bool lacks_head = finds_boxes ? !model_is_detector(model) : model->lacks_head;
    bool will_train = !setup->options.inference_only && !setup_is_synthetic(setup);
    TRY(model_resize_detector(model, arguments->image_size, error));
    if (!arguments->new_head && !(lacks_head && (will_train || setup->head_classes)))
        return EBB_OK;
    if (setup->head_classes == 0)
        TRY(ebb_data_count_classes(arguments->data, &options, &setup->head_classes, error));
    struct detector_request request = {setup->head_classes, arguments->image_size,
                                       arguments->normalize};
    return finds_boxes ? model_add_detector(model, &request, error)
                       : ebb_model_new_head(setup->model, setup->head_classes, error);
}

/* Only frozen weights are rounded, and a job that trains nothing has no others but adapters. */
static void freeze_for_integers(struct model *model)
{
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->role == ROLE_PARAMETER && !(*tensor)->is_adapter)
            (*tensor)->frozen = true;
}

static ebb_status open_model(struct setup *setup, ebb_error *error)
{
    TRY(open_source(setup, error));
    if (setup->recipe)
        TRY(follow_recipe(setup, error));
    const struct arguments *arguments = setup->arguments;
    TRY(give_head(setup, error));
    if (arguments->lora_rank) {
        double alpha = arguments->lora_alpha ? arguments->lora_alpha : (double)arguments->lora_rank;
        TRY(ebb_model_add_lora(setup->model, (int)arguments->lora_rank, alpha,
                               arguments->lora_targets, error));
    }
    FOR_EACH (glob, &arguments->train)
        TRY(ebb_model_train(setup->model, *glob, error));
    FOR_EACH (glob, &arguments->freeze)
        TRY(ebb_model_freeze(setup->model, *glob, error));
    if (arguments->freeze_norm)
        TRY(ebb_model_freeze_norm(setup->model, error));
    if (arguments->train_last)
        TRY(model_train_last(&setup->model->model, arguments->train_last, error));
    if (setup->options.inference_only && setup->options.precision == EBB_PRECISION_INT8)
        freeze_for_integers(&setup->model->model);
    return arguments->label_scale ? scale_output(setup, error) : EBB_OK;
}

ebb_status setup_open_model(struct setup *setup, ebb_error *error)
{
    TRY(setup_resolve_names(setup, error));
    if (setup->takes_recipe && !setup->recipe && !(setup->recipe = recipe_create(setup->arguments)))
        return fail_memory(error);
    if (setup->recipe) {
        setup->arguments = &setup->recipe->arguments;
        flags_fill_options(setup->arguments, &setup->options);
    }
    struct ebb_data_options options = setup_data_options(setup);
    return refusal_cover_job(setup, NULL, &options, open_model(setup, error), error);
}

ebb_status setup_carry_tokenizer(struct setup *setup, const char *path, ebb_error *error)
{
    if (path && access(path, R_OK) != 0)
        return fail(error, EBB_INVALID,
                    "cannot read the run's tokenizer, %s. If it has moved, give --tokenizer PATH",
                    path);
    return model_set_tokenizer(&setup->model->model, path, error);
}
