/* Reading the kernel's small files. One that is missing or unreadable is never an error. */
#ifndef IO_SENSORS_SYSFS_H
#define IO_SENSORS_SYSFS_H

#include "base/status.h"

#include <glob.h>
#include <stdbool.h>

/* The folder that holds sys, proc and dev: EBB_SENSOR_ROOT, or else "/". */
const char *sysfs_root(void);

/* The sorted paths under `folder` that match `pattern`, perhaps none. Free them with globfree(). */
glob_t sysfs_find(const char *folder, const char *pattern);

/* A descriptor to read, or -1. */
int sysfs_open(const char *folder, const char *format, ...) PRINTF_LIKE(2);

/* The integer that the file holds now. */
bool sysfs_read_number(int descriptor, double *number);

/* A file's first line, in printable ASCII and with no trailing space. Empty if there is none. */
struct sysfs_line {
    char text[96];
};
struct sysfs_line sysfs_line(const char *folder, const char *format, ...) PRINTF_LIKE(2);

/* A file's integer, or `otherwise`. */
double sysfs_number(const char *folder, const char *name, double otherwise);

#endif
