/* From a model and a board's profile to the chain of pieces that the mapping search takes. */
#ifndef RUNTIME_CLUSTER_SURVEY_H
#define RUNTIME_CLUSTER_SURVEY_H

#include "model/step/step.h"
#include "runtime/cluster/split/partition.h"
#include "runtime/engine/profile/profile.h"

struct survey {
    struct mapping_piece *pieces; /* at this board's speed. The cuts are the same on every board */
    size_t piece_count;
    uint32_t split_units;
    double seconds;           /* of them all: a board's speed is the inverse of this */
    struct holding *holdings; /* by the model's tensors, as yet without their stages */
    struct region names;
};

/* Is told how long the step takes by the samples so far, and may ask for another sample. */
struct second_opinion {
    ebb_status (*is_wanted)(void *context, double seconds, bool *is_wanted, ebb_error *error);
    void *context;
};

/*
 * Prices the whole step by the profile, which may be another board's if it has the tasks; what it
 * lacks is measured. With an `opinion`, samples of the step then correct those prices. It works
 * within the board's room, and needs no MPI. Free it whatever happens.
 */
ebb_status survey_make(struct survey *survey, const struct step_request *request,
                       struct board *board, struct profile *profile,
                       const struct second_opinion *opinion, ebb_error *error);
void survey_free(struct survey *survey);

/* The size of a message: it balances the ring's bytes against those that describe the messages. */
uint64_t survey_chunk_bytes(const struct survey *survey);

/* What a board with so much room gives to the ring of messages. */
uint64_t survey_ring_bytes(const struct survey *survey, uint64_t room_bytes);

#endif
