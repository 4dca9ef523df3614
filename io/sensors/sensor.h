/* A board's power sensor: a set of rails whose powers add up. */
#ifndef IO_SENSORS_SENSOR_H
#define IO_SENSORS_SENSOR_H

#include <stdbool.h>

#define SENSOR_MAX_RAILS 16

/* A reading is `scale` times the number in one file, or times the product of those in two. */
struct rail {
    int files; /* 1 or 2 */
    int descriptors[2];
    double scale;
    bool is_counter;                              /* it reads joules so far, and not watts */
    double wrap_joules;                           /* where a counter returns to 0; 0 if unknown */
    bool (*read)(int descriptor, double *number); /* NULL for a file that holds an integer */
};

enum sensor_reach { SEES_PROCESSOR, SEES_CARDS_TOO, SEES_WHOLE_BOARD };

struct sensor {
    char name[40];
    enum sensor_reach reach;
    int rail_count;
    struct rail rails[SENSOR_MAX_RAILS];
};

/* False, with nothing to close, if there is none under `root` that can be read. */
bool sensor_open(const char *root, struct sensor *sensor);
void sensor_close(struct sensor *sensor);

bool rail_read(const struct rail *rail, double *reading);

/* ---- For the kinds of sensor. Each adds the rails that it finds, and names the sensor. ---- */

void find_ina3221(const char *root, struct sensor *sensor);
void find_pmic(const char *root, struct sensor *sensor);
void find_rapl(const char *root, struct sensor *sensor);
void find_hwmon(const char *root, struct sensor *sensor);

/*
 * Takes over the rail's descriptors. Drops a rail that is unconnected or cannot be read. One whose
 * label says that it feeds the whole board replaces all others.
 */
void sensor_add_rail(struct sensor *sensor, const char *label, struct rail rail);

#endif
