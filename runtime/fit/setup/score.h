/* The loss, and the accuracy or the mAP, of a model on a data set, in all and by class. */
#ifndef RUNTIME_FIT_SETUP_SCORE_H
#define RUNTIME_FIT_SETUP_SCORE_H

#include "runtime/fit/setup/setup.h"
#include "runtime/fit/setup/worst.h"
#include "runtime/text/text.h"

#include <stdio.h>

/* All zeros is no score. */
struct score {
    uint64_t samples;
    double loss;
    double accuracy;           /* NAN for a loss that has no classes */
    uint64_t is_squared_error; /* of one output, so that the loss's root is in its labels' unit */

    /* The rest is 0 unless the classes were scored. The means are over those that have labels. */
    uint64_t classes;
    double balanced_accuracy;
    double balanced_error; /* the probability that a class's labels give to the other classes */
    double largest_share;  /* of the labels: the accuracy of always guessing one class */

    /* The rest is 0 unless the model is a detector. */
    uint64_t is_of_boxes;
    double map50, map; /* NAN if the data has no box */
    struct box_tally boxes;
};

struct class_score {
    uint64_t labels, correct;
    double probability_sum;
};

/* What to keep beside the score. All zeros is nothing. */
struct score_details {
    FILE *losses; /* each sample then runs by itself, and gets a line: its number and its loss */
    VECTOR(struct class_score) classes;
    struct precision precision; /* of a detector */
    struct worst_photos worst;
};

void score_details_free(struct score_details *details);

/* Evaluates the first `samples` of `data`. */
ebb_status score_measure(const struct setup *setup, ebb_data *data, uint64_t samples,
                         struct score *score, ebb_error *error);
ebb_status score_measure_in_detail(const struct setup *setup, ebb_data *data, uint64_t samples,
                                   struct score_details *details, struct score *score,
                                   ebb_error *error);

/* What --best-by compares; lower is better. A score without classes gives its loss. */
double score_criterion(const struct score *score, enum best_by best_by);

/* Whether that is the mAP, and the mAP that a criterion then stands for. */
bool score_goes_by_map(const struct score *score, enum best_by best_by);
double map_of_criterion(double criterion);

/* Whether always guessing the largest class would be right as often. */
bool score_is_trivial(const struct score *score);

void score_tell(struct listener *listener, enum ebb_event_kind kind, const char *title,
                const struct score *score);
void score_tell_classes(const struct setup *setup, const struct score_details *details);

/* Says so if the score is trivial, or a detector finds nothing. `what` is such as "validation". */
void score_tell_if_trivial(struct listener *listener, const char *what, const struct score *score);

/* Adds `<prefix>loss`, `<prefix>accuracy` and so on, as far as there are any, as json_with() does.
 */
json_t *json_with_score(json_t *object, const char *prefix, const struct score *score);

/*
 * An array of {name, labels, correct, accuracy}, for the classes that have labels. A detector's has
 * {name, labels, found, false_boxes, map50, map}.
 */
json_t *score_classes_json(const struct setup *setup, const struct score_details *details);

#endif
