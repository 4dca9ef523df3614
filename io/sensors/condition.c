/* How the board is doing now: its temperature, its supply and its free memory. */
#include "base/sizes.h"
#include "base/system.h"
#include "io/sensors/sysfs.h"

#include <ebbtrain/ebbtrain.h>
#include <math.h>
#include <string.h>

/* A zone that is switched off or broken reads far outside these. */
#define COLDEST_CELSIUS (-60)
#define HOTTEST_CELSIUS 150

/* A Jetson's PMIC zone is no thermometer: it always reads the same. */
static double hottest_zone_celsius(const char *root)
{
    double hottest = NAN;
    glob_t zones = sysfs_find(root, "sys/class/thermal/thermal_zone*");
    for (size_t i = 0; i < zones.gl_pathc; i++) {
        double celsius = sysfs_number(zones.gl_pathv[i], "temp", NAN) / 1000;
        if (celsius > COLDEST_CELSIUS && celsius < HOTTEST_CELSIUS &&
            !strcasestr(sysfs_line(zones.gl_pathv[i], "type").text, "PMIC"))
            hottest = fmax(hottest, celsius);
    }
    globfree(&zones);
    return hottest;
}

static bool is_under_voltage(const char *root)
{
    bool is_alarmed = false;
    glob_t chips = sysfs_find(root, "sys/class/hwmon/hwmon*");
    for (size_t i = 0; i < chips.gl_pathc; i++)
        is_alarmed |= strcmp(sysfs_line(chips.gl_pathv[i], "name").text, "rpi_volt") == 0 &&
                      sysfs_number(chips.gl_pathv[i], "in0_lcrit_alarm", 0) != 0;
    globfree(&chips);
    return is_alarmed;
}

void ebb_board_condition(struct ebb_condition *condition)
{
    const char *root = sysfs_root();
    struct system_memory memory = system_memory(root);
    struct ebb_condition now = {
        .celsius = hottest_zone_celsius(root),
        .is_under_voltage = is_under_voltage(root),
        .memory_bytes = memory.total_bytes,
        .available_bytes = memory.available_bytes,
    };
    sized_struct_write(condition, &now, sizeof now);
}
