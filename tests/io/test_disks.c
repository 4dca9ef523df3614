/* The wear of disks, and those that are RAM, on trees laid out as the kernel lays them out. */
#include "base/sizes.h"
#include "io/scratch.h"
#include "io/wear.h"
#include "tests/support/disks.h"

#include <linux/magic.h>
#include <math.h>
#include <sys/vfs.h>

static void check_wear(const char *device, const char *kind, double gigabytes_per_day)
{
    place_on_device(test_path(""), device);
    struct wear wear = wear_of_folder(test_path(""));
    CHECK(strcmp(wear.kind, kind) == 0 &&
              fabs((double)wear.bytes_per_day / 1e9 - gigabytes_per_day) <= gigabytes_per_day / 100,
          "%s is a %s, with %s a day", device, wear.kind, format_bytes(wear.bytes_per_day).text);
}

static void disks_have_a_kind_and_an_allowance(void)
{
    tree_start("disks");
    tree_write("sys/devices/mmc0/block/mmcblk0",
               "device/type=SD,size=125000000,mmcblk0p2/partition=2");
    check_wear("mmc0/block/mmcblk0/mmcblk0p2", "SD card", 17.5);
    tree_write("sys/devices/mmc1/block/mmcblk1", "device/type=MMC");
    check_wear("mmc1/block/mmcblk1", "eMMC", 17.5);
    tree_write("sys/devices/usb2/block/sda", "removable=1,queue/rotational=1");
    check_wear("usb2/block/sda", "USB flash", 5.26);
    tree_write("sys/devices/ata1/block/sdb", "queue/rotational=1");
    check_wear("ata1/block/sdb", "hard disk", 0);
    tree_write("sys/devices/ata1/block/sdb", "queue/rotational=0,device/model=QEMU HARDDISK");
    check_wear("ata1/block/sdb", WEAR_UNKNOWN_KIND, 0);
    tree_write("sys/devices/nvme0/nvme0n1", "size=1000000000");
    check_wear("nvme0/nvme0n1", "SSD", 168);
    link_device("sys/devices/dm-0/slaves", "mmcblk0p2", "mmc0/block/mmcblk0/mmcblk0p2");
    link_device("sys/devices/dm-0/slaves", "nvme0n1", "nvme0/nvme0n1");
    check_wear("dm-0", "SD card", 17.5);
    link_device("sys/devices/dm-1/slaves", "dm-1", "dm-1");
    check_wear("dm-1", WEAR_UNKNOWN_KIND, 0);
}

static void write_rotation_rate(const char *disk, unsigned rate)
{
    const unsigned char page[64] = {0, 0xb1, 0, 60, rate >> 8, rate & 0xff};
    FILE *file = fopen(tree_path(disk, "device/vpd_pgb1"), "w");
    REQUIRE(file && fwrite(page, sizeof page, 1, file) == 1 && fclose(file) == 0);
}

static void a_usb_disk_has_an_allowance_unless_it_is_known_to_spin(void)
{
    const char *disk = "sys/devices/usb1/block/sda", *device = "usb1/block/sda";
    tree_start("usb");
    tree_write(disk, "removable=0,queue/rotational=1,size=125000000");
    check_wear(device, "USB flash", 10.5);
    tree_write(disk, "device/vendor=Amazon"); /* a hypervisor's make elsewhere */
    check_wear(device, "USB flash", 10.5);
    write_rotation_rate(disk, 0); /* not reported */
    check_wear(device, "USB flash", 10.5);
    write_rotation_rate(disk, 5400);
    check_wear(device, "hard disk", 0);
    tree_write(disk, "device/model=Portable SSD");
    check_wear(device, "SSD", 21);
    write_rotation_rate(disk, 1); /* does not rotate */
    tree_write(disk, "device/model=Bridge,queue/rotational=0");
    check_wear(device, "SSD", 21);
}

static const char *kind_with_mount(const char *source, const char *folder)
{
    FILE *mounts = fopen(tree_path("proc/self", "mounts"), "w");
    REQUIRE(mounts);
    fprintf(mounts, "overlay / overlay rw 0 0\n%s %s btrfs rw 0 0\n", source, folder);
    fclose(mounts);
    return wear_of_folder(test_path("")).kind;
}

static void a_folder_without_a_device_is_found_among_the_mounts(void)
{
    const char *same_filesystem = tree_start("mounts");
    tree_write("sys/devices/mmc0/block/mmcblk0", "device/type=SD,mmcblk0p2/partition=2");
    link_device("sys/class/block", "mmcblk0p2", "mmc0/block/mmcblk0/mmcblk0p2");
    CU_ASSERT_STRING_EQUAL(kind_with_mount("/dev/mmcblk0p2", same_filesystem), "SD card");
    CU_ASSERT_STRING_EQUAL(kind_with_mount("/dev/mmcblk0p2", "/proc"), WEAR_UNKNOWN_KIND);
    link_device("dev/mapper", "home", "mmc0/block/mmcblk0/mmcblk0p2");
    CU_ASSERT_STRING_EQUAL(kind_with_mount("/dev/mapper/home", same_filesystem), "SD card");
}

