/* The energy counters of x86 packages. Other zones are parts of a package, or contain it. */
#include "io/sensors/sensor.h"
#include "io/sensors/sysfs.h"

#include <stdio.h>
#include <string.h>

void find_rapl(const char *root, struct sensor *sensor)
{
    glob_t zones = sysfs_find(root, "sys/devices/virtual/powercap/intel-rapl/intel-rapl:*");
    for (size_t i = 0; i < zones.gl_pathc; i++) {
        const char *zone = zones.gl_pathv[i];
        if (strncmp(sysfs_line(zone, "name").text, "package", strlen("package")) != 0)
            continue;
        struct rail rail = {1, {sysfs_open(zone, "energy_uj")}, 1e-6, .is_counter = true};
        rail.wrap_joules = rail.scale * sysfs_number(zone, "max_energy_range_uj", 0);
        sensor_add_rail(sensor, "", rail);
    }
    globfree(&zones);
    snprintf(sensor->name, sizeof sensor->name, "RAPL packages");
}
