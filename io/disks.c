#include "io/disks.h"

#include "io/sensors/sysfs.h"

#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define MAX_DEPTH 8 /* of a stack of encryption, volumes, RAID and images */

struct search {
    disk_visitor *visit;
    void *context;
    int depth;
    unsigned visits;
};

bool disk_is_named(const char *disk, const char *prefix)
{
    return strncmp(strrchr(disk, '/') + 1, prefix, strlen(prefix)) == 0;
}

bool disk_image(const char *disk, char image[PATH_MAX])
{
    int descriptor = sysfs_open(disk, "loop/backing_file");
    if (descriptor < 0)
        return false;
    ssize_t bytes = read(descriptor, image, PATH_MAX);
    close(descriptor);
    if (bytes > 1)
        image[bytes - 1] = '\0'; /* in place of the newline */
    return bytes > 1;
}

static bool search_under(struct search *search, const char *file);

static void search_device(struct search *search, const char *path)
{
    char image[PATH_MAX], *disk = search->depth < MAX_DEPTH ? realpath(path, NULL) : NULL;
    if (!disk)
        return;
    char *last_slash = strrchr(disk, '/');
    if (sysfs_line(disk, "partition").text[0] && last_slash != disk)
        *last_slash = '\0';
    search->depth++;
    glob_t below = sysfs_find(disk, "slaves/*");
    for (size_t i = 0; i < below.gl_pathc; i++)
        search_device(search, below.gl_pathv[i]);
    if (below.gl_pathc == 0 && !(disk_image(disk, image) && search_under(search, image))) {
        search->visit(search->context, disk);
        search->visits++;
    }
    search->depth--;
    globfree(&below);
    free(disk);
}

/* A loop device's image may be a block device itself. */
static void search_by_number(struct search *search, const char *file)
{
    struct stat about;
    char path[PATH_MAX];
    if (stat(file, &about) != 0)
        return;
    dev_t number = S_ISBLK(about.st_mode) ? about.st_rdev : about.st_dev;
    if (snprintf(path, sizeof path, "%s/sys/dev/block/%u:%u", sysfs_root(), major(number),
                 minor(number)) < (int)sizeof path)
        search_device(search, path);
}

/* A mount of btrfs names only one of its devices. */
static void search_btrfs_members(struct search *search, const char *name)
{
    glob_t filesystems = sysfs_find(sysfs_root(), "sys/fs/btrfs/*/devices");
    for (size_t i = 0; i < filesystems.gl_pathc; i++) {
        if (!sysfs_line(filesystems.gl_pathv[i], "%s/dev", name).text[0])
            continue;
        glob_t members = sysfs_find(filesystems.gl_pathv[i], "*");
        for (size_t j = 0; j < members.gl_pathc; j++)
            search_device(search, members.gl_pathv[j]);
        globfree(&members);
    }
    globfree(&filesystems);
}

/* `source` is like /dev/sda2, or is a link to such a name. A container may lack the file itself. */
static void search_by_source(struct search *search, const char *source)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", sysfs_root(), source);
    char *device = realpath(path, NULL);
    const char *name = strrchr(device ? device : source, '/') + 1;
    snprintf(path, sizeof path, "%s/sys/class/block/%s", sysfs_root(), name);
    search_device(search, path);
    search_btrfs_members(search, name);
    free(device);
}

/* The mounts of devices: those of the same size as `like`, or without it all. */
static void search_mounts(struct search *search, const struct statvfs *like)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/mounts", sysfs_root());
    FILE *mounts = setmntent(line, "re");
    if (!mounts)
        return;
    for (struct mntent mount; getmntent_r(mounts, &mount, line, sizeof line);) {
        struct statvfs size;
        if (strncmp(mount.mnt_fsname, "/dev/", 5) != 0 ||
            (like && (statvfs(mount.mnt_dir, &size) != 0 || size.f_blocks != like->f_blocks ||
                      size.f_frsize != like->f_frsize)))
            continue;
        search_by_number(search, mount.mnt_dir);
        search_by_source(search, mount.mnt_fsname);
    }
    endmntent(mounts);
}

/*
 * Overlays and btrfs have device numbers that lead to no disk, but they report the size of the
 * filesystem that takes their writes. So does any mount of it, such as a container's /etc/hosts.
 */
static bool search_under(struct search *search, const char *file)
{
    struct statvfs size;
    unsigned earlier_visits = search->visits;
    search_by_number(search, file);
    if (search->visits == earlier_visits && statvfs(file, &size) == 0)
        search_mounts(search, &size);
    return search->visits > earlier_visits;
}

void visit_disks_under(const char *path, disk_visitor *visit, void *context)
{
    search_under(&(struct search){visit, context}, path);
}

void visit_mounted_disks(disk_visitor *visit, void *context)
{
    search_mounts(&(struct search){visit, context}, NULL);
}
