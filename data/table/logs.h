/* The files of a table: one, or those in a folder, such as a log for each day. */
#ifndef DATA_TABLE_LOGS_H
#define DATA_TABLE_LOGS_H

#include "base/region.h"
#include "base/status.h"
#include "base/vector.h"

#define TABLE_SUFFIXES ".csv .tsv"

/* All zeros is none. */
struct logs {
    struct region region;
    VECTOR(const char *) paths; /* by name, with 2 before 10 */
    bool is_folder;
};

/* At least one. The caller frees them whatever happens. */
ebb_status logs_list(const char *path, struct logs *logs, ebb_error *error);
void logs_free(struct logs *logs);

bool folder_holds_logs(const char *path);

#endif
