/* Sensors and disks, on trees laid out as the kernel lays them out. */
#include "base/sizes.h"
#include "io/sensors/boards.h"
#include "io/sensors/meter.h"
#include "io/sensors/pmic.h"
#include "io/wear.h"
#include "tests/support/tree.h"

#include <math.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static void check_sensor(const char *name, double wanted_watts)
{
    struct sensor sensor;
    struct meter meter;
    REQUIRE(sensor_open(sysfs_root(), &sensor));
    REQUIRE_OK(meter_start(&meter, &sensor, &test_error));
    double watts = meter_stop(&meter);
    CHECK(strcmp(sensor.name, name) == 0 && fabs(watts - wanted_watts) < 1e-6, "%s gives %g W",
          sensor.name, watts);
    sensor_close(&sensor);
}

static void jetson_in_both_layouts(void)
{
    const char *iio = "sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0";
    tree_start("l4t[32]");
    tree_write(
        iio,
        "rail_name_1=POM_5V_GPU,in_power1_input=40,rail_name_2=POM_5V_CPU,in_power2_input=500");
    check_sensor("INA3221, sum of rails", 0.54);
    tree_write(iio, "rail_name_0=POM_5V_IN,in_power0_input=2100");
    check_sensor("INA3221, input rail", 2.1);

    const char *second = "sys/bus/i2c/drivers/ina3221/1-0041/hwmon/hwmon2";
    tree_start("l4t36");
    tree_write("sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1",
               "in1_label=VDD_SOC,in1_input=5000,curr1_input=200,in2_label=NC,in2_input=5000,curr2_"
               "input=900,"
               "in4_input=800,curr4_input=1100,in7_label=sum of shunt voltages,in7_input=900");
    tree_write(second, "in1_label=VDD_CPU_CV,in1_input=20000,curr1_input=100");
    check_sensor("INA3221, sum of rails", 3);
    tree_write(second, "in2_label=VDD_IN,in2_input=5000,curr2_input=1000");
    check_sensor("INA3221, input rail", 5);
}

static void hwmon_needs_a_readable_power(void)
{
    struct sensor sensor;
    const char *root = tree_start("hwmon");
    tree_write("dev", "vcio=no device");
    tree_write("sys/class/hwmon/hwmon0", "name=rpi_volt,in0_lcrit_alarm=0");
    tree_write("sys/class/hwmon/hwmon1", "name=amdgpu,power1_input=30000000");
    tree_write("sys/class/hwmon/hwmon2", "name=ina226,power1_input=busy,energy1_input/folder=1");
    CHECK(!sensor_open(root, &sensor), "found %s", sensor.name);
    tree_write("sys/class/hwmon/hwmon2", "power1_input=4500000");
    check_sensor("hwmon ina226", 4.5);
}

static void counters_wrap_and_reset(void)
{
    const char *zones = "sys/devices/virtual/powercap/intel-rapl";
    const char *root = tree_start("rapl");
    tree_write(zones, "intel-rapl:0/name=package-0,intel-rapl:0/energy_uj=99000000,"
                      "intel-rapl:0/max_energy_range_uj=100000000,intel-rapl:1/"
                      "name=psys,intel-rapl:1/energy_uj=5");
    struct sensor sensor;
    REQUIRE(sensor_open(root, &sensor) && sensor.rail_count == 1);
    struct tally tally = {0};
    double reading;
    REQUIRE(rail_read(sensor.rails, &reading));
    tally_add(&tally, sensor.rails, reading, 10);
    tree_write(zones, "intel-rapl:0/energy_uj=7000000");
    REQUIRE(rail_read(sensor.rails, &reading));
    tally_add(&tally, sensor.rails, reading, 12);
    sensor.rails[0].wrap_joules = 0;
    tally_add(&tally, sensor.rails, 1, 13);
    CHECK(fabs(tally.joules - 8) < 1e-9 && tally.seconds == 2, "%g J in %g s", tally.joules,
          tally.seconds);
    sensor_close(&sensor);
}

static void pmic_rails_pair_by_name(void)
{
    double watts;
    REQUIRE(pmic_parse(" 3V3_SYS_A current(1)=0.10000000A\n  VDD_CORE_A current(7)=2.50000000A\n"
                       " VDD_CORE_V volt(15)=0.80000000V\n\n 3V3_SYS_V volt(9)=3.30000000V\n"
                       " EXT5V_V volt(24)=5.10000000V\n HDMI_A current(22)=0.",
                       &watts));
    CHECK(fabs(watts - 2.33) < 1e-9, "%g W", watts);
    CHECK(!pmic_parse("error=1 error_msg=\"Command not registered\"", &watts), "a refusal parses");
}

static void boards_are_known_by_model(void)
{
    CHECK(typical_power_of("Raspberry Pi Zero 2 W Rev 1.0").idle_watts == 0.6, "Zero 2 W");
    CHECK(typical_power_of("Raspberry Pi Compute Module 5").load_watts == 12.7, "CM5");
    CHECK(strstr(typical_power_of("Raspberry Pi Zero W").source, "generic"), "Zero W");
}

static void link_device(const char *folder, const char *name, const char *device)
{
    char target[PATH_MAX];
    snprintf(target, sizeof target, "%s/sys/devices/%s", sysfs_root(), device);
    unlink(tree_path(folder, name));
    REQUIRE(symlink(target, tree_path(folder, name)) == 0);
}

static void check_wear(const char *device, const char *kind, double gigabytes_per_day)
{
    struct stat about;
    char number[32];
    REQUIRE(stat(test_path(""), &about) == 0);
    snprintf(number, sizeof number, "%u:%u", major(about.st_dev), minor(about.st_dev));
    link_device("sys/dev/block", number, device);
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

static void a_loop_device_wears_the_disk_under_its_image(void)
{
    struct stat image;
    char number[32];
    tree_start("loop");
    REQUIRE(stat("/proc/version", &image) == 0); /* any file of another filesystem */
    snprintf(number, sizeof number, "%u:%u", major(image.st_dev), minor(image.st_dev));
    tree_write("sys/devices/mmc0/block/mmcblk0", "device/type=SD,size=125000000");
    link_device("sys/dev/block", number, "mmc0/block/mmcblk0");
    tree_write("sys/devices/virtual/block/loop0", "loop/backing_file=/proc/version");
    check_wear("virtual/block/loop0", "SD card", 17.5);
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

TEST_MAIN(TEST(jetson_in_both_layouts), TEST(hwmon_needs_a_readable_power),
          TEST(counters_wrap_and_reset), TEST(pmic_rails_pair_by_name),
          TEST(boards_are_known_by_model), TEST(disks_have_a_kind_and_an_allowance),
          TEST(a_usb_disk_has_an_allowance_unless_it_is_known_to_spin),
          TEST(a_loop_device_wears_the_disk_under_its_image),
          TEST(a_folder_without_a_device_is_found_among_the_mounts))