#define CARD "mmc0/block/mmcblk0"
#define LOOP "virtual/block/loop0"

static void write_image_path(const char *image)
{
    FILE *file = fopen(tree_path("sys/devices/" LOOP, "loop/backing_file"), "w");
    REQUIRE(file && fprintf(file, "%s\n", image) > 0 && fclose(file) == 0);
}

static void a_loop_device_wears_the_disk_under_its_image(void)
{
    tree_start("loop");
    tree_write("sys/devices/" CARD, "device/type=SD,size=125000000");
    place_on_device("/proc/version", CARD); /* any file of another filesystem */
    write_image_path("/proc/version");
    check_wear(LOOP, "SD card", 17.5);

    const char *image = test_path("Entra\xc3\xaenement du mod\xc3\xa8le, with a name that is "
                                  "longer than any line that a sensor has in sysfs.img");
    REQUIRE(symlink("/proc/version", image) == 0);
    write_image_path(image);
    check_wear(LOOP, "SD card", 17.5);
}

static void an_image_that_cannot_be_found_wears_the_frailest_mounted_disk(void)
{
    tree_start("hidden");
    tree_write("sys/devices/" CARD, "device/type=SD,size=125000000");
    link_device("sys/class/block", "mmcblk0", CARD);
    write_image_path("/absent/disk.img (deleted)");
    check_wear(LOOP, WEAR_UNKNOWN_KIND, 0);
    CU_ASSERT_STRING_EQUAL(kind_with_mount("/dev/mmcblk0", "/proc"), "SD card");
}

static void btrfs_wears_all_of_its_devices(void)
{
    const char *same_filesystem = tree_start("btrfs");
    tree_write("sys/devices/ata1/block/sda", "queue/rotational=1,dev=8:0");
    tree_write("sys/devices/" CARD, "device/type=SD,dev=179:0");
    link_device("sys/class/block", "sda", "ata1/block/sda");
    link_device("sys/fs/btrfs/one/devices", "sda", "ata1/block/sda");
    link_device("sys/fs/btrfs/other/devices", "mmcblk0", CARD);
    CU_ASSERT_STRING_EQUAL(kind_with_mount("/dev/sda", same_filesystem), "hard disk");
    link_device("sys/fs/btrfs/one/devices", "mmcblk0", CARD);
    CU_ASSERT_STRING_EQUAL(kind_with_mount("/dev/sda", same_filesystem), "SD card");
}

static void check_scratch_refused(const char *folder, const char *words)
{
    struct file file;
    CHECK_FAILS(scratch_open(folder, &file, &test_error), EBB_INVALID, words);
}

static void scratch_on_tmpfs_is_refused(void)
{
    struct statfs about;
    if (statfs("/dev/shm", &about) || about.f_type != TMPFS_MAGIC) {
        test_skip("no tmpfs");
        return;
    }
    tree_start("tmpfs");
    check_scratch_refused("/dev/shm", "is on tmpfs, whose files stay in RAM");
    write_image_path("/dev/shm");
    place_on_device(test_path(""), LOOP);
    check_scratch_refused(test_path(""), "is on a disk image in RAM");
}

static void scratch_on_a_disk_in_ram_is_refused(void)
{
    const char *folder = tree_start("zram");
    tree_write("sys/devices/virtual/block", "zram1/size=8,ram0/size=8");
    link_device("sys/class/block", "zram1", "virtual/block/zram1");
    kind_with_mount("/dev/zram1", folder); /* as for an overlay or btrfs */
    check_scratch_refused(folder, "is on zram");
    place_on_device(folder, "virtual/block/ram0");
    check_scratch_refused(folder, "is on a RAM disk");
    link_device("sys/devices/dm-0/slaves", "zram1", "virtual/block/zram1");
    place_on_device(folder, "dm-0");
    check_scratch_refused(folder, "is on zram");

    /* That zram is mounted says nothing of an image that cannot be found. */
    struct file file;
    write_image_path("/absent/disk.img");
    place_on_device(folder, LOOP);
    REQUIRE_OK(scratch_open(folder, &file, &test_error));
    file_close(&file);
}

TEST_MAIN(TEST(disks_have_a_kind_and_an_allowance),
          TEST(a_usb_disk_has_an_allowance_unless_it_is_known_to_spin),
          TEST(a_folder_without_a_device_is_found_among_the_mounts),
          TEST(a_loop_device_wears_the_disk_under_its_image),
          TEST(an_image_that_cannot_be_found_wears_the_frailest_mounted_disk),
          TEST(btrfs_wears_all_of_its_devices), TEST(scratch_on_tmpfs_is_refused),
          TEST(scratch_on_a_disk_in_ram_is_refused))
