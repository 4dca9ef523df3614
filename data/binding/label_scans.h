/* What the values of a data set's class labels say of the job. */
#ifndef DATA_BINDING_LABEL_SCANS_H
#define DATA_BINDING_LABEL_SCANS_H

#include "data/binding/data.h"

/* How the labels that are not ignored stand to the tokens that go into the model. */
enum token_match {
    LABELS_DIFFER, /* as tags do, and the labels of a masked language model */
    LABELS_COPY_TOKENS,
    LABELS_ARE_NEXT_TOKENS,
};

/* For `own_labels`, read as I64. They differ unless there is one for each token. */
ebb_status data_match_tokens(ebb_data *data, struct data_target *target, const struct model *model,
                             enum token_match *match, ebb_error *error);

/* Fails if the loss would ignore every one of the class labels in the part that is used. */
ebb_status data_require_label(ebb_data *data, struct data_target *target, ebb_error *error);

/* Tells of classes that --val's cut leaves without a sample to train on. */
ebb_status data_tell_of_untrained_classes(ebb_data *data, struct data_target *target,
                                          int64_t classes, ebb_error *error);

/* Refuses soft labels that are not probabilities. */
ebb_status data_check_probabilities(ebb_data *data, struct data_target *target, ebb_error *error);

#endif
