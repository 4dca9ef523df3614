/* The few photos of a data set that a model gets most wrong. */
#ifndef RUNTIME_FIT_SETUP_WORST_H
#define RUNTIME_FIT_SETUP_WORST_H

#include "runtime/fit/detection/precision.h"

#define MOST_WORST 12

struct worst_photo {
    uint64_t position;
    double wrongness; /* above 0 */

    /* Of a classifier. */
    uint32_t truth, guess;

    /* Of a detector. */
    struct box_tally tally;
    struct ebb_boxes *found;
};

/* The worst comes first. All zeros is none. */
struct worst_photos {
    struct worst_photo items[MOST_WORST];
    size_t count;
};

/* Returns the photo's new entry, to be filled in, or NULL if enough others are worse. */
struct worst_photo *worst_offer(struct worst_photos *worst, uint64_t position, double wrongness);

void worst_free(struct worst_photos *worst);

#endif
