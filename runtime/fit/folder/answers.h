/* What a language model answers to a few prompts, before its run and after. */
#ifndef RUNTIME_FIT_FOLDER_ANSWERS_H
#define RUNTIME_FIT_FOLDER_ANSWERS_H

#include "runtime/fit/folder/results.h"

#define MOST_ANSWERS 3

enum answer_column { ANSWER_PROMPT, ANSWER_WANTED, ANSWER_BEFORE, ANSWER_AFTER, ANSWER_COLUMNS };

/* All zeros is none. */
struct answers {
    size_t count;
    const char *data_name;                           /* "test", "validation" or "training" */
    const char *texts[MOST_ANSWERS][ANSWER_COLUMNS]; /* NULL where there was no time */
    struct region strings;
};

/* Whether the model can generate, the data is text, and one of the results can generate too. */
bool answers_are_possible(const struct setup *setup, const struct results *results);

/* About what they take, and the most that they may, after steps that took `training_seconds`. */
double answers_seconds(const struct setup *setup, const struct ebb_forecast *step,
                       double training_seconds);
double answers_allowed_seconds(double training_seconds);

/*
 * Destroys the trainer, whose room it needs, and opens a saved result for the answers after. It
 * stops at `end_seconds` by the clock. A failure leaves what it has so far.
 */
ebb_status answers_generate(struct answers *answers, struct setup *setup,
                            const struct results *results, double end_seconds, ebb_error *error);

static inline void answers_free(struct answers *answers)
{
    region_free(&answers->strings);
}

#endif
