/* Files for what is moved out of RAM. */
#ifndef IO_SCRATCH_H
#define IO_SCRATCH_H

#include "base/files.h"

/* An empty file with no name. Refuses a folder whose files would stay in RAM. */
ebb_status scratch_open(const char *folder, struct file *file, ebb_error *error);

#endif
