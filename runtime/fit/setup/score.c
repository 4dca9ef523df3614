#include "runtime/fit/setup/score.h"

#include "data/boxes/boxes.h"
#include "io/pager.h"
#include "runtime/fit/setup/classes.h"
#include "runtime/train/detect.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define MOST_TOLD_CLASSES 100

/* Each target's loss is a mean over its own labels, and the targets' losses add. */
struct target_sums {
    double loss[EBB_MAX_TARGETS], labels[EBB_MAX_TARGETS];
};

/* A detector's loss is multiplied by the batch's size, which a score must not depend on. */
static void add_batch(struct target_sums *sums, const ebb_trainer *trainer, enum ebb_loss loss)
{
    struct ebb_metrics metrics = {.size = sizeof metrics};
    for (size_t i = 0; i < EBB_MAX_TARGETS && ebb_trainer_metrics(trainer, i, &metrics); i++) {
        if (metrics.labels)
            sums->loss[i] +=
                metrics.loss * (loss == EBB_LOSS_DETECTION ? 1 : (double)metrics.labels);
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

static ebb_status add_classes(struct score_details *details, const ebb_trainer *trainer,
                              ebb_error *error)
{
    struct ebb_class_metrics metrics = {.size = sizeof metrics};
    for (size_t i = 0; ebb_trainer_class_metrics(trainer, i, &metrics); i++) {
        if (i == details->classes.count && !vector_push(&details->classes, (struct class_score){0}))
            return fail_memory(error);
        struct class_score *sums = &details->classes.items[i];
        sums->labels += metrics.labels;
        sums->correct += metrics.correct;
        sums->probability_sum += metrics.probability * (double)metrics.labels;
    }
    return EBB_OK;
}

static void average_classes(const struct score_details *details, double labels, struct score *score)
{
    FOR_EACH (sums, &details->classes)
        score->classes += sums->labels > 0;
    FOR_EACH (sums, &details->classes) {
        if (sums->labels == 0)
            continue;
        double own = (double)sums->labels;
        score->balanced_accuracy += (double)sums->correct / own;
        score->balanced_error += 1 - sums->probability_sum / own;
        score->largest_share = fmax(score->largest_share, own / labels);
    }
    score->balanced_accuracy /= fmax((double)score->classes, 1);
    score->balanced_error /= fmax((double)score->classes, 1);
}

/* `found` arrives in the pixels of the model's input. */
static ebb_status add_photo(struct score_details *details, ebb_data *data, uint64_t position,
                            struct ebb_boxes *found, ebb_error *error)
{
    const struct box *truth;
    size_t count;
    struct box_tally tally;
    TRY(ebb_data_place_boxes(data, position, found, error));
    TRY(data_sample_boxes(data, position, &truth, &count, &(struct letterbox){0}, error));
    TRY(precision_add_photo(&details->precision, truth, count, found, &tally, error));
    struct worst_photo *worst = worst_offer(
        &details->worst, position, (double)(tally.labels - tally.hits + tally.false_boxes));
    if (!worst)
        return EBB_OK;
    worst->tally = tally;
    worst->found = malloc(sizeof *found);
    if (!worst->found)
        return fail_memory(error);
    memcpy(worst->found, found, sizeof *found);
    return EBB_OK;
}

static ebb_status average_precision(struct precision *precision, struct score *score,
                                    ebb_error *error)
{
    TRY(precision_finish(precision, error));
    score->is_of_boxes = true;
    score->boxes = precision->tally;
    score->map50 = precision->scored_classes ? precision->map50 : NAN;
    score->map = precision->scored_classes ? precision->map : NAN;
    return EBB_OK;
}

void score_details_free(struct score_details *details)
{
    vector_free(&details->classes);
    precision_free(&details->precision);
    worst_free(&details->worst);
}

ebb_status score_measure(const struct setup *setup, ebb_data *data, uint64_t samples,
                         struct score *score, ebb_error *error)
{
    struct score_details details = {0};
    ebb_status status = score_measure_in_detail(setup, data, samples, &details, score, error);
    score_details_free(&details);
    return status;
}

/* `found` has room for a batch, or is NULL if the model is no detector. */
static ebb_status measure(const struct setup *setup, ebb_data *data, uint64_t samples,
                          struct ebb_boxes *found, struct score_details *details,
                          struct score *score, ebb_error *error)
{
    FILE *losses = details->losses;
    size_t at_once = losses ? 1 : setup->forecast.batch;
    struct ebb_event progress = setup_start_progress(
        setup, "evaluating", 0, losses ? samples : setup_batches(setup, samples));
    struct target_sums sums = {0};
    double labels = 0, correct = 0;
    for (uint64_t position = 0; position < samples; position += at_once) {
        struct ebb_batch batch = {.size = sizeof batch};
        struct ebb_report report = {.size = sizeof report};
        TRY(ebb_data_batch(data, 0, position, at_once, &batch, error));
        TRY(trainer_evaluate(setup->trainer, &batch, &report, found, error));
        for (size_t i = 0; found && i < batch.samples; i++)
            TRY(add_photo(details, data, position + i, &found[i], error));
        if (losses)
            fprintf(losses, "%" PRIu64 ",%.9g\n", position, report.loss);
        add_batch(&sums, setup->trainer, setup->options.loss);
        TRY(add_classes(details, setup->trainer, error));
        labels += (double)report.labels;
        correct += (double)report.correct;
        if (setup->options.loss == EBB_LOSS_DETECTION)
            report.loss /= (double)batch.samples; /* as in add_batch() */
        setup_advance(setup, &progress, &report);
    }
    bool has_classes =
        setup->options.loss == EBB_LOSS_CROSS_ENTROPY || setup->options.loss == EBB_LOSS_BCE;
    *score = (struct score){
        .samples = samples,
        .loss = labels > 0 ? mean_loss(&sums) : NAN,
        .accuracy = has_classes ? correct / labels : NAN,
        .is_squared_error = setup->options.loss == EBB_LOSS_MSE && sums.labels[1] == 0,
    };
    average_classes(details, labels, score);
    return found ? average_precision(&details->precision, score, error) : EBB_OK;
}

ebb_status score_measure_in_detail(const struct setup *setup, ebb_data *data, uint64_t samples,
                                   struct score_details *details, struct score *score,
                                   ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    if (setup->options.loss != EBB_LOSS_DETECTION || setup_is_synthetic(setup))
        return measure(setup, data, samples, NULL, details, score, error);
    const char *folder = arguments->page_dir ? arguments->page_dir : arguments->cache_dir;
    details->precision.ranking.scratch_dir = folder ? folder : DEFAULT_PAGE_DIR;
    struct ebb_boxes *found = calloc(setup->forecast.batch, sizeof *found);
    ebb_status status =
        found ? measure(setup, data, samples, found, details, score, error) : fail_memory(error);
    free(found);
    return status;
}

bool score_goes_by_map(const struct score *score, enum best_by best_by)
{
    return score->boxes.labels > 0 && best_by != BEST_BY_LOSS;
}

double map_of_criterion(double criterion)
{
    return fmax(-criterion, 0);
}

double score_criterion(const struct score *score, enum best_by best_by)
{
    /* Until a detector finds anything, only its loss shows that it is getting better. */
    if (score_goes_by_map(score, best_by) && score->map > 0)
        return -score->map;
    return best_by == BEST_BY_BALANCED_ERROR && score->classes ? score->balanced_error
                                                               : score->loss;
}

bool score_is_trivial(const struct score *score)
{
    return score->classes > 1 && score->accuracy <= score->largest_share;
}

void score_tell(struct listener *listener, enum ebb_event_kind kind, const char *title,
                const struct score *score)
{
    char balanced[80] = "";
    if (score->classes > 1)
        snprintf(balanced, sizeof balanced, "; balanced accuracy %.2f%%, balanced error %.4f",
                 100 * score->balanced_accuracy, score->balanced_error);
    if (score->boxes.labels)
        tell_line(listener, kind,
                  "%s mAP50 %.4f, mAP %.4f, loss %.5g, on %" PRIu64 " photo%s with %" PRIu64
                  " object%s",
                  title, score->map50, score->map, score->loss, score->samples,
                  plural(score->samples), score->boxes.labels, plural(score->boxes.labels));
    else if (score->is_squared_error)
        tell_line(listener, kind,
                  "%s loss %.5g on %" PRIu64 " sample%s; root mean squared error %.5g", title,
                  score->loss, score->samples, plural(score->samples), sqrt(score->loss));
    else if (isnan(score->accuracy))
        tell_line(listener, kind, "%s loss %.5g on %" PRIu64 " sample%s", title, score->loss,
                  score->samples, plural(score->samples));
    else
        tell_line(listener, kind, "%s accuracy %.2f%%, loss %.5g, on %" PRIu64 " sample%s%s", title,
                  100 * score->accuracy, score->loss, score->samples, plural(score->samples),
                  balanced);
}

void score_tell_classes(const struct setup *setup, const struct score_details *details)
{
    size_t told = 0;
    for (size_t i = 0; i < details->precision.classes.count; i++) {
        const struct class_precision *class = &details->precision.classes.items[i];
        struct short_text number;
        if (class->tally.labels && told++ < MOST_TOLD_CLASSES)
            tell_line(setup->listener, EBB_EVENT_SUMMARY,
                      "  mAP50 %.4f  mAP %.4f  %s: found %" PRIu64 " of %" PRIu64 ", and %" PRIu64
                      " false",
                      class->map50, class->map, class_name(setup, i, &number), class->tally.hits,
                      class->tally.labels, class->tally.false_boxes);
    }
    for (size_t i = 0; i < details->classes.count; i++) {
        const struct class_score *sums = &details->classes.items[i];
        struct short_text number;
        if (sums->labels && told++ < MOST_TOLD_CLASSES)
            tell_line(setup->listener, EBB_EVENT_SUMMARY, "  %6.2f%%  %s: %" PRIu64 " of %" PRIu64,
                      100.0 * (double)sums->correct / (double)sums->labels,
                      class_name(setup, i, &number), sums->correct, sums->labels);
    }
    if (told > MOST_TOLD_CLASSES)
        tell_line(setup->listener, EBB_EVENT_SUMMARY, "  and %zu more classes, which --json lists",
                  told - MOST_TOLD_CLASSES);
}

void score_tell_if_trivial(struct listener *listener, const char *what, const struct score *score)
{
    if (score->is_of_boxes && !score->boxes.labels)
        tell_line(listener, EBB_EVENT_SUMMARY,
                  "There is no mAP, since the photos that were scored have no labelled object");
    else if (score->is_of_boxes && !score->boxes.hits)
        tell_line(listener, EBB_EVENT_SUMMARY,
                  "The detector finds nothing: none of the %" PRIu64 " labelled objects has a "
                  "right box with a score of %g or more. It needs more epochs or more photos, or "
                  "the labels are not the ones that it learned",
                  score->boxes.labels, EBB_DEFAULT_MIN_SCORE);
    if (score_is_trivial(score))
        tell_line(listener, EBB_EVENT_SUMMARY,
                  "The %s accuracy of %.2f%% is no better than always guessing the largest class, "
                  "which gives %.2f%%. The balanced accuracy is %.2f%%, and that guess's is %.2f%%",
                  what, 100 * score->accuracy, 100 * score->largest_share,
                  100 * score->balanced_accuracy, 100 / (double)score->classes);
}

static json_t *with_member(json_t *object, const char *prefix, const char *name, json_t *value)
{
    char key[64];
    snprintf(key, sizeof key, "%s%s", prefix, name);
    return json_with(object, &(struct json_member){key, value}, 1);
}

json_t *json_with_score(json_t *object, const char *prefix, const struct score *score)
{
    if (!score->samples)
        return object;
    object = with_member(object, prefix, "loss", json_number(score->loss));
    if (score->is_squared_error)
        object = with_member(object, prefix, "rmse", json_number(sqrt(score->loss)));
    if (!isnan(score->accuracy))
        object = with_member(object, prefix, "accuracy", json_number(score->accuracy));
    if (score->is_of_boxes) {
        object = with_member(object, prefix, "map50", json_number(score->map50));
        object = with_member(object, prefix, "map", json_number(score->map));
        object = with_member(object, prefix, "objects", json_count(score->boxes.labels));
        object = with_member(object, prefix, "found", json_count(score->boxes.hits));
        object = with_member(object, prefix, "false_boxes", json_count(score->boxes.false_boxes));
    }
    if (!score->classes)
        return object;
    object =
        with_member(object, prefix, "balanced_accuracy", json_number(score->balanced_accuracy));
    object = with_member(object, prefix, "balanced_error", json_number(score->balanced_error));
    return with_member(object, prefix, "largest_class_share", json_number(score->largest_share));
}

json_t *score_classes_json(const struct setup *setup, const struct score_details *details)
{
    json_t *list = json_array();
    for (size_t i = 0; i < details->precision.classes.count; i++) {
        const struct class_precision *class = &details->precision.classes.items[i];
        struct short_text number;
        if (class->tally.labels == 0)
            continue;
        const struct json_member members[] = {
            {"name", json_text(class_name(setup, i, &number))},
            {"labels", json_count(class->tally.labels)},
            {"found", json_count(class->tally.hits)},
            {"false_boxes", json_count(class->tally.false_boxes)},
            {"map50", json_number(class->map50)},
            {"map", json_number(class->map)},
        };
        list = json_appended(list, json_with(json_object(), members, COUNT_OF(members)));
    }
    for (size_t i = 0; i < details->classes.count; i++) {
        const struct class_score *sums = &details->classes.items[i];
        struct short_text number;
        if (sums->labels == 0)
            continue;
        const struct json_member members[] = {
            {"name", json_text(class_name(setup, i, &number))},
            {"labels", json_count(sums->labels)},
            {"correct", json_count(sums->correct)},
            {"accuracy", json_number((double)sums->correct / (double)sums->labels)},
        };
        list = json_appended(list, json_with(json_object(), members, COUNT_OF(members)));
    }
    return list;
}
