/*
 * The nodes that a model's outputs need, as one list of instructions with jumps, which lowering
 * steps through. Its registers are the model's tensors, by index, followed by a few of its own.
 *
 *   If       BRANCH, the then-nodes, YIELD, the else-nodes, YIELD
 *   Loop     ENTER, TEST, BRANCH, TRIP, the body's nodes, NEXT, EXIT; and Scan likewise
 *   NonZero  COUNT, NODE; and Compress likewise
 */
#ifndef MODEL_LOWER_FLOW_LISTING_H
#define MODEL_LOWER_FLOW_LISTING_H

#include "model/model.h"

#define NO_POSITION UINT32_MAX

enum instruction_kind {
    DO_NODE,
    DO_COUNT,  /* the verdict is how many elements the node selects */
    DO_BRANCH, /* jumps if the condition or verdict is 0 */
    DO_YIELD,  /* the body's outputs become the node's; jumps past the If */
    DO_ENTER,  /* the first values go to the body's inputs; the target is the EXIT */
    DO_TEST,   /* the verdict is an enum trip_verdict */
    DO_TRIP,   /* gives the body the trip's number, or its slices of the scanned inputs */
    DO_NEXT,   /* the body's outputs go to its inputs and to the gathered lists; jumps to TEST */
    DO_EXIT,
};

enum trip_verdict { TRIP_NONE, TRIP_DUE, TRIP_PAST_BOUND };

/* A node's own registers, from `registers` on. There is a list for each output that it stacks. */
enum { REGISTER_VERDICT, REGISTER_COUNTER, REGISTER_LISTS };

struct instruction {
    enum instruction_kind kind;
    const struct model_node *node;
    const struct model_body *body;
    uint32_t target, registers;
    uint32_t loop; /* the ENTER of the innermost loop that repeats it, or NO_POSITION */
};

/* A register matters from position `first` to position `last`. */
struct lifetime {
    uint32_t first, last;
};

struct listing {
    VECTOR(struct instruction) code;
    VECTOR(struct lifetime) registers;
    VECTOR(uint32_t) convolution_weights; /* found once, and not by every segment */
    bool *is_needed;                      /* by tensor */
    bool has_decisions;
};

/* Lists what the outputs need. Free the listing whatever happens. */
ebb_status listing_build(const struct model *model, struct model_tensor *const *outputs,
                         size_t output_count, struct listing *listing, ebb_error *error);
void listing_free(struct listing *listing);

/* Sets the marks, which arrive false, of the tensors that those outputs need. */
void mark_needed(const struct model *model, struct model_tensor *const *outputs,
                 size_t output_count, bool *is_needed);
bool node_is_needed(const bool *is_needed, const struct model_node *node);

/* Whether its input 1 is state that is held channels-last. */
bool node_has_convolution_weight(const struct model_node *node);

/* Where a Loop or a Scan has the values that it carries from trip to trip. */
struct loop_form {
    size_t first_input;  /* among the node's inputs, and among its body's */
    size_t first_output; /* among its body's outputs; the node's start with them */
    size_t carried;
};
struct loop_form loop_form_of(const struct instruction *instruction);

#endif
