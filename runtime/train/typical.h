/* The main step is of a padded batch. A run whose batches are packed or cut takes cheaper ones. */
#ifndef RUNTIME_TRAIN_TYPICAL_H
#define RUNTIME_TRAIN_TYPICAL_H

#include <ebbtrain/data.h>
#include <ebbtrain/ebbtrain.h>

/* What a mean step costs, as shares of the main one, which a change of budget plans anew. */
struct typical_step {
    bool is_known;
    double seconds, compute, reads, writes;
};

/*
 * Before the first step, shortens some batches of the data's `samples`, and plans the one nearest
 * to their mean, and another for any that are far longer. The trainer's forecast is of such steps
 * from then on, if its batches are shortened at all.
 */
ebb_status typical_find(ebb_trainer *trainer, ebb_data *data, uint64_t samples, ebb_error *error);

/* Makes the forecast of the main step that of a mean one. Its memory stays the most that any takes.
 */
void typical_adjust(const ebb_trainer *trainer, struct ebb_forecast *forecast);

/* Of a full batch, taken to be as short as the training batches; 0 if that is not known. */
double typical_evaluating_seconds(const ebb_trainer *trainer);

#endif
