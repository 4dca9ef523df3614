#include "io/sensors/sensor.h"

#include "base/sizes.h"
#include "io/sensors/sysfs.h"

#include <string.h>
#include <unistd.h>

/* Those known to cover the processor come first. */
static void (*const kinds[])(const char *root, struct sensor *sensor) = {
    find_ina3221,
    find_pmic,
    find_rapl,
    find_hwmon,
};

bool sensor_open(const char *root, struct sensor *sensor)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        *sensor = (struct sensor){.reach = SEES_PROCESSOR};
        kinds[i](root, sensor);
        if (sensor->rail_count > 0)
            return true;
    }
    return false;
}

static void rail_close(const struct rail *rail)
{
    for (int i = 0; i < rail->files; i++)
        if (rail->descriptors[i] >= 0)
            close(rail->descriptors[i]);
}

void sensor_close(struct sensor *sensor)
{
    while (sensor->rail_count > 0)
        rail_close(&sensor->rails[--sensor->rail_count]);
}

bool rail_read(const struct rail *rail, double *reading)
{
    *reading = rail->scale;
    for (int i = 0; i < rail->files; i++) {
        double number;
        if (!(rail->read ? rail->read : sysfs_read_number)(rail->descriptors[i], &number))
            return false;
        *reading *= number;
    }
    return true;
}

static bool is_total(const char *label)
{
    return strcmp(label, "VDD_IN") == 0 || strcmp(label, "POM_5V_IN") == 0 ||
           strcasestr(label, "total");
}

void sensor_add_rail(struct sensor *sensor, const char *label, struct rail rail)
{
    double reading;
    bool is_wanted = sensor->reach != SEES_WHOLE_BOARD && strcmp(label, "NC") != 0 &&
                     (sensor->rail_count < SENSOR_MAX_RAILS || is_total(label));
    if (!is_wanted || !rail_read(&rail, &reading)) {
        rail_close(&rail);
        return;
    }
    if (is_total(label)) {
        sensor_close(sensor);
        sensor->reach = SEES_WHOLE_BOARD;
    }
    sensor->rails[sensor->rail_count++] = rail;
}
