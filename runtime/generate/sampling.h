/* Choosing the next token by its logits. */
#ifndef RUNTIME_GENERATE_SAMPLING_H
#define RUNTIME_GENERATE_SAMPLING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As in struct ebb_prompt. They apply in this order, as in transformers. */
struct sampling {
    double temperature;
    uint64_t top_k;
    double top_p;
};

/* Room for sampling to work in: one for each logit. */
struct candidate {
    float weight;
    uint32_t id;
};

/* `chance` is uniform in [0, 1). False if a logit is NaN, or the largest is not finite. */
bool sample_token(const struct sampling *sampling, const float *logits, size_t count, double chance,
                  struct candidate *candidates, uint32_t *id);

#endif
