/*
 * Photos, with classes or with masks. A pretrained model first trains its head alone, since the
 * gradients of a random head would undo what the layers under it have learned.
 */
#include "base/sizes.h"
#include "model/edit/depth.h"
#include "model/handle.h"
#include "runtime/fit/recipe/common.h"
#include "runtime/fit/recipe/layers.h"

#include <inttypes.h>
#include <math.h>

#define VALIDATION_SHARE 0.15
#define LEAST_PHOTOS_TO_VALIDATE 20

/* With AdamW's moments these take 144 MB, in RAM and in a checkpoint. ResNet-18 has fewer. */
#define MOST_TRAINED_WEIGHTS UINT64_C(12000000)

#define FRESH_STEPS 3000
#define HEAD_ALONE_STEPS 150

/* The rate for layers with BatchNorm, as a share of their weights' size, and its limits. */
#define RELATIVE_RATE 0.008
#define LEAST_TUNING_RATE 1e-4
#define MOST_TUNING_RATE 2e-3

/* The same for layers whose BatchNorm is frozen. More makes some runs of a small model collapse. */
#define STEADY_RATE 2e-3
#define LEAST_STEADY_RATE 5e-5
#define MOST_STEADY_RATE 5e-4

struct style {
    uint64_t batch;
    uint64_t least_photos; /* to train more than the head */
    uint64_t head_steps, tuning_steps, least_tuning_epochs;
    bool freezes_norms;
};

/*
 * A classifier's head trains on cached features, so its steps cost next to nothing. A mask has a
 * label for each pixel, so a few bear much training.
 */
static const struct style classifying = {16, 64, 150, 220, 2, true},
                          segmenting = {8, 0, 64, 600, 4, false};

static bool matches_any(const struct model_tensor *tensor, const word_list *globs)
{
    FOR_EACH (glob, globs)
        if (model_tensor_matches(tensor, *glob))
            return true;
    return false;
}

/* The weights under the head that the user's globs leave to train. */
static uint64_t body_weights(const struct brief *brief)
{
    const struct arguments *given = brief->recipe->given;
    struct head_weights head = model_head_weights(brief->facts->model);
    uint64_t elements = 0;
    FOR_EACH (item, &brief->facts->model->stored) {
        const struct model_tensor *tensor = *item;
        bool is_chosen = given->train.count ? matches_any(tensor, &given->train) : !tensor->frozen;
        if (tensor->role == ROLE_PARAMETER && is_chosen && !matches_any(tensor, &given->freeze) &&
            tensor != head.weight && tensor != head.bias)
            elements += (uint64_t)shape_elements(&tensor->shape);
    }
    return elements;
}

/* A mirror changes the class of an arrow, a digit or a left hand, so that is left to the user. */
static void choose_augmenting(struct brief *brief)
{
    struct recipe *recipe = brief->recipe;
    if (recipe->given->no_augment || recipe->given->augment || !brief->data.label_elements)
        return;
    recipe_switch_on(recipe, "--augment",
                     "photos are cropped and shaded; --no-augment leaves them");
    recipe_switch_on(recipe, "--no-flip",
                     "a mirror may change a class; give --augment to mirror too");
}

/* Adam moves a score by the rate for each feature, so a wider layer takes a lower one. */
static double head_rate(const struct model *model)
{
    struct head_weights head = model_head_weights(model);
    double features =
        head.width ? (double)shape_elements(&head.weight->shape) / (double)head.width : 512;
    return fmin(1e-2, 5e-3 * sqrt(512 / features));
}

static void train_fresh_model(struct brief *brief, uint64_t epoch_steps)
{
    choose_augmenting(brief);
    choose_rate(brief, "--lr", 1e-3, "for weights that start at random");
    uint64_t epochs =
        epochs_for(FRESH_STEPS, epoch_steps, 5, affordable_epochs(body_weights(brief), 400));
    choose_length(brief, epochs, MAX(epochs / 3, 5));
}

static void train_head_alone(struct brief *brief, uint64_t epoch_steps)
{
    struct recipe *recipe = brief->recipe;
    if (recipe_chooses_weights(recipe))
        recipe_choose(recipe, "--train-last",
                      "too few photos to train more than the head; --train '*' trains all", "1");
    recipe_switch_on(recipe, "--freeze-norm", "the layers under the head stay as they are");
    choose_rate(brief, "--lr", head_rate(brief->facts->model), "for the head");
    uint64_t epochs = epochs_for(HEAD_ALONE_STEPS, epoch_steps, 3, 50);
    choose_length(brief, epochs, MAX(epochs / 3, 5));
}

/*
 * BatchNorm undoes the size of a layer's weights, so what counts is how far a step moves them
 * beside that size. It differs much among pretrained models: timm's a1 ResNets have 0.25, and its
 * small MobileNetV3 0.03.
 *
 * The statistics of a few photos differ from those that the head has learned its features under, so
 * training them first throws much of that away. A rate or weights that the user names may count on
 * BatchNorm's help, and keep it.
 */
