/*
 * Flash takes a roughly fixed number of overwrites of its whole capacity, and the allowance spreads
 * them over five years. Endurance cards are rated for 900 and up, and ordinary ones, which publish
 * nothing, are thought to take a few hundred to a thousand. SSDs are commonly warranted for 600.
 * eMMC is usually better flash than a card's, and a USB stick worse.
 */
#include "io/wear.h"

#include "base/sizes.h"
#include "io/sensors/sysfs.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define LIFE_DAYS (5 * 365)
#define SECTOR_BYTES 512
#define MAX_CAPACITY_BYTES 1e15
#define MAX_DEVICES 64 /* followed through stacks of encryption, volumes and RAID */

struct medium {
    const char *kind;
    double overwrites;    /* 0 if writing does not wear it, or nothing is known */
    double typical_bytes; /* for one that does not give its size */
};

static const struct medium sd_card = {"SD card", 500, 32e9}, emmc = {"eMMC", 1000, 32e9},
                           usb_flash = {"USB flash", 300, 32e9}, ssd = {"SSD", 600, 256e9},
                           hard_disk = {"hard disk"}, unknown = {WEAR_UNKNOWN_KIND};

/* Hypervisors pose as SCSI and NVMe drives, and give themselves away by their make. */
static bool is_emulated(const char *disk)
{
    static const char *const makes[] = {"QEMU",   "VMware",    "VBOX",   "Virtual", "Msft",
                                        "Google", "nvme_card", "Amazon", "MSFT"};
    struct sysfs_line vendor = sysfs_line(disk, "device/vendor");
    struct sysfs_line model = sysfs_line(disk, "device/model");
    for (size_t i = 0; i < COUNT_OF(makes); i++)
        if (strstr(vendor.text, makes[i]) || strstr(model.text, makes[i]))
            return true;
    return false;
}

static bool is_named(const char *disk, const char *prefix)
{
    return strncmp(strrchr(disk, '/') + 1, prefix, strlen(prefix)) == 0;
}

/*
 * Linux calls every SCSI disk rotational that does not deny it, and USB flash seldom does. A disk
 * that spins gives its turns a minute in the page of block device characteristics (SBC-3).
 */
static bool reports_rotation_rate(const char *disk)
{
    unsigned char page[6];
    int descriptor = sysfs_open(disk, "device/vpd_pgb1");
    if (descriptor < 0)
        return false;
    bool is_read = read(descriptor, page, sizeof page) == sizeof page;
    close(descriptor);
    unsigned turns_per_minute = is_read ? page[4] << 8 | page[5] : 0;
    return turns_per_minute > 0x400 && turns_per_minute < 0xffff;
}

static bool is_solid_state(const char *disk)
{
    return strstr(sysfs_line(disk, "device/model").text, "SSD") ||
           sysfs_number(disk, "queue/rotational", -1) == 0;
}

/* Sticks and card readers are removable, and whatever says nothing of itself counts as one. */
static const struct medium *medium_on_usb(const char *disk)
{
    if (sysfs_number(disk, "removable", 0) == 1 &&
        !strstr(sysfs_line(disk, "device/model").text, "SSD"))
        return &usb_flash;
    return is_solid_state(disk) ? &ssd : reports_rotation_rate(disk) ? &hard_disk : &usb_flash;
}

/* `disk` is a whole disk's real path, which passes through the buses that lead to it. */
static const struct medium *medium_of(const char *disk)
{
    if (is_named(disk, "mmcblk"))
        return strcmp(sysfs_line(disk, "device/type").text, "MMC") == 0 ? &emmc : &sd_card;
    const char *buses = strstr(disk, "/sys/devices/");
    if (buses && strstr(buses, "/usb"))
        return medium_on_usb(disk);
    if (is_emulated(disk))
        return &unknown;
    if (is_named(disk, "nvme"))
        return &ssd;
    if (!is_named(disk, "sd") || !buses || strstr(buses, "/virtio"))
        return &unknown;
    if (is_solid_state(disk))
        return &ssd;
    return sysfs_number(disk, "queue/rotational", -1) == 1 ? &hard_disk : &unknown;
}

