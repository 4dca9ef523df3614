#include "io/sensors/meter.h"

#include "base/clock.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A reading takes milliseconds on an I2C bus, and more of them would show in the result. */
#define PERIOD_MILLISECONDS 25

void tally_add(struct tally *tally, const struct rail *rail, double reading, double seconds)
{
    double span_seconds = seconds - tally->last_seconds;
    double joules = rail->is_counter ? reading - tally->last_reading
                                     : (reading + tally->last_reading) / 2 * span_seconds;
    if (rail->is_counter && joules < 0)
        joules += rail->wrap_joules;
    bool was_reset = rail->is_counter && joules < 0;
    if (tally->has_reading && !was_reset) {
        tally->joules += joules;
        tally->seconds += span_seconds;
    }
    tally->has_reading = true;
    tally->last_reading = reading;
    tally->last_seconds = seconds;
}

static void read_rails(struct meter *meter)
{
    for (int i = 0; i < meter->sensor->rail_count; i++) {
        const struct rail *rail = &meter->sensor->rails[i];
        double reading;
        if (rail_read(rail, &reading))
            tally_add(&meter->tallies[i], rail, reading, clock_seconds());
    }
}

static void *read_until_stopped(void *argument)
{
    struct meter *meter = argument;
    while (poll(&(struct pollfd){meter->stop_event, POLLIN}, 1, PERIOD_MILLISECONDS) == 0)
        read_rails(meter);
    return NULL;
}

ebb_status meter_start(struct meter *meter, const struct sensor *sensor, ebb_error *error)
{
    *meter = (struct meter){.sensor = sensor, .stop_event = eventfd(0, EFD_CLOEXEC)};
    if (meter->stop_event < 0)
        return fail_errno(error, EBB_NO_MEMORY, errno, "cannot start the power meter");
    read_rails(meter);
    int number = thread_start(&meter->thread, NULL, read_until_stopped, meter);
    if (number == 0)
        return EBB_OK;
    close(meter->stop_event);
    return fail_errno(error, EBB_NO_MEMORY, number, "cannot start the power meter's thread");
}

double meter_stop(struct meter *meter)
{
    eventfd_write(meter->stop_event, 1);
    pthread_join(meter->thread, NULL);
    close(meter->stop_event);
    read_rails(meter);
    double watts = 0;
    for (int i = 0; i < meter->sensor->rail_count; i++) {
        const struct tally *tally = &meter->tallies[i];
        if (tally->seconds <= 0)
            return 0;
        watts += tally->joules / tally->seconds;
    }
    return watts;
}
