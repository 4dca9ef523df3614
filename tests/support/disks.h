/* Disks in a tree that stands for /sys. */
#ifndef TESTS_SUPPORT_DISKS_H
#define TESTS_SUPPORT_DISKS_H

#include "tests/support/tree.h"

#include <sys/sysmacros.h>
#include <unistd.h>

/* `device` is a folder under sys/devices. */
static inline void link_device(const char *folder, const char *name, const char *device)
{
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s/sys/devices/%s", getenv("EBB_SENSOR_ROOT"), device);
    unlink(tree_path(folder, name));
    REQUIRE(symlink(target, tree_path(folder, name)) == 0);
}

/* Puts the whole filesystem of this real file on that device. */
static inline void place_on_device(const char *file, const char *device)
{
    struct stat about;
    char number[32];
    REQUIRE(stat(file, &about) == 0);
    snprintf(number, sizeof number, "%u:%u", major(about.st_dev), minor(about.st_dev));
    link_device("sys/dev/block", number, device);
}

#endif
