/*
 * The detections of a whole data set, by class and falling score, in a fixed amount of memory. What
 * does not fit goes to a scratch file in sorted runs, which are merged at the end.
 */
#ifndef RUNTIME_FIT_DETECTION_RANKING_H
#define RUNTIME_FIT_DETECTION_RANKING_H

#include "base/files.h"
#include "base/vector.h"

#define RANKED_IN_RAM 32768
#define MOST_RANKED ((uint64_t)RANKED_IN_RAM * 4096)

struct ranked {
    float score;
    uint32_t order; /* in which it was added; it settles ties */
    uint32_t label;
    uint16_t hits, ignored; /* a bit for each threshold of overlap */
};

/* All zeros, but for the folder, is an empty one. */
struct ranking {
    const char *scratch_dir;
    VECTOR(struct ranked) held;
    uint64_t spilled;
    struct file file;
};

ebb_status ranking_add(struct ranking *ranking, struct ranked detection, ebb_error *error);

/* Shows every detection to `visit`, in order. Nothing may be added afterwards. */
ebb_status ranking_visit(struct ranking *ranking, void (*visit)(void *, const struct ranked *),
                         void *context, ebb_error *error);

void ranking_close(struct ranking *ranking);

#endif
