/* Which outputs of a model are trained, each against a target and by a loss. The losses add. */
#ifndef MODEL_TARGETS_H
#define MODEL_TARGETS_H

#include "model/model.h"

/* Whether it is a float scalar named "loss": the graph has then computed the loss itself. */
bool output_is_loss(const struct model *model, const struct model_tensor *output);

/* What the model predicts: its first output that is no loss, or else its first. May be NULL. */
struct model_tensor *model_main_output(const struct model *model);

/* Fails, and lists the outputs, unless one has that name. */
ebb_status model_find_output(const struct model *model, const char *name,
                             struct model_tensor **output, ebb_error *error);

/*
 * The targets in force, with `loss` for those that name none. A model that was given none has one:
 * the loss that it computes, or else its first output.
 */
struct targets model_targets(const struct model *model, enum ebb_loss loss);

/* Whether all that trains is the main output, against one array of labels. */
bool model_trains_main_output_alone(const struct model *model);

/* Adds a target, or changes its loss. */
ebb_status model_set_target(struct model *model, struct model_tensor *output, enum ebb_loss loss,
                            ebb_error *error);

/* Sets `is_untargeted` of each parameter. */
ebb_status model_mark_untargeted(struct model *model, ebb_error *error);

/*
 * Sets `is_neglected` if the output has parameters that no loss reaches, and lies on some that are
 * marked to be trained.
 */
ebb_status model_check_neglect(const struct model *model, struct model_tensor *output,
                               bool *is_neglected, ebb_error *error);

/* Sets `is_for_loss` if the graph's own loss reads the input, and the main output does not. */
ebb_status model_input_is_for_loss(const struct model *model, const struct model_tensor *input,
                                   bool *is_for_loss, ebb_error *error);

/* The labels that a graph's own loss is a mean over. */
struct own_labels {
    int slot;           /* of the input that holds them, or -1 if the graph does not show them */
    int64_t ignored;    /* the label that does not count */
    bool skips_first;   /* they are shifted, so no sample's first label counts */
    bool is_whole_loss; /* there is a slot, and nothing else goes into the loss */
};

struct own_labels model_own_labels(const struct model *model, const struct model_tensor *loss);

#endif
