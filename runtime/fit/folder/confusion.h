/* Which classes a model takes for which, in memory that does not grow with the data. */
#ifndef RUNTIME_FIT_FOLDER_CONFUSION_H
#define RUNTIME_FIT_FOLDER_CONFUSION_H

#include "base/table.h"
#include "runtime/fit/setup/setup.h"
#include "runtime/fit/setup/worst.h"

#define MOST_CONFUSED_CLASSES 32768

struct class_tally {
    uint64_t labels, correct;
};

/* All zeros is none. */
struct confusion {
    uint64_t classes;
    struct class_tally *tallies;
    struct table mistakes; /* by pair of classes */
    bool lacks_mistakes;   /* there were too many kinds to count each */
    bool is_of_pixels;     /* the output has a class at each */
    uint64_t stride;       /* one in so many pixels is counted */
};

/* Whether a page's mistakes take one more pass. A detector's test set shows them as it is scored.
 */
bool mistakes_take_a_pass(const struct setup *setup, bool is_of_test);

/*
 * Leaves none if it fails, or if the output has no classes or too many. If the data is photos, it
 * offers the wrong ones to `worst`.
 */
ebb_status confusion_measure(struct confusion *confusion, const struct setup *setup, ebb_data *data,
                             uint64_t samples, struct worst_photos *worst, ebb_error *error);

uint64_t confusion_count(const struct confusion *confusion, uint64_t truth, uint64_t guess);

void confusion_free(struct confusion *confusion);

#endif
