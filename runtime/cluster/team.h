/* What a trainer asks of its cluster. Each of these also serves a trainer that has none. */
#ifndef RUNTIME_CLUSTER_TEAM_H
#define RUNTIME_CLUSTER_TEAM_H

#include "runtime/train/trainer.h"

/* In place of trainer_plan_main(): agrees, measures, chooses the layout and plans this board's
 * part. */
ebb_status team_plan(struct ebb_trainer *trainer, ebb_error *error);
void team_free(struct ebb_trainer *trainer);

/* Has the others run this batch too. A cancellation counts here, and never once they have begun. */
ebb_status team_begin(struct ebb_trainer *trainer, enum step_kind kind,
                      const struct ebb_batch *batch, ebb_error *error);

/* What follows team_begin() must end here, since one board cannot give up a step alone. */
ebb_status team_end(struct ebb_trainer *trainer, ebb_status status, ebb_error *error);

/* For how long a step that began now would wait for the other boards' write allowances. */
double team_wait_seconds(const struct ebb_trainer *trainer);

/* Refuses `what` in a cluster. */
ebb_status team_refuse(const struct ebb_trainer *trainer, const char *what, ebb_error *error);

/* Runs a segment of the trainer's execution, and counts waits for other boards as stalls. */
ebb_status team_run(struct ebb_trainer *trainer, bool pauses, ebb_error *error);

/* Hears of the main program's plan, while the times of its tasks are at hand. */
ebb_status team_note_plan(struct ebb_trainer *trainer, const struct program *program,
                          const struct planning *planning, ebb_error *error);

/* Adds to this board's own forecast what it will wait for the others. */
void team_add_waits(const struct ebb_trainer *trainer, struct ebb_forecast *forecast);

/* Why the layout is as it is. Counts `index` down past its sentences, and then gives NULL. */
const char *team_explanation(const struct ebb_trainer *trainer, size_t *index);

/* Every tensor of the model, wherever it lives, and trainer_open_stored() for those. */
const struct state *team_whole_state(const struct ebb_trainer *trainer);
ebb_status team_open_stored(struct ebb_trainer *trainer, uint64_t more_bytes,
                            struct stored_access *access, ebb_error *error);

#endif
