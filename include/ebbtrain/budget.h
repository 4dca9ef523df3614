/* A budget for a whole job, for when its model or its data has been refused a smaller one. */
#ifndef EBBTRAIN_BUDGET_H
#define EBBTRAIN_BUDGET_H

#include <ebbtrain/ebbtrain.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ebb_job {
    size_t size;
    const char *source; /* as for ebb_model_open() */
    ebb_model *model;   /* NULL if it could not be opened. Its open dimensions get fixed */
    const char *const *data_paths;
    size_t data_count;
    const struct ebb_data_options *data_options;
    const struct ebb_options *options;
    bool adds_adapters; /* LoRA is to be added to the model, once it can be opened */
};

/*
 * Tells a budget in which the job's data can be prepared and its model can then run. It prepares
 * nothing, and stays within the budget of the options. So the figure is an estimate from above.
 */
EBB_API ebb_status ebb_sufficient_budget(const struct ebb_job *job, uint64_t *bytes,
                                         ebb_error *error);

#ifdef __cplusplus
}
#endif

#endif
