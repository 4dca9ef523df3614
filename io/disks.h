/* Finds the disks that hold a filesystem, through partitions, volumes, RAID and loop devices. */
#ifndef IO_DISKS_H
#define IO_DISKS_H

#include <limits.h>
#include <stdbool.h>

/*
 * `disk` is a whole disk's real path in sysfs, which passes through the buses that lead to it. It
 * is a loop device only if that one's image leads to no disk. A disk may come more than once.
 */
typedef void disk_visitor(void *context, const char *disk);

void visit_disks_under(const char *path, disk_visitor *visit, void *context);
void visit_mounted_disks(disk_visitor *visit, void *context);

/* Whether its name, such as mmcblk0, begins so. */
bool disk_is_named(const char *disk, const char *prefix);

/* The path of a loop device's image. False for any other disk. */
bool disk_image(const char *disk, char image[PATH_MAX]);

#endif
