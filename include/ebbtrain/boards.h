/*
 * Predicting a cluster from its boards' saved profiles: the layout that training would choose, and
 * its time. It needs neither the boards nor MPI, measures nothing, and changes no profile.
 */
#ifndef EBBTRAIN_BOARDS_H
#define EBBTRAIN_BOARDS_H

#include <ebbtrain/ebbtrain.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EBB_MAX_BOARDS 64

typedef struct ebb_boards ebb_boards;

struct ebb_board_description {
    size_t size;
    const char *name;         /* may be NULL */
    const char *profile_path; /* made with the same model and training options */
    uint64_t budget_bytes;
    double speed_factor;          /* against the profile; 0 is 1 */
    double link_bytes_per_second; /* of its port. Two boards talk at the lower of theirs */
    double link_latency_seconds;  /* one way. Two boards have the higher of theirs */
};

struct ebb_boards_forecast {
    size_t size;
    double step_seconds;
    double alone_seconds; /* on the best single board; infinite if none can train alone */
    uint32_t batch, layers, boards_used, stages, micro_batches;
};

struct ebb_board_part {
    size_t size;
    const char *name;
    double speed; /* against the first board */
    bool is_used; /* if not, what follows is 0 */
    uint32_t stage, first_layer, layer_count;
    uint32_t samples;    /* of each batch */
    double weight_share; /* of each weight that its stage splits */
};

/* The model and the options' strings must outlive it. Each board brings its own limits. */
EBB_API ebb_status ebb_boards_create(const ebb_model *model, const struct ebb_options *options,
                                     ebb_boards **boards, ebb_error *error);
EBB_API void ebb_boards_destroy(ebb_boards *boards);

EBB_API ebb_status ebb_boards_add(ebb_boards *boards, const struct ebb_board_description *board,
                                  ebb_error *error);

/* EBB_NO_PLAN if the boards can neither hold nor page the model. */
EBB_API ebb_status ebb_boards_plan(ebb_boards *boards, struct ebb_boards_forecast *forecast,
                                   ebb_error *error);

/* Of the last plan, in the order added. False past the last. */
EBB_API bool ebb_boards_part(const ebb_boards *boards, size_t index, struct ebb_board_part *part);

/* In sentences, what sets the pace and why a board is left out. NULL past the last. */
EBB_API const char *ebb_boards_explanation(const ebb_boards *boards, size_t index);

#ifdef __cplusplus
}
#endif
#endif
