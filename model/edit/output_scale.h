/* The two nodes that take a regression's output from standardized values to the labels' own unit.
 */
#ifndef MODEL_EDIT_OUTPUT_SCALE_H
#define MODEL_EDIT_OUTPUT_SCALE_H

#include "model/model.h"
#include "options/lists.h"

/* The F32 deviations, in memory, if the output ends in those nodes; else NULL. `output` may be
 * NULL. */
const struct model_tensor *output_deviations(const struct model_tensor *output);

/* The numbers in one sample of the output, if it is declared as floats with so many; else 0. */
int64_t output_width(const struct model_tensor *output);

#endif
