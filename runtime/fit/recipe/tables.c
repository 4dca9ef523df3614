/* Tables and sensor logs, and the arrays that a model for tables is given in their place. */
#include "base/sizes.h"
#include "model/architectures/zoo.h"
#include "model/targets.h"
#include "options/paths.h"
#include "runtime/fit/recipe/common.h"

#include <inttypes.h>
#include <math.h>

#define VALIDATION_SHARE 0.2
#define LEAST_ROWS_TO_VALIDATE 50
#define STEPS 8000
#define AUTOENCODER ZOO_PREFIX "autoencoder"

/* A window should mostly lie within one state. */
#define WINDOWS_IN_A_RUN 4
#define LEAST_WINDOW 8
#define MOST_WINDOW 32
#define MOST_WINDOW_ELEMENTS 2048

/* Labels within this factor of a deviation of 1, and so many deviations of 0, need no help. */
#define NEAR_STANDARD 5

/* ---- Regression ---- */

/* As data/binding/labels.c will choose the loss. */
static bool is_regression(const struct brief *brief)
{
    const struct data_survey *data = &brief->data;
    const struct arguments *given = brief->recipe->given;
    int64_t width = output_width(model_main_output(brief->facts->model));
    bool has_such_loss = given->loss == EBB_LOSS_MSE || given->loss == EBB_LOSS_L1 ||
                         (given->loss == EBB_LOSS_AUTO && data->has_float_labels);
    return has_such_loss && !given->new_head && width > 0 &&
           (uint64_t)width == data->label_elements;
}

/* Only an ONNX file holds the nodes that give the labels' unit back. */
static bool can_scale_output(const struct brief *brief)
{
    const struct arguments *given = brief->recipe->given;
    const struct model *model = brief->facts->model;
    const struct model_tensor *output = model_main_output(model);
    bool saves_weights_alone =
        given->adapter_out ||
        (given->out && (has_suffix(given->out, ".safetensors") || has_suffix(given->out, ".gguf") ||
                        has_suffix(given->out, "/")));
    bool is_squashed =
        model_node_is_among(output->producer, "Sigmoid Softmax Tanh Relu Clip Softplus Exp");
    return model->outputs.count == 1 && output->shape.rank <= 2 && !output_deviations(output) &&
           brief->data.label_elements <= MOST_LABEL_SCALES && !saves_weights_alone &&
           !is_squashed && !given->no_standardize;
}

static void choose_label_scale(struct brief *brief)
{
    const struct data_survey *data = &brief->data;
    char means[16 * MOST_LABEL_SCALES], deviations[sizeof means];
    int means_length = 0, deviations_length = 0;
    for (size_t i = 0; i < data->label_elements; i++) {
        if (!isfinite(data->means[i]) || !(data->deviations[i] < 1e18))
            return; /* opening the data names the label */
        means_length += snprintf(means + means_length, sizeof means - (size_t)means_length,
                                 "%s%.7g", i ? "," : "", data->means[i]);
        deviations_length +=
            snprintf(deviations + deviations_length, sizeof deviations - (size_t)deviations_length,
                     "%s%.4g", i ? "," : "", data->deviations[i] > 1e-17 ? data->deviations[i] : 1);
    }
    recipe_choose(brief->recipe, "--label-scale",
                  "the labels' mean and deviation; predictions keep their unit", "%s/%s", means,
                  deviations);
}

/* ---- Tables ---- */

/* A state that lasts, such as a rattle, may show only over several rows. */
static void choose_window(struct brief *brief)
{
    const struct model *model = brief->facts->model;
    const struct data_survey *data = &brief->data;
    if (!brief->has_classes || !data->is_series || !zoo_fits_data(model->source) ||
        brief->recipe->given->stride)
        return;
    const struct model_tensor *input = model->inputs.items[0];
    uint64_t columns = (uint64_t)MAX(model_dim_or_default(input, input->shape.rank - 1), 1);
    uint64_t window = MOST_WINDOW;
    while (window * WINDOWS_IN_A_RUN > data->samples / MAX(data->runs, 1) ||
           window * columns > MOST_WINDOW_ELEMENTS)
        window /= 2;
    if (window >= LEAST_WINDOW)
        recipe_choose(brief->recipe, "--window",
                      "the log's states last, so a sample is several rows", "%" PRIu64, window);
}

static ebb_status make_for_table(struct brief *brief, ebb_error *error)
{
    const struct model *model = brief->facts->model;
    bool has_learned_here = model_metadata(model, EBB_TABLE_KEY) != NULL;
    if (!is_regression(brief))
        choose_head(brief);
    else if (!has_learned_here && can_scale_output(brief))
        choose_label_scale(brief);
    choose_window(brief);
    TRY(choose_validation(brief, VALIDATION_SHARE, LEAST_ROWS_TO_VALIDATE, error));
    choose_class_weights(brief);
    uint64_t epoch_steps = choose_batch(brief, EBB_DEFAULT_BATCH);
    if (model_is_fresh(model))
        choose_rate(brief, "--lr", 1e-2, "for a small model that starts at random");
    else
        choose_rate(brief, "--lr", 1e-3, "for a model of a table");
    uint64_t weights = 0;
    FOR_EACH (tensor, &model->stored)
        if (model_tensor_is_trained(*tensor))
            weights += (uint64_t)shape_elements(&(*tensor)->shape);
    uint64_t epochs = epochs_for(STEPS, epoch_steps, 5, affordable_epochs(weights, 200));
    choose_length(brief, epochs, MAX(epochs / 2, 5));
    return EBB_OK;
}

ebb_status recipe_for_table(struct recipe *recipe, const struct recipe_facts *facts,
                            ebb_error *error)
{
    return brief_run(recipe, facts, make_for_table, error);
}

/* ---- Arrays ---- */

static ebb_status make_for_arrays(struct brief *brief, ebb_error *error)
{
    /* An autoencoder has no head to fit to labels, and opening the data says so. */
    bool has_targets =
        strncmp(brief->facts->model->source, AUTOENCODER, strlen(AUTOENCODER)) != 0 ||
        !brief->data.counts.count || brief->recipe->given->target == TARGET_INPUT;
    if (has_targets && recipe_chooses_length(brief->recipe))
        return make_for_table(brief, error);
    if (!is_regression(brief) || !can_scale_output(brief))
        return EBB_OK;
    bool is_near = true;
    for (size_t i = 0; i < brief->data.label_elements; i++) {
        double deviation = brief->data.deviations[i];
        is_near &= fabs(brief->data.means[i]) <= NEAR_STANDARD * deviation &&
                   deviation <= NEAR_STANDARD && deviation >= 1.0 / NEAR_STANDARD;
    }
    if (!is_near)
        choose_label_scale(brief);
    return EBB_OK;
}

/* A model from a file may predict in the labels' unit already. */
ebb_status recipe_for_arrays(struct recipe *recipe, const struct recipe_facts *facts,
                             ebb_error *error)
{
    int64_t width = output_width(model_main_output(facts->model));
    return zoo_fits_data(facts->model->source) &&
                   (recipe_chooses_length(recipe) || width <= MOST_LABEL_SCALES)
               ? brief_run(recipe, facts, make_for_arrays, error)
               : EBB_OK;
}
