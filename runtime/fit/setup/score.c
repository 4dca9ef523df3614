#include "runtime/fit/setup/score.h"

#include <inttypes.h>
#include <math.h>

/* Each target's loss is a mean over its own labels, and the targets' losses add. */
struct target_sums {
    double loss[EBB_MAX_TARGETS], labels[EBB_MAX_TARGETS];
};

static void add_batch(struct target_sums *sums, const ebb_trainer *trainer)
{
    struct ebb_metrics metrics = {.size = sizeof metrics};
    for (size_t i = 0; i < EBB_MAX_TARGETS && ebb_trainer_metrics(trainer, i, &metrics); i++) {
        if (metrics.labels)
            sums->loss[i] += metrics.loss * (double)metrics.labels;
        sums->labels[i] += (double)metrics.labels;
    }
}

static double mean_loss(const struct target_sums *sums)
{
    double loss = 0;
    for (size_t i = 0; i < EBB_MAX_TARGETS; i++)
        if (sums->labels[i] > 0)
            loss += sums->loss[i] / sums->labels[i];
    return loss;
}

ebb_status score_measure(const struct setup *setup, ebb_data *data, uint64_t samples,
                         struct score *score, ebb_error *error)
{
    return score_measure_each(setup, data, samples, NULL, score, error);
}

ebb_status score_measure_each(const struct setup *setup, ebb_data *data, uint64_t samples,
                              FILE *losses, struct score *score, ebb_error *error)
{
    size_t at_once = losses ? 1 : setup->forecast.batch;
    struct ebb_event progress = setup_start_progress(
        setup, "evaluating", 0, losses ? samples : setup_batches(setup, samples));
    struct target_sums sums = {0};
    double labels = 0, correct = 0;
    for (uint64_t position = 0; position < samples; position += at_once) {
        struct ebb_batch batch = {.size = sizeof batch};
        struct ebb_report report = {.size = sizeof report};
        TRY(ebb_data_batch(data, 0, position, at_once, &batch, error));
        TRY(ebb_evaluate(setup->trainer, &batch, &report, error));
        if (losses)
            fprintf(losses, "%" PRIu64 ",%.9g\n", position, report.loss);
        add_batch(&sums, setup->trainer);
        labels += (double)report.labels;
        correct += (double)report.correct;
        setup_advance(setup, &progress, &report);
    }
    bool has_classes =
        setup->options.loss == EBB_LOSS_CROSS_ENTROPY || setup->options.loss == EBB_LOSS_BCE;
    *score = (struct score){
        .samples = samples,
        .loss = labels > 0 ? mean_loss(&sums) : NAN,
        .accuracy = has_classes ? correct / labels : NAN,
    };
    return EBB_OK;
}

void score_tell(struct listener *listener, enum ebb_event_kind kind, const char *title,
                const struct score *score)
{
    if (isnan(score->accuracy))
        tell_line(listener, kind, "%s loss %.5g on %" PRIu64 " sample%s", title, score->loss,
                  score->samples, plural(score->samples));
    else
        tell_line(listener, kind, "%s accuracy %.2f%%, loss %.5g, on %" PRIu64 " sample%s", title,
                  100 * score->accuracy, score->loss, score->samples, plural(score->samples));
}

static json_t *with_figure(json_t *object, const char *prefix, const char *name, double figure)
{
    char key[64];
    snprintf(key, sizeof key, "%s%s", prefix, name);
    return json_with(object, &(struct json_member){key, json_number(figure)}, 1);
}

json_t *json_with_score(json_t *object, const char *prefix, const struct score *score)
{
    if (!score->samples)
        return object;
    object = with_figure(object, prefix, "loss", score->loss);
    return isnan(score->accuracy) ? object
                                  : with_figure(object, prefix, "accuracy", score->accuracy);
}
