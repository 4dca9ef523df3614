/* A run's folder: its name, its lock, and the paths of its files. */
#ifndef RUNTIME_FIT_FOLDER_FOLDER_H
#define RUNTIME_FIT_FOLDER_FOLDER_H

#include "base/folders.h"
#include "base/region.h"
#include "runtime/fit/setup/setup.h"

enum run_file {
    RUN_LAST,
    RUN_PREVIOUS,
    RUN_BEST,
    RUN_METRICS,
    RUN_LABELS,
    RUN_PAGE,
    RUN_MODEL,
    RUN_MODEL_DATA,
    RUN_RECEIPT,
    RUN_FILE_COUNT
};

/* The form in which a run's folder keeps the result. */
enum run_result { RESULT_ONNX, RESULT_GGUF, RESULT_GGUF_ADAPTER, RESULT_PEFT, RESULT_FOLDER };

/* All zeros is a run without one. */
struct run_folder {
    const char *path;
    enum run_result result;
    const char *result_path; /* RUN_MODEL, or the folder that holds it */
    const char *files[RUN_FILE_COUNT];
    bool is_temporary;      /* it lies beside --out, and goes when the run has finished */
    const char *first_path; /* of a folder that the user did not name; others add a number */
    unsigned number;
    bool is_held;
    int descriptor;
    struct new_folders made;
    struct region strings;
};

/* These three make nothing. Close the folder whatever happens. */
ebb_status run_folder_at(struct run_folder *folder, const char *path, ebb_error *error);
ebb_status run_folder_of_setup(struct run_folder *folder, const struct setup *setup,
                               ebb_error *error);

/* Releases a folder that the user did not name, and moves on to the next numbered name. */
ebb_status run_folder_next(struct run_folder *folder, ebb_error *error);

/* Makes it, and keeps other runs out until it is closed or the process dies. */
ebb_status run_folder_hold(struct run_folder *folder, ebb_error *error);

bool run_folder_has_checkpoint(const struct run_folder *folder);

/* Removes the checkpoints and the metrics, and the folder if they were all that it held. */
void run_folder_remove(const struct run_folder *folder);

/* Also removes the folder, if this run made it and it is still empty. */
void run_folder_close(struct run_folder *folder);

/* Names its result anew, after the model has been opened in another way. */
ebb_status run_folder_follow_model(struct run_folder *folder, const struct setup *setup,
                                   ebb_error *error);

#endif
