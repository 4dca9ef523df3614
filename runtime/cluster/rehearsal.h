/*
 * The time of a step on all boards, from the plans that they have really made. The search's own
 * figure knows neither the tasks of a micro-batch nor what a board will page.
 */
#ifndef RUNTIME_CLUSTER_REHEARSAL_H
#define RUNTIME_CLUSTER_REHEARSAL_H

#include "base/vector.h"
#include "planner/mapping/mapping.h"
#include "runtime/cluster/links/links.h"

enum cue_kind { CUE_START, CUE_AWAIT, CUE_END };

/* A board works for `seconds`, and then does this. */
struct cue {
    double seconds;
    uint32_t kind, parcel_kind;
    uint64_t peers, bytes; /* of the parcel that starts */
    uint64_t parcel;       /* that is awaited: how many the board started before it */
};

/* A board's cues. The last is the end. */
struct script {
    VECTOR(struct cue) cues;
};

/* `links` is [from * count + to]. Boards without cues take no part. */
ebb_status rehearse(const struct script *scripts, int count, const struct mapping_link *links,
                    double *seconds, ebb_error *error);

#endif
