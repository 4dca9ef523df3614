/* A small CNN with BatchNorm and Dropout, trained side by side in two budgets. */
#ifndef TESTS_RUNTIME_PAIR_H
#define TESTS_RUNTIME_PAIR_H

#include "tests/support/test.h"

#include <ebbtrain/ebbtrain.h>

enum { BATCH = 24, PIXELS = 3 * 32 * 32, FEATURES = 32 * 16 * 16, OUTPUTS = 10 };
enum { FILTER_ELEMENTS = 32 * 16 * 3 * 3, HEAD_ELEMENTS = OUTPUTS * FEATURES };

extern float images[2 * BATCH * PIXELS], targets[2 * BATCH * OUTPUTS];

/* Fills those arrays, always alike. */
struct ebb_batch batch_of(size_t samples);

void add_weight(ebb_model *model, const char *name, int rank, const int64_t *dims, float mean,
                float spread);
ebb_model *build_model(void);
struct ebb_options usual_options(void);

/* The same model twice: with all the memory it wants, and with the least that it accepts. */
struct pair {
    ebb_model *model;
    ebb_trainer *roomy, *tight;
};

struct pair open_pair(struct ebb_options options);

/* For a job whose least budget, which is rounded up to a MiB, may need no paging. */
struct pair open_least_pair(struct ebb_options options);
void close_pair(struct pair *pair);

/* Checks that the two losses are equal. */
void step_both(const struct pair *pair, size_t samples);

/* The largest relative difference in any weight or statistic. */
double weight_difference(const struct pair *pair);

#endif
