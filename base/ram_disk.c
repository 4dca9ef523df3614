#include "base/ram_disk.h"

#include <errno.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/*
 * An overlay hides the type of its upper layer, and the path in its mount options may lie in an
 * initramfs or outside a container. It does pass on that layer's block size, and requests for a
 * file's extents. A filesystem in RAM has no extents, and pages for blocks. ZFS reports no extents
 * either, but has larger blocks.
 */
static bool is_upper_layer_in_ram(int descriptor, const struct statfs *filesystem)
{
    struct fiemap extents = {.fm_length = FIEMAP_MAX_OFFSET};
    return ioctl(descriptor, FS_IOC_FIEMAP, &extents) != 0 && errno == EOPNOTSUPP &&
           filesystem->f_bsize == sysconf(_SC_PAGESIZE);
}

static bool is_on_zram(int descriptor)
{
    struct stat about;
    char path[80];
    if (fstat(descriptor, &about) != 0)
        return false;
    snprintf(path, sizeof path, "/sys/dev/block/%u:%u/comp_algorithm", major(about.st_dev),
             minor(about.st_dev));
    return access(path, F_OK) == 0;
}

const char *ram_disk_under(int descriptor, const struct statfs *filesystem)
{
    switch (filesystem->f_type) {
    case TMPFS_MAGIC:
        return "tmpfs";
    case RAMFS_MAGIC:
        return "ramfs";
    case OVERLAYFS_SUPER_MAGIC:
        return is_upper_layer_in_ram(descriptor, filesystem)
                   ? "an overlay on tmpfs (such as Raspberry Pi OS's read-only mode)"
                   : NULL;
    default:
        return is_on_zram(descriptor) ? "zram" : NULL;
    }
}
