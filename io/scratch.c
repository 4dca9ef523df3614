#include "io/scratch.h"

#include "io/disks.h"

#include <errno.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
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

static const char *ram_filesystem(const struct statfs *filesystem)
{
    return filesystem->f_type == TMPFS_MAGIC   ? "tmpfs"
           : filesystem->f_type == RAMFS_MAGIC ? "ramfs"
                                               : NULL;
}

static void note_ram_disk(void *context, const char *disk)
{
    const char **kind = context;
    char image[PATH_MAX];
    struct statfs filesystem;
    if (disk_is_named(disk, "zram"))
        *kind = "zram";
    else if (disk_is_named(disk, "ram"))
        *kind = "a RAM disk";
    else if (disk_image(disk, image) && statfs(image, &filesystem) == 0 &&
             ram_filesystem(&filesystem))
        *kind = "a disk image in RAM";
}

ebb_status scratch_open(const char *folder, struct file *file, ebb_error *error)
{
    *file = (struct file){0};
    struct statfs filesystem;
    if (statfs(folder, &filesystem) != 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot use the folder %s", folder);
    TRY(file_open_unnamed(folder, file, error));
    const char *kind = ram_filesystem(&filesystem);
    if (filesystem.f_type == OVERLAYFS_SUPER_MAGIC &&
        is_upper_layer_in_ram(file->descriptor, &filesystem))
        kind = "an overlay on tmpfs (such as Raspberry Pi OS's read-only mode)";
    if (!kind)
        visit_disks_under(folder, note_ram_disk, &kind);
    if (!kind)
        return EBB_OK;
    file_close(file);
    return fail(error, EBB_INVALID,
                "%s is on %s, whose files stay in RAM. Paging and prepared data need a folder on a "
                "disk or card: name one with --page-dir",
                folder, kind);
}
