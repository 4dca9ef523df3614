/* A Jetson's INA3221 monitors, of three channels each, under either of their drivers. */
#include "io/sensors/sensor.h"
#include "io/sensors/sysfs.h"

#include <stdio.h>

#define CHANNELS 3

/* L4T 32: channels from 0, in mW. */
static void add_iio_rails(const char *folder, struct sensor *sensor)
{
    for (int n = 0; n < CHANNELS; n++)
        sensor_add_rail(sensor, sysfs_line(folder, "rail_name_%d", n).text,
                        (struct rail){1, {sysfs_open(folder, "in_power%d_input", n)}, 1e-3});
}

/* L4T 35 on: channels from 1, in mV and mA. Those past the third are shunt voltages and a sum. */
static void add_hwmon_rails(const char *folder, struct sensor *sensor)
{
    for (int n = 1; n <= CHANNELS; n++) {
        int volts = sysfs_open(folder, "in%d_input", n);
        int amperes = sysfs_open(folder, "curr%d_input", n);
        sensor_add_rail(sensor, sysfs_line(folder, "in%d_label", n).text,
                        (struct rail){2, {volts, amperes}, 1e-6});
    }
}

static void add_chips(const char *root, const char *pattern,
                      void (*add_rails)(const char *, struct sensor *), struct sensor *sensor)
{
    glob_t chips = sysfs_find(root, pattern);
    for (size_t i = 0; i < chips.gl_pathc; i++)
        add_rails(chips.gl_pathv[i], sensor);
    globfree(&chips);
}

void find_ina3221(const char *root, struct sensor *sensor)
{
    add_chips(root, "sys/bus/i2c/drivers/ina3221x/*-004?/iio:device*", add_iio_rails, sensor);
    add_chips(root, "sys/bus/i2c/drivers/ina3221/*-004?/hwmon/hwmon*", add_hwmon_rails, sensor);
    snprintf(sensor->name, sizeof sensor->name, "INA3221, %s",
             sensor->reach == SEES_WHOLE_BOARD ? "input rail" : "sum of rails");
}
