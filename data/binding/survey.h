/* What a data set's labels are like, for the choices that come before training. */
#ifndef DATA_BINDING_SURVEY_H
#define DATA_BINDING_SURVEY_H

#include "base/vector.h"
#include "data/boxes/boxes.h"
#include "model/edit/output_scale.h"

#include <ebbtrain/ebbtrain.h>

enum class_names {
    NAMES_ABSENT,     /* the classes are numbers, or there are none */
    NAMES_NEW,        /* the model has none of its own */
    NAMES_OF_MODEL,   /* it has them all */
    NAMES_OF_ANOTHER, /* it was trained here on other classes */
};

typedef VECTOR(double) class_counts;

/* All zeros is an empty one. */
struct data_survey {
    uint64_t samples;
    bool has_validation, is_series;
    uint64_t label_elements; /* of one sample; 0 without labels */
    bool has_float_labels;

    /* If the labels are whole numbers below EBB_MOST_SCORED_CLASSES; else these are empty. */
    class_counts counts;
    enum class_names names;
    uint64_t runs; /* of equal labels, in the file's order */

    /* By place in a sample, if that has so few. */
    double means[MOST_LABEL_SCALES], deviations[MOST_LABEL_SCALES];

    struct box_survey boxes; /* of photos with boxes, whose `counts` are of those */
};

/*
 * Reads the labels of the options' part, and prepares no photo. The model is the options'
 * `counting_for`. The caller frees the survey whatever happens.
 */
ebb_status data_survey(const char *path, const struct ebb_data_options *options,
                       struct data_survey *survey, ebb_error *error);
void data_survey_free(struct data_survey *survey);

/* Of an open data set's first target, if that is cross-entropy on few enough classes; else 0. */
size_t data_class_count(const ebb_data *data);

bool data_has_one_label_a_sample(const ebb_data *data);
bool data_has_soft_labels(const ebb_data *data);

/* Adds up the labels of each of those classes. A soft label adds its probabilities. */
ebb_status data_count_labels(ebb_data *data, double *counts, ebb_error *error);

#endif
