/* What the files of the lowering driver share. */
#ifndef MODEL_LOWER_DRIVER_DRIVER_H
#define MODEL_LOWER_DRIVER_DRIVER_H

#include "model/lower/flow/boundary.h"
#include "model/lower/flow/listing.h"
#include "model/lower/lowering.h"
#include "ops/nn/nn.h"

/* All that the nodes so far do to one running statistic. */
struct statistic_update {
    struct value *state;
    struct blend blend;
    const char *name;
};

/* What one of the model's tensors has become. */
struct slot {
    struct lowered tensor; /* without a value until it is made; a frozen weight's may be 16 bits */
    struct sequence sequence;
    struct statistic_update *update; /* of the statistic that it is, or stands for */
    bool channels_last;              /* how it is held, if it is state */
};

struct lowering_tables {
    const struct lower_request *request;
    struct listing listing;
    struct slot *slots;          /* by register, which is first the index of the model's tensor */
    struct table reordered;      /* a value and a permutation, to the index of the result */
    struct batch_change *change; /* NULL unless the batch is not the one in the model's constants */
    struct {
        struct value *seen, *seen_in_window;
        int64_t window;
    } packed; /* the masks of a packed batch, made at their first use */
    struct region scratch;
};

/* Makes an input or a stored tensor at its first use. NULL after failing the graph. */
const struct lowered *slot_tensor(struct lowering *lowering, const struct model_tensor *tensor);

/* The same, in the type that kernels compute in. A failure gives the harmless scalar. */
struct lowered slot_computed(struct lowering *lowering, const struct model_tensor *tensor);

/* A tensor whose payload is in memory, in the type that kernels compute in. */
struct value *constant_from_payload(struct graph *graph, const struct model_tensor *tensor);

/* Adds one update for each statistic, since a module that is called twice blends into it twice. */
void add_statistic_updates(struct lowering *lowering);

/* If the node ends a run of nodes that merely gives back a tensor, that tensor. Else NULL. */
const struct model_tensor *idiom_source(const struct model_node *node);
void lower_idiom(struct lowering *lowering);

/* For a packed batch: replaces the current node's result, if the decoder has marked it. */
void lower_packed_output(struct lowering *lowering);

/* ---- flow/ ---- */

/* Carries out the current instruction. Returns the next position, or NO_POSITION to stop. */
uint32_t lower_control(struct lowering *lowering, uint32_t position);
void lower_count(struct lowering *lowering);

/*
 * Whether a register holds a constant. If not, the lowering has stopped here or has failed. Its
 * elements run from 0 to `most`.
 */
bool register_is_known(struct lowering *lowering, uint32_t index, int64_t most);

/* The same for all that the shapes of the current node's results depend on. */
bool sizes_are_known(struct lowering *lowering);

void boundary_enter(struct lowering *lowering, const struct boundary *entry);

/* ---- layout.c ---- */

struct layout layout_plain(int rank);
struct layout layout_channels_last(int rank);

#endif
