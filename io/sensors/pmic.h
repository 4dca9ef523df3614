/* The Raspberry Pi 5's power management chip, which the firmware reads on request. */
#ifndef IO_SENSORS_PMIC_H
#define IO_SENSORS_PMIC_H

#include <stdbool.h>

/*
 * Sums the rails in a reply to pmic_read_adc, whose lines are like "VDD_CORE_A current(7)=0.56A"
 * and "VDD_CORE_V volt(15)=0.77V". False if no rail has both.
 */
bool pmic_parse(const char *reply, double *watts);

#endif
