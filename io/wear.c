/*
 * Flash takes a roughly fixed number of overwrites of its whole capacity, and the allowance spreads
 * them over five years. Endurance cards are rated for 900 and up, and ordinary ones, which publish
 * nothing, are thought to take a few hundred to a thousand. SSDs are commonly warranted for 600.
 * eMMC is usually better flash than a card's, and a USB stick worse.
 */
#include "io/wear.h"

#include "base/sizes.h"
#include "base/table.h"
#include "io/disks.h"
#include "io/sensors/sysfs.h"

#include <string.h>
#include <unistd.h>

#define LIFE_DAYS (5 * 365)
#define SECTOR_BYTES 512
#define MAX_CAPACITY_BYTES 1e15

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

static const struct medium *medium_of(const char *disk)
{
    if (disk_is_named(disk, "mmcblk"))
        return strcmp(sysfs_line(disk, "device/type").text, "MMC") == 0 ? &emmc : &sd_card;
    const char *buses = strstr(disk, "/sys/devices/");
    if (buses && strstr(buses, "/usb"))
        return medium_on_usb(disk);
    if (is_emulated(disk))
        return &unknown;
    if (disk_is_named(disk, "nvme"))
        return &ssd;
    if (!disk_is_named(disk, "sd") || !buses || strstr(buses, "/virtio"))
        return &unknown;
    if (is_solid_state(disk))
        return &ssd;
    return sysfs_number(disk, "queue/rotational", -1) == 1 ? &hard_disk : &unknown;
}

/* Two disks of one make and size that give no serial number count as one. */
static uint64_t key_of_disk(const char *disk)
{
    static const char *const marks[] = {"device/cid", "device/serial", "device/wwid", "wwid",
                                        "serial",     "device/model",  "size"};
    uint64_t key = 0;
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        key = fingerprint_text(sysfs_line(disk, "%s", marks[i]).text, key);
    return key;
}

static struct wear wear_of_disk(const char *disk)
{
    const struct medium *medium = medium_of(disk);
    double bytes = SECTOR_BYTES * sysfs_number(disk, "size", 0);
    if (bytes <= 0 || bytes > MAX_CAPACITY_BYTES)
        bytes = medium->typical_bytes;
    return (struct wear){medium->kind,
                         round_up((uint64_t)(bytes * medium->overwrites / LIFE_DAYS), MIB),
                         medium == &sd_card || medium == &emmc, key_of_disk(disk)};
}

static void keep_frailest(void *context, const char *disk)
{
    struct wear *wear = context, own = wear_of_disk(disk);
    if (!wear->bytes_per_day || (own.bytes_per_day && own.bytes_per_day < wear->bytes_per_day))
        *wear = own;
}

/* An image that is deleted, or hidden as /home is from the service, may lie on any disk. */
static void consider_disk(void *context, const char *disk)
{
    if (disk_is_named(disk, "loop"))
        visit_mounted_disks(keep_frailest, context);
    else
        keep_frailest(context, disk);
}

struct wear wear_of_folder(const char *folder)
{
    struct wear wear = {unknown.kind};
    visit_disks_under(folder, consider_disk, &wear);
    return wear;
}