static ebb_status choose_tuning_rate(struct brief *brief, const struct style *style,
                                     ebb_error *error)
{
    const struct arguments *given = brief->recipe->given;
    enum norms norms = given->freeze_norm ? NORMS_FIXED : norms_of(brief->facts->model);
    if (norms == NORMS_SLOW)
        recipe_switch_on(brief->recipe, "--freeze-norm",
                         "the model's running statistics would not keep up");
    double size = 0;
    if (norms == NORMS_LIVE)
        TRY(measure_weights(brief->facts->model, &size, error));
    if (given->lora_rank || given->adapter) {
        choose_rate(brief, "--lr", 1e-3, "for adapters");
    } else if (norms == NORMS_LIVE && style->freezes_norms &&
               recipe_chooses_weights(brief->recipe) && recipe_is_open(brief->recipe, "--lr")) {
        recipe_switch_on(brief->recipe, "--freeze-norm",
                         "the pretrained statistics stay; --train '*' trains them too");
        choose_rate(brief, "--lr",
                    fmax(LEAST_STEADY_RATE, fmin(MOST_STEADY_RATE, STEADY_RATE * size)),
                    "by the size of the pretrained weights");
    } else if (norms == NORMS_LIVE) {
        choose_rate(brief, "--lr",
                    fmax(LEAST_TUNING_RATE, fmin(MOST_TUNING_RATE, RELATIVE_RATE * size)),
                    "by the size of the pretrained weights");
    } else {
        choose_rate(brief, "--lr", 5e-5, "for pretrained layers without BatchNorm's help");
    }
    return EBB_OK;
}

/* A length that the user gives includes them, and they take a quarter of it at most. */
static uint64_t choose_head_epochs(struct brief *brief, const struct style *style,
                                   uint64_t epoch_steps)
{
    const struct arguments *given = brief->recipe->given;
    uint64_t epochs = epochs_for(style->head_steps, epoch_steps, 1, 20);
    if (given->epochs)
        epochs = MIN(epochs, given->epochs / 4);
    if (given->steps)
        epochs = MIN(epochs, given->steps / epoch_steps / 4);
    if (epochs > 0)
        recipe_choose(brief->recipe, "--head-epochs", "the head trains alone at first", "%" PRIu64,
                      epochs);
    return brief->recipe->arguments.head_epochs;
}

static ebb_status train_layers(struct brief *brief, const struct style *style,
                               bool is_head_untrained, uint64_t epoch_steps, ebb_error *error)
{
    struct recipe *recipe = brief->recipe;
    uint64_t weights = recipe->given->lora_rank || recipe->given->adapter ? 0 : body_weights(brief);
    if (recipe_chooses_weights(recipe) && weights > MOST_TRAINED_WEIGHTS) {
        weights = MOST_TRAINED_WEIGHTS;
        recipe_choose(recipe, "--train-last", "the last layers train; --train '*' trains all",
                      "%" PRIu64, weights);
    }
    uint64_t head_epochs = is_head_untrained && recipe_chooses_weights(recipe)
                               ? choose_head_epochs(brief, style, epoch_steps)
                               : recipe->given->head_epochs;
    if (head_epochs)
        choose_rate(brief, "--head-lr", head_rate(brief->facts->model), "for those epochs");
    TRY(choose_tuning_rate(brief, style, error));
    choose_augmenting(brief);
    uint64_t epochs = epochs_for(style->tuning_steps, epoch_steps, style->least_tuning_epochs,
                                 affordable_epochs(weights, 30));
    /* The layers often beat the head alone only once their rate has fallen. */
    choose_length(brief, head_epochs + epochs, MAX(epochs - epochs / 4, 5));
    return EBB_OK;
}

static bool is_head_alone(const struct brief *brief, const struct style *style)
{
    const struct arguments *given = brief->recipe->given;
    if (given->lora_rank || given->adapter)
        return false;
    struct head_weights head = model_head_weights(brief->facts->model);
    /* The head may yet be replaced, and any has at least one weight for each feature. */
    uint64_t features = (uint64_t)(shape_elements(&head.weight->shape) / MAX(head.width, 1));
    if (given->train_last)
        return head.width && given->train_last <= features;
    return recipe_chooses_weights(brief->recipe) ? brief->trained_samples < style->least_photos
                                                 : body_weights(brief) == 0;
}

static ebb_status make(struct brief *brief, ebb_error *error)
{
    const struct style *style = brief->facts->kind == EBB_DATA_MASKS ? &segmenting : &classifying;
    const struct model *model = brief->facts->model;
    bool is_head_untrained = choose_head(brief);
    TRY(choose_validation(brief, VALIDATION_SHARE, LEAST_PHOTOS_TO_VALIDATE, error));
    choose_class_weights(brief);
    uint64_t epoch_steps = choose_batch(brief, style->batch);
    bool has_head = brief->data.label_elements && model_head_weights(model).weight;
    if (model_is_fresh(model))
        train_fresh_model(brief, epoch_steps);
    else if (has_head && is_head_alone(brief, style))
        train_head_alone(brief, epoch_steps);
    else
        return train_layers(brief, style, is_head_untrained, epoch_steps, error);
    return EBB_OK;
}

ebb_status recipe_for_photos(struct recipe *recipe, const struct recipe_facts *facts,
                             ebb_error *error)
{
    return brief_run(recipe, facts, make, error);
}
