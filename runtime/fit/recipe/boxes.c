/*
 * Photos with boxes. The backbone's first stages stay as they are: they have the largest maps, and
 * what they know of edges and textures suits any photo.
 */
#include "base/sizes.h"
#include "model/detection/backbone.h"
#include "model/detection/detector.h"
#include "model/layers.h"
#include "runtime/fit/recipe/common.h"
#include "runtime/fit/recipe/layers.h"

#include <inttypes.h>
#include <math.h>

#define VALIDATION_SHARE 0.15
#define LEAST_PHOTOS_TO_VALIDATE 20
#define BATCH 8
#define CLIP_NORM 10

/* The input's longer side gives the smaller boxes this many pixels a side, within two limits. */
#define SMALL_BOX_PIXELS 24
#define LEAST_SIDE 320
#define MOST_SIDE 640

#define FROZEN_STAGE 2 /* a stride of 4 */
#define MOST_TRAINED_WEIGHTS UINT64_C(12000000)

#define TUNING_STEPS 1000
#define FRESH_STEPS 4000
#define LEAST_EPOCHS 12
#define MOST_EPOCHS 150

/* A new pyramid takes longer to settle than new last layers do. */
#define PYRAMID_FIRST_STEPS 200
#define CLASSES_FIRST_STEPS 100
#define HEAD_RATE 4e-3

/* The rate for layers with BatchNorm, as a share of their weights' size, and its limits. */
#define RELATIVE_RATE 0.02
#define LEAST_RATE 1e-3
#define MOST_RATE 3e-3
#define RATE_WITHOUT_NORMS 2e-4

enum new_part { NEW_NOTHING, NEW_CLASSES, NEW_PYRAMID };

static enum new_part choose_detector_head(struct brief *brief)
{
    const struct arguments *given = brief->recipe->given;
    struct detector detector;
    if (!model_find_detector(brief->facts->model, &detector)) {
        recipe_switch_on(brief->recipe, "--new-head",
                         "a pyramid and a head for boxes take the classifier's place");
        return NEW_PYRAMID;
    }
    enum class_names names = brief->data.names;
    bool fits = names == NAMES_OF_MODEL ||
                (names == NAMES_ABSENT && (int64_t)brief->data.counts.count == detector.classes);
    if (!fits && !given->keep_head)
        recipe_switch_on(brief->recipe, "--new-head",
                         "the model's classes are not the data's; --keep-head keeps them");
    return brief->recipe->arguments.new_head ? NEW_CLASSES : NEW_NOTHING;
}

static int in_grains(double pixels)
{
    return DETECTOR_GRAIN * (int)fmax(ceil(pixels / DETECTOR_GRAIN - 0.01), 1);
}

/* Small photos are at most doubled, and the input has their shape, so little of it is padding. */
static void choose_size(struct brief *brief)
{
    const struct box_survey *boxes = &brief->data.boxes;
    double wanted = boxes->small_side > 0 ? SMALL_BOX_PIXELS / boxes->small_side : LEAST_SIDE;
    wanted = fmin(fmax(wanted, LEAST_SIDE), MOST_SIDE);
    if (boxes->photo_side > 0)
        wanted = fmin(wanted, 2 * boxes->photo_side);
    double aspect = boxes->photo_aspect > 0 ? boxes->photo_aspect : 1;
    int longer = in_grains(wanted), shorter = in_grains(longer * fmin(aspect, 1 / aspect));
    recipe_choose(brief->recipe, "--image-size", "by the shape of the photos, and the small boxes",
                  "%dx%d", aspect >= 1 ? longer : shorter, aspect >= 1 ? shorter : longer);
}

/* A detector of ours has BatchNorm in its pyramid, whether or not its backbone has. */
static enum norms backbone_norms(const struct brief *brief)
{
    const struct model *model = brief->facts->model;
    size_t convolutions = 0, norms = 0;
    FOR_EACH (node, &model->nodes) {
        convolutions += model_node_is(*node, "Conv");
        norms += model_node_is(*node, "BatchNormalization") && is_in_training_mode(model, *node);
    }
    return brief->recipe->given->freeze_norm || 2 * norms < convolutions ? NORMS_FIXED
                                                                         : norms_of(model);
}

