/* Classifying text with a pretrained encoder. */
#include "runtime/fit/recipe/common.h"

#define VALIDATION_SHARE 0.15
#define LEAST_SENTENCES_TO_VALIDATE 40
#define BATCH 16
#define STEPS 400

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
    choose_head(brief);
    TRY(choose_validation(brief, VALIDATION_SHARE, LEAST_SENTENCES_TO_VALIDATE, error));
    choose_class_weights(brief);
    uint64_t epoch_steps = choose_batch(brief, BATCH);
    if (model_is_fresh(model))
        choose_rate(brief, "--lr", 1e-3, "for a model that starts at random");
    else if (given->lora_rank || given->adapter)
        choose_rate(brief, "--lr", 5e-4, "for adapters on a pretrained encoder");
    else
        choose_rate(brief, "--lr", count_parameters(model) < NARROW_PARAMETERS ? 1e-4 : 5e-5,
                    "for a pretrained encoder of this size");
    choose_length(brief, epochs_for(STEPS, epoch_steps, 3, 12), 3);
    return EBB_OK;
}

ebb_status recipe_for_sentences(struct recipe *recipe, const struct recipe_facts *facts,
                                ebb_error *error)
{
    return brief_run(recipe, facts, make, error);
}
