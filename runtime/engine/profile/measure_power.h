/* What the board draws: as the user gives it, as a sensor measures it, or from a table. */
#ifndef RUNTIME_ENGINE_PROFILE_MEASURE_POWER_H
#define RUNTIME_ENGINE_PROFILE_MEASURE_POWER_H

#include "runtime/engine/profile/profile.h"

/*
 * Takes the first there is of: the options' figures, the profile's, a measurement, and the table's.
 * Measuring takes about two seconds and at most `room_bytes`; without a sensor this takes no time.
 * Storage is measured only while the board's pager is open. Save the profile afterwards.
 */
ebb_status measure_power(struct profile *profile, struct board *board, uint64_t room_bytes,
                         struct power_profile *power, ebb_error *error);

#endif