static ebb_status choose_layers(struct brief *brief, uint64_t *weights, ebb_error *error)
{
    bool is_fresh = model_is_fresh(brief->facts->model);
    TRY(backbone_weights_after(brief->facts->model, is_fresh ? 0 : FROZEN_STAGE, weights, error));
    if (is_fresh || !recipe_chooses_weights(brief->recipe))
        return EBB_OK;
    *weights = MAX(MIN(*weights, MOST_TRAINED_WEIGHTS), 1);
    recipe_choose(brief->recipe, "--train-last",
                  "the first layers stay as they are; --train '*' trains all", "%" PRIu64,
                  *weights);
    return EBB_OK;
}

/* A length that the user gives includes these epochs, and they take a quarter of it at most. */
static void choose_head_first(struct brief *brief, uint64_t steps, uint64_t epoch_steps)
{
    const struct arguments *given = brief->recipe->given;
    uint64_t epochs = epochs_for(steps, epoch_steps, 1, 20);
    if (given->epochs)
        epochs = MIN(epochs, given->epochs / 4);
    if (given->steps)
        epochs = MIN(epochs, given->steps / epoch_steps / 4);
    if (epochs > 0 && recipe_chooses_weights(brief->recipe))
        recipe_choose(brief->recipe, "--head-epochs", "what is new trains alone at first",
                      "%" PRIu64, epochs);
    if (brief->recipe->arguments.head_epochs)
        choose_rate(brief, "--head-lr", HEAD_RATE, "for those epochs");
}

/*
 * With BatchNorm, one rate suits the backbone and a new pyramid. Without it the backbone bears far
 * less than new layers need, so those get a start of their own.
 */
static ebb_status choose_rates(struct brief *brief, enum new_part head, uint64_t epoch_steps,
                               ebb_error *error)
{
    enum norms norms = backbone_norms(brief);
    if (norms == NORMS_SLOW)
        recipe_switch_on(brief->recipe, "--freeze-norm",
                         "the backbone's running statistics would not keep up");
    if (norms == NORMS_LIVE) {
        double size;
        TRY(measure_weights(brief->facts->model, &size, error));
        choose_rate(brief, "--lr", fmax(LEAST_RATE, fmin(MOST_RATE, RELATIVE_RATE * size)),
                    "by the size of the backbone's weights");
        return EBB_OK;
    }
    if (head != NEW_NOTHING)
        choose_head_first(brief, head == NEW_PYRAMID ? PYRAMID_FIRST_STEPS : CLASSES_FIRST_STEPS,
                          epoch_steps);
    choose_rate(brief, "--lr", RATE_WITHOUT_NORMS,
                "for pretrained layers without BatchNorm's help");
    return EBB_OK;
}

static ebb_status make(struct brief *brief, ebb_error *error)
{
    struct recipe *recipe = brief->recipe;
    const struct model *model = brief->facts->model;
    TRY(model_refuse_other_detector(model, error));
    enum new_part head = choose_detector_head(brief);
    if (head == NEW_PYRAMID)
        choose_size(brief);
    TRY(choose_validation(brief, VALIDATION_SHARE, LEAST_PHOTOS_TO_VALIDATE, error));
    uint64_t epoch_steps = choose_batch(brief, BATCH), weights;
    TRY(choose_layers(brief, &weights, error));
    TRY(choose_rates(brief, head, epoch_steps, error));
    recipe_choose(recipe, "--clip-norm", "a batch with few objects takes no larger a step", "%d",
                  CLIP_NORM);
    if (!recipe->given->no_augment)
        recipe_switch_on(recipe, "--augment",
                         "photos are mirrored, zoomed and shaded; see --no-flip and --no-augment");
    uint64_t most = MAX(affordable_epochs(weights, MOST_EPOCHS), LEAST_EPOCHS);
    uint64_t epochs = epochs_for(model_is_fresh(model) ? FRESH_STEPS : TUNING_STEPS, epoch_steps,
                                 LEAST_EPOCHS, most);
    /* mAP on a few photos is noisy, and gains most while the rate falls. */
    choose_length(brief, recipe->arguments.head_epochs + epochs, epochs - epochs / 4);
    return EBB_OK;
}

ebb_status recipe_for_boxes(struct recipe *recipe, const struct recipe_facts *facts,
                            ebb_error *error)
{
    return brief_run(recipe, facts, make, error);
}
