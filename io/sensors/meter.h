/* Mean power over an interval, from a thread that reads the sensor while the caller works. */
#ifndef IO_SENSORS_METER_H
#define IO_SENSORS_METER_H

#include "base/pool.h"
#include "io/sensors/sensor.h"

struct tally {
    bool has_reading;
    double last_reading, last_seconds;
    double joules, seconds; /* over the spans between good readings */
};

struct meter {
    const struct sensor *sensor;
    struct tally tallies[SENSOR_MAX_RAILS];
    pthread_t thread;
    int stop_event;
};

/* Once started, the meter must be stopped, and must not move until then. */
ebb_status meter_start(struct meter *meter, const struct sensor *sensor, ebb_error *error);

/* The mean watts since the start. 0 if some rail could not be read twice. */
double meter_stop(struct meter *meter);

/* Adds a reading that was taken at `seconds`. */
void tally_add(struct tally *tally, const struct rail *rail, double reading, double seconds);

#endif
