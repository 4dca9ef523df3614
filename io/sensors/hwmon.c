/* Any other monitor that reports microwatts or microjoules. Two may overlap, so one is taken. */
#include "base/sizes.h"
#include "io/sensors/sensor.h"
#include "io/sensors/sysfs.h"

#include <stdio.h>
#include <string.h>

/* Graphics cards, and batteries and ports that report their charging. */
static bool measures_something_else(const char *name)
{
    static const char *const prefixes[] = {"amdgpu", "radeon", "nouveau", "i915",
                                           "xe",     "BAT",    "ucsi"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static void add_rails(const char *folder, bool is_counter, struct sensor *sensor)
{
    const char *quantity = is_counter ? "energy" : "power";
    for (int n = 1; n <= SENSOR_MAX_RAILS; n++) {
        int descriptor = sysfs_open(folder, "%s%d_input", quantity, n);
        if (descriptor >= 0)
            sensor_add_rail(sensor, sysfs_line(folder, "%s%d_label", quantity, n).text,
                            (struct rail){1, {descriptor}, 1e-6, is_counter});
    }
}

void find_hwmon(const char *root, struct sensor *sensor)
{
    glob_t monitors = sysfs_find(root, "sys/class/hwmon/hwmon*");
    for (size_t i = 0; i < monitors.gl_pathc && sensor->rail_count == 0; i++) {
        struct sysfs_line name = sysfs_line(monitors.gl_pathv[i], "name");
        if (measures_something_else(name.text))
            continue;
        add_rails(monitors.gl_pathv[i], false, sensor);
        if (sensor->rail_count == 0)
            add_rails(monitors.gl_pathv[i], true, sensor);
        snprintf(sensor->name, sizeof sensor->name, "hwmon %.24s", name.text);
    }
    globfree(&monitors);
}
