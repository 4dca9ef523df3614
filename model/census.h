/* Counts from which a job's memory is estimated, where the budget has no room to find it out. */
#ifndef MODEL_CENSUS_H
#define MODEL_CENSUS_H

#include "model/model.h"

/* All zeros is an empty one. A loop's body counts once for each trip that it may be unrolled to. */
struct census {
    double step_nodes; /* that a training step has at most, but for the weights' own */
    double weights, weight_bytes, largest_weight_bytes;
    double widest_axis;    /* of a weight; 0 if unknown */
    double input_elements; /* of one sample; 0 if unknown */
};

/* Of a loop that does not say how often it runs. */
#define ASSUMED_TRIPS 1024

void census_add_node(struct census *census, const char *op_type, size_t operands, double times);
void census_add_weight(struct census *census, double bytes);

/* For LoRA on that many matrices, beside the adapters' own weights. */
void census_add_adapters(struct census *census, double matrices);

struct census census_of_model(const struct model *model);

#endif
