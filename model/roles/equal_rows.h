/* Finds the constants that an exporter repeated for each sample of its example, such as a mask. */
#ifndef MODEL_ROLES_EQUAL_ROWS_H
#define MODEL_ROLES_EQUAL_ROWS_H

#include "model/model.h"

/* Sets `has_equal_rows` if this constant has one row for each sample, and all are the same. */
ebb_status find_equal_rows(const struct model *model, struct model_tensor *tensor,
                           ebb_error *error);

#endif
