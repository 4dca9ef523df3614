/*
 * A cluster, and an engine's place in it. Rank 0 leads: before each thing that needs the others it
 * sends them a command, and they make the same call on engines of their own.
 */
#ifndef RUNTIME_CLUSTER_CLUSTER_H
#define RUNTIME_CLUSTER_CLUSTER_H

#include "runtime/cluster/links/links.h"
#include "runtime/cluster/simulation.h"
#include "runtime/cluster/survey.h"
#include "runtime/static/static.h"

#define MAX_DATA_SETS 8
#define NAME_BYTES 64

enum command_kind {
    COMMAND_CREATE,
    COMMAND_RUN,
    COMMAND_READ,
    COMMAND_WRITE,
    COMMAND_SHARE,
    COMMAND_DESTROY,
    COMMAND_END,
};

/* The options that must be the same on every board. */
struct settings {
    uint64_t batch, seed, planned_batches, planned_samples, epoch_samples;
    double momentum, weight_decay, clip_norm;
    uint32_t loss, optimizer, accumulate;
    uint16_t no_buckets, precision;
};

struct command {
    uint64_t kind;
    union {
        struct settings settings;
        struct batch_command {
            uint64_t step_kind, set, epoch, position, samples;
            uint64_t batches_done, seed;
            double learning_rate;
            struct accumulation accumulation;
        } batch;
        struct box_command {
            uint32_t tensor, slot;
            int64_t origin[MAX_RANK], dims[MAX_RANK];
        } box;
        uint32_t shares[MAPPING_MAX_BOARDS]; /* of the samples, by member */
    };
};

struct ebb_cluster {
    struct links *links;
    int rank, count;
    uint64_t opened_bytes;             /* what MPI added to the RSS */
    char hosts[MAX_RANKS][NAME_BYTES]; /* rank 0 knows them all, and the others their own */
    bool is_forced, follows_speeds, has_trainer;
    bool is_dismissed; /* a follower that has had COMMAND_END */
    struct mapping_layout forced;
    uint32_t forced_shares[MAPPING_MAX_BOARDS];
    ebb_data *sets[MAX_DATA_SETS];
    size_t set_count;
    /* It outlives an engine that fails, since that engine's messages may still arrive. */
    struct arena ring;
};

/* The latest training batches, added up. */
struct window {
    uint64_t batches;
    double seconds;
    double busy_seconds[MAX_RANKS]; /* the time in which each board waited for no other */
};

struct balance {
    struct window window;
    double planning_seconds; /* how long the boards last took to plan */
    int patience;            /* a factor on the window's length */
    bool has_told;
};

/* This board's place in the cluster, while it has an engine. */
struct team {
    struct ebb_cluster *cluster;
    struct partition partition;
    struct portion portion; /* that partition, as the engine sees it */
    uint64_t followers;     /* the ranks but 0 that are in the layout */
    atomic_bool is_never_cancelled;
    struct timeline timeline;
    bool is_simulated;
    struct stored_access access; /* to this board's own state */
    const struct state_tile *staged;

    /* Only rank 0 has these. */
    struct mapping *mapping;
    struct mapping_link *links;
    /* The simulated time of a batch, and how much of it each board works. */
    double batch_seconds, simulated_seconds[MAX_RANKS];
    struct balance balance;
    char (*lines)[192];
    struct state whole; /* describes all tensors whole; see relay.c */

    bool is_training;     /* in the batch that is running */
    double busy_seconds;  /* of that batch, as in a window */
    double ready_seconds; /* rank 0's: when the others' write allowances permit a step */
    double paced_seconds; /* that this batch has waited for them */
};

extern const struct stepper cluster_stepper;

static inline struct team *team_of(const struct engine *engine)
{
    return engine->stepper_data;
}

/* ---- cluster.c ---- */

/* Once a follower has been dismissed, this receives nothing. */
ebb_status cluster_receive_command(ebb_cluster *cluster, struct command *command, ebb_error *error);

uint64_t cluster_others(const struct ebb_cluster *cluster);

/* Ends every board's work if `status` is a failure, and gives the first of any board. */
ebb_status cluster_check(struct ebb_cluster *cluster, ebb_status status, ebb_error *error);

/* ---- join.c ---- */

/* Gives the engine this stepper: agrees, measures, chooses the layout and plans this board's part.
 */
ebb_status team_join(struct engine *engine, ebb_error *error);
void team_free(struct engine *engine);
const char *team_explanation(const struct engine *engine, size_t *index);

/* ---- agreement.c: all ranks call these together, and rank 0 judges ---- */

ebb_status agree_on_release(struct ebb_cluster *cluster, ebb_error *error);
ebb_status agree_on_job(struct engine *engine, ebb_error *error);

/* ---- choose.c ---- */

/* For a `struct second_opinion`. All ranks call it together, with the engine as its context. */
ebb_status like_boards_differ(void *context, double seconds, bool *differ, ebb_error *error);

/* All ranks together: measures boards and links, and sets the partition's layout. */
ebb_status choose_layout(struct engine *engine, const struct survey *survey, ebb_error *error);

/* ---- prediction.c ---- */

/* All ranks of the layout together, once each has its plan. It also proves that none will hang. */
ebb_status predict_step(struct engine *engine, ebb_error *error);

ebb_status team_note_plan(struct engine *engine, const struct program *program,
                          const struct planning *planning, ebb_error *error);
void team_add_waits(const struct engine *engine, struct ebb_forecast *forecast);

/* ---- balance.c ---- */

/* Rank 0, before a training batch: has the samples shared anew, if the window shows a gain. */
ebb_status balance_keep(struct engine *engine, ebb_error *error);

/* All ranks of the layout together. The earlier shares stay if a board has no room for these. */
ebb_status balance_share(struct engine *engine, const struct command *command, bool *is_adopted,
                         ebb_error *error);

/* ---- relay.c ---- */

/* Does what a COMMAND_READ or COMMAND_WRITE asks of a follower. */
ebb_status relay_serve(struct engine *engine, const struct command *command, ebb_error *error);

/* Lays out the whole state, on rank 0. */
ebb_status relay_start(struct engine *engine, ebb_error *error);

const struct state *team_whole_state(const struct engine *engine);
ebb_status team_open_stored(struct engine *engine, uint64_t more_bytes,
                            struct stored_access *access, ebb_error *error);

#endif
