/* What boards typically draw, for those that have no sensor. */
#ifndef IO_SENSORS_BOARDS_H
#define IO_SENSORS_BOARDS_H

#include "io/sensors/sysfs.h"

struct typical_power {
    const char *source; /* "table: Raspberry Pi 4", or "generic figures" */
    double idle_watts, load_watts;
    double storage_watts; /* what a transfer adds */
};

/* The device tree's name for the board. Empty without one. */
struct sysfs_line board_model(const char *root);

/* A model that the table lacks gets the generic figures. */
struct typical_power typical_power_of(const char *model);

#endif
