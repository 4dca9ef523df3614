/* Classifying text with a pretrained encoder. */
#include "runtime/fit/recipe/common.h"

#define VALIDATION_SHARE 0.15
#define LEAST_SENTENCES_TO_VALIDATE 40
#define BATCH 16
#define STEPS 400
#define LEAST_EPOCHS 3
#define MOST_EPOCHS 12
#define PATIENCE 3

/* A narrow encoder needs a higher rate than BERT's 5e-5, and bears it. */
#define NARROW_PARAMETERS 40000000

static uint64_t count_parameters(const struct model *model)
{
    uint64_t count = 0;
    FOR_EACH (tensor, &model->stored)
        count += (uint64_t)shape_elements(&(*tensor)->shape);
    return count;
}

static ebb_status make(struct brief *brief, ebb_error *error)
{
    const struct model *model = brief->facts->model;
    const struct arguments *given = brief->recipe->given;
    uint64_t parameters = count_parameters(model);
    bool has_adapters = given->lora_rank || given->adapter;
    choose_head(brief);
    TRY(choose_validation(brief, VALIDATION_SHARE, LEAST_SENTENCES_TO_VALIDATE, error));
    choose_class_weights(brief);
    uint64_t epoch_steps = choose_batch(brief, BATCH);
    if (model_is_fresh(model))
        choose_rate(brief, "--lr", 1e-3, "for a model that starts at random");
    else if (has_adapters)
        choose_rate(brief, "--lr", 5e-4, "for adapters on a pretrained encoder");
    else
        choose_rate(brief, "--lr", parameters < NARROW_PARAMETERS ? 1e-4 : 5e-5,
                    "for a pretrained encoder of this size");
    uint64_t most = has_adapters ? MOST_EPOCHS : affordable_epochs(parameters, MOST_EPOCHS);
    choose_length(brief, epochs_for(STEPS, epoch_steps, LEAST_EPOCHS, most), PATIENCE);
    return EBB_OK;
}

ebb_status recipe_for_sentences(struct recipe *recipe, const struct recipe_facts *facts,
                                ebb_error *error)
{
    return brief_run(recipe, facts, make, error);
}
