/* The choices that several recipes make in the same way. */
#ifndef RUNTIME_FIT_RECIPE_COMMON_H
#define RUNTIME_FIT_RECIPE_COMMON_H

#include "data/binding/survey.h"
#include "runtime/fit/recipe/recipe.h"

/* A recipe's work on labelled samples. */
struct brief {
    struct recipe *recipe;
    const struct recipe_facts *facts;
    struct data_survey data; /* all of it */
    uint64_t trained_samples;
    bool validates;
    bool has_classes; /* and the loss will be cross-entropy */
};

/* Surveys the data, and calls `make`. Data that cannot be read is left for opening to explain. */
ebb_status brief_run(struct recipe *recipe, const struct recipe_facts *facts,
                     ebb_status (*make)(struct brief *brief, ebb_error *error), ebb_error *error);

/* Whether no weight of the model comes from a file. */
bool model_is_fresh(const struct model *model);

/* Replaces a head that does not fit the classes. Returns whether the head has them yet to learn. */
bool choose_head(struct brief *brief);

/* Holds back `share` if the length is open and the data can spare it. Sets `trained_samples`. */
ebb_status choose_validation(struct brief *brief, double share, uint64_t least_samples,
                             ebb_error *error);

void choose_class_weights(struct brief *brief);

/* About `wanted`, unless the user or the model fixes it. Returns the steps of an epoch. */
uint64_t choose_batch(struct brief *brief, uint64_t wanted);

/* `adam_rate` is adapted to the user's optimizer. */
void choose_rate(struct brief *brief, const char *flag, double adam_rate, const char *why);

/* The schedule; and, if the length is open, that many epochs with early stopping. */
void choose_length(struct brief *brief, uint64_t epochs, uint64_t patience);

/* The epochs that make about `steps`, within the two limits. */
uint64_t epochs_for(uint64_t steps, uint64_t epoch_steps, uint64_t least, uint64_t most);

/* Up to `most`, as far as the card can bear a checkpoint of that many trained weights after each.
 */
uint64_t affordable_epochs(uint64_t weights, uint64_t most);

recipe_maker recipe_for_photos, recipe_for_boxes, recipe_for_table, recipe_for_arrays,
    recipe_for_sentences;

/* This one goes by the model as well as the kind of data. */
bool recipe_is_for_language(const struct recipe *recipe, const struct recipe_facts *facts);
recipe_maker recipe_for_language;

#endif
