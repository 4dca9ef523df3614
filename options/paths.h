/* Keeping a command's outputs away from its inputs, and from each other. */
#ifndef OPTIONS_PATHS_H
#define OPTIONS_PATHS_H

#include "options/options.h"

#define HUB_PREFIX "hf:"

/* Whether it names a repository of the hub, and no path. False for NULL. */
bool is_hub_name(const char *source);

bool has_suffix(const char *path, const char *suffix);

/* Whether a model saved there is a folder: the path ends in a slash, or is one and no format's. */
bool names_model_folder(const char *path);

/* Whether two paths lead to one file, or will once it is made. Either may be NULL. */
bool same_file(const char *a, const char *b);

/* Whether the command reads that file, by one of its flags or as its model. */
bool is_input(const struct arguments *arguments, const char *path);

/* Checks the path of a result, which may be NULL: it can be written, and has no other use. */
ebb_status check_own_file(const struct arguments *arguments, const char *flag, const char *path,
                          ebb_error *error);

/* Checks --out and --adapter-out of a trained model. The first may be the model itself. */
ebb_status check_result_paths(const struct arguments *arguments, ebb_error *error);

/* Checks that no output is the file `name`, beside the model, in which that keeps its weights. */
ebb_status check_model_file(const struct arguments *arguments, const char *name, ebb_error *error);

/* Checks that no report has the name of another output. It does not look at the files. */
ebb_status check_output_names(const struct arguments *arguments, ebb_error *error);

#endif
