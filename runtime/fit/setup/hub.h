/* Models and adapters that are named hf:ORG/NAME. A job sees only their paths in the hub's cache.
 */
#ifndef RUNTIME_FIT_SETUP_HUB_H
#define RUNTIME_FIT_SETUP_HUB_H

#include "runtime/fit/setup/setup.h"

/* Gives the setup a copy of its arguments with paths for such names, and downloads what it lacks.
 */
ebb_status setup_resolve_names(struct setup *setup, ebb_error *error);
void setup_forget_names(struct setup *setup);

/* The model as the user named it. */
const char *setup_model_name(const struct setup *setup);

/* What a run records of an input: a path that names the commit, or else one without links. The
 * caller frees it. NULL if there is no such file. */
char *setup_lasting_path(const struct setup *setup, const char *path);

/*
 * Turns such names to the commits that a run has recorded, as far as the cache still has them, or
 * with NULL back to the latest. True if the model must then be opened again.
 */
bool setup_pin_commits(struct setup *setup, const char *model, const char *adapter);

/* Brings a model, an adapter or a file up to date in the cache. The caller frees the path. */
ebb_status setup_pull(struct setup *setup, const char *name, char **path, ebb_error *error);

/* Visits, by their names in it, the files of a model's folder that a job may read. */
ebb_status visit_model_folder(const ebb_model *model,
                              ebb_status (*visit)(void *context, const char *path, const char *name,
                                                  ebb_error *error),
                              void *context, ebb_error *error);

#endif
