/*
 * Lowering a model at another batch size than the one that its exporter baked into its constants.
 *
 * The model is first lowered at the exported size, to learn every tensor's shape there. In the
 * second pass an axis whose length differs holds the batch, and the operators that take a shape ask
 * here what theirs has become. Each function does nothing if the batch size has not changed.
 */
#ifndef MODEL_LOWER_BATCH_H
#define MODEL_LOWER_BATCH_H

#include "model/lower/lowering.h"

struct batch_place {
    struct shape exported;
    int64_t outer; /* its axis runs over [outer, batch, the rest]; 0 if it holds no batch */
    int axis;
};

struct batch_change {
    int64_t exported, wanted;
    struct batch_place places[]; /* by the index of the model's tensor */
};

/* The size that the model's inputs are declared with, or OPEN_DIM. */
int64_t batch_exported(const struct model *model);

/* Finds the batch in an input of the model, or in the outputs of the node just lowered. */
void batch_track_input(struct lowering *lowering, const struct model_tensor *input);
void batch_track_outputs(struct lowering *lowering);

/* The axis of an input that holds the batch, or -1; and that axis's length as exported. */
int batch_axis(const struct lowering *lowering, size_t index);
int64_t batch_axis_exported_length(const struct lowering *lowering, size_t index);

/* Amends the shape that input 0 is reshaped to, in which one dimension may still be -1. */
void batch_carry_to_reshape(struct lowering *lowering, struct shape *target);

/* Amends the shape that a tensor of shape `from`, without a batch, is repeated to fill. */
void batch_carry_to_repeat(const struct lowering *lowering, const struct shape *from,
                           struct shape *target);

/* Amends the shape that input 0 is expanded to, and gives that input in ONNX's order. */
struct value *batch_carry_to_expand(struct lowering *lowering, struct shape *target);

/* A constant whose rows are all equal, with as many as there are samples now. */
struct value *batch_carry_to_equal_rows(struct lowering *lowering, struct value *constant);

/*
 * An input as it is held. If it has an entry for each exported sample where another input has the
 * batch, and the entries are equal or count evenly, it is continued to the new size. One entry,
 * from a batch of 1, is left alone for an operator that `broadcasts`.
 */
struct lowered batch_carry_to_input(struct lowering *lowering, size_t index, bool broadcasts);

/*
 * Amends indices into input 0, so that each sample's point into that sample. They are along `axis`,
 * or else their last axis lists coordinates from `axis` on.
 */
struct value *batch_carry_to_indices(struct lowering *lowering, struct value *indices, int axis,
                                     bool are_coordinates);

#endif
