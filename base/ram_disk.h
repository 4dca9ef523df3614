/* Tells filesystems that keep their files in RAM, where paging would free nothing. */
#ifndef BASE_RAM_DISK_H
#define BASE_RAM_DISK_H

#include <sys/vfs.h>

/* The kind of RAM disk that holds this regular file, for a message, or NULL if it is on storage. */
const char *ram_disk_under(int descriptor, const struct statfs *filesystem);

#endif