static struct wear wear_of_disk(const char *disk)
{
    const struct medium *medium = medium_of(disk);
    double bytes = SECTOR_BYTES * sysfs_number(disk, "size", 0);
    if (bytes <= 0 || bytes > MAX_CAPACITY_BYTES)
        bytes = medium->typical_bytes;
    return (struct wear){medium->kind,
                         round_up((uint64_t)(bytes * medium->overwrites / LIFE_DAYS), MIB),
                         medium == &sd_card || medium == &emmc};
}

static void find_under_file(const char *file, int *devices_left, struct wear *wear);

/* Lowers `wear` to that of the frailest disk under the block device at `path`. */
static void find_frailest(const char *path, int *devices_left, struct wear *wear)
{
    char *disk = (*devices_left)-- > 0 ? realpath(path, NULL) : NULL;
    if (!disk)
        return;
    char *last_slash = strrchr(disk, '/');
    if (sysfs_line(disk, "partition").text[0] && last_slash != disk)
        *last_slash = '\0';
    glob_t below = sysfs_find(disk, "slaves/*");
    for (size_t i = 0; i < below.gl_pathc; i++)
        find_frailest(below.gl_pathv[i], devices_left, wear);
    struct sysfs_line image = sysfs_line(disk, "loop/backing_file");
    if (image.text[0]) {
        find_under_file(image.text, devices_left, wear);
    } else if (below.gl_pathc == 0) {
        struct wear own = wear_of_disk(disk);
        if (!wear->bytes_per_day || (own.bytes_per_day && own.bytes_per_day < wear->bytes_per_day))
            *wear = own;
    }
    globfree(&below);
    free(disk);
}

static void find_under_file(const char *file, int *devices_left, struct wear *wear)
{
    struct stat about;
    char path[PATH_MAX];
    if (stat(file, &about) == 0 &&
        snprintf(path, sizeof path, "%s/sys/dev/block/%u:%u", sysfs_root(), major(about.st_dev),
                 minor(about.st_dev)) < (int)sizeof path)
        find_frailest(path, devices_left, wear);
}

/* `source` is like /dev/sda2, or is a link to such a name. A container may lack the file itself. */
static void find_under_source(const char *source, int *devices_left, struct wear *wear)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", sysfs_root(), source);
    char *device = realpath(path, NULL);
    snprintf(path, sizeof path, "%s/sys/class/block%s", sysfs_root(),
             strrchr(device ? device : source, '/'));
    free(device);
    find_frailest(path, devices_left, wear);
}

/*
 * Overlays and btrfs have device numbers that lead to no disk, but they report the size of the
 * filesystem that takes their writes. So does any mount of it, such as a container's /etc/hosts.
 */
static void find_among_mounts(const char *folder, int *devices_left, struct wear *wear)
{
    char line[PATH_MAX];
    struct statvfs own, other;
    snprintf(line, sizeof line, "%s/proc/self/mounts", sysfs_root());
    FILE *mounts = statvfs(folder, &own) == 0 ? setmntent(line, "re") : NULL;
    if (!mounts)
        return;
    for (struct mntent mount; getmntent_r(mounts, &mount, line, sizeof line);) {
        if (strncmp(mount.mnt_fsname, "/dev/", 5) != 0 || statvfs(mount.mnt_dir, &other) != 0 ||
            other.f_blocks != own.f_blocks || other.f_frsize != own.f_frsize)
            continue;
        find_under_file(mount.mnt_dir, devices_left, wear);
        find_under_source(mount.mnt_fsname, devices_left, wear);
    }
    endmntent(mounts);
}

struct wear wear_of_folder(const char *folder)
{
    struct wear wear = {unknown.kind};
    int devices_left = MAX_DEVICES;
    find_under_file(folder, &devices_left, &wear);
    if (wear.kind == unknown.kind)
        find_among_mounts(folder, &devices_left, &wear);
    return wear;
}
