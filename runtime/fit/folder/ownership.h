/*
 * Tells a run's own files from the user's. A run folder may be any folder, and may hold a
 * model.onnx or a labels.txt that no run wrote. A run's files reveal its data, so new ones are
 * written under output_keep_private().
 */
#ifndef RUNTIME_FIT_FOLDER_OWNERSHIP_H
#define RUNTIME_FIT_FOLDER_OWNERSHIP_H

#include "runtime/fit/folder/folder.h"

/* Whether something has that name, and the run did not make it. */
bool run_file_is_foreign(const struct run_folder *folder, enum run_file file);

/* The path of a file that this run would replace, and that is an input or foreign. NULL if none. */
const char *run_folder_foreign_file(const struct run_folder *folder, const struct setup *setup);

ebb_status fail_foreign_file(const char *path, ebb_status status, ebb_error *error);

/* False if --out names the folder's model, which is then the user's to replace. */
bool run_folder_keeps_model(const struct run_folder *folder, const struct arguments *arguments);

/* Checks that no report is sent to one of the run's files. */
ebb_status run_folder_check_flags(const struct run_folder *folder,
                                  const struct arguments *arguments, ebb_error *error);

/*
 * The receipt says which model the run last wrote, or that it has written none. It is withdrawn
 * while the model is replaced, so that a run killed in between still resumes.
 */
ebb_status receipt_write(const struct run_folder *folder, ebb_error *error);
ebb_status receipt_withdraw(const struct run_folder *folder, ebb_error *error);

/* Writes one, unless there is one. */
ebb_status receipt_start(const struct run_folder *folder, ebb_error *error);

#endif
