/*
 * The sensor is read while the board rests, computes and transfers. Each activity runs for a while
 * before it is metered, since sensors average and clocks take time to follow a load.
 */
#include "runtime/engine/profile/measure_power.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/sizes.h"
#include "io/sensors/boards.h"
#include "io/sensors/meter.h"
#include "io/wear.h"
#include "runtime/engine/profile/sgemm_load.h"

#include <poll.h>
#include <stdio.h>

#define SETTLE_SECONDS 0.25
#define METER_SECONDS 0.4
#define NAP_MILLISECONDS 50
#define TRANSFER_BYTES (1 * MIB)
#define TRANSFERS_QUEUED 4

/* A sensor that rises by less than this fraction of idle when every core works is not seeing them.
 */
#define LEAST_RISE 0.02

typedef ebb_status (*activity)(void *context, double seconds, ebb_error *error);

/* Sets `watts` to 0 if the sensor gave nothing believable. */
static ebb_status meter_activity(const struct sensor *sensor, activity run, void *context,
                                 double *watts, ebb_error *error)
{
    struct meter meter;
    TRY(run(context, SETTLE_SECONDS, error));
    TRY(meter_start(&meter, sensor, error));
    ebb_status status = run(context, METER_SECONDS, error);
    *watts = meter_stop(&meter);
    if (check_watts("", *watts, NULL) != EBB_OK)
        *watts = 0;
    return status;
}

static ebb_status rest(void *context, double seconds, ebb_error *error)
{
    (void)context, (void)error;
    for (double end = clock_seconds() + seconds; clock_seconds() < end;)
        poll(NULL, 0, NAP_MILLISECONDS);
    return EBB_OK;
}

static ebb_status compute(void *load, double seconds, ebb_error *error)
{
    (void)error;
    sgemm_load_run(load, seconds);
    return EBB_OK;
}

/* The board's own pager holds the weights and may be throttled, so the traffic has another. */
struct traffic {
    struct pager *pager;
    struct arena buffer;
};

/* Writes and reads in turn, as a step does. */
static ebb_status transfer(void *context, double seconds, ebb_error *error)
{
    const struct traffic *traffic = context;
    uint64_t bytes = traffic->buffer.bytes;
    bool is_write = true;
    for (double end = clock_seconds() + seconds; clock_seconds() < end; is_write = !is_write) {
        for (uint64_t i = 0; i < TRANSFERS_QUEUED; i++)
            pager_start(traffic->pager,
                        &(struct transfer){is_write, traffic->buffer.memory, i * bytes, bytes});
        TRY(pager_drain(traffic->pager, error));
    }
    return EBB_OK;
}

static ebb_status open_traffic(struct traffic *traffic, struct board *board, uint64_t room_bytes,
                               ebb_error *error)
{
    uint64_t bytes = floor_power_of_two(MAX(MIN(room_bytes, TRANSFER_BYTES), pager_alignment()));
    TRY(board_map_for_paging(board, &traffic->buffer, bytes, error));
    for (uint64_t i = 0; i < bytes / sizeof(uint64_t); i++)
        ((uint64_t *)traffic->buffer.memory)[i] = random_mix(i + 1);
    TRY(board_new_pager(board, 0, &traffic->pager, error));
    return pager_reserve(traffic->pager, TRANSFERS_QUEUED * bytes, error);
}

static ebb_status meter_storage(const struct sensor *sensor, struct board *board,
                                uint64_t room_bytes, double *watts, ebb_error *error)
{
    struct traffic traffic = {0};
    ebb_status status = open_traffic(&traffic, board, room_bytes, error);
    if (status == EBB_OK)
        status = meter_activity(sensor, transfer, &traffic, watts, error);
    if (traffic.pager)
        pager_close(traffic.pager);
    arena_unmap(&traffic.buffer);
    return status;
}

static ebb_status meter_compute(const struct sensor *sensor, const struct board *board,
                                uint64_t room_bytes, double *watts, ebb_error *error)
{
    struct sgemm_load load;
    TRY(sgemm_load_open(&load, board, room_bytes, error));
    ebb_status status = meter_activity(sensor, compute, &load, watts, error);
    sgemm_load_close(&load);
    return status;
}

static bool sees_storage(const struct sensor *sensor, const struct board *board)
{
    return sensor->reach == SEES_WHOLE_BOARD ||
           (sensor->reach == SEES_CARDS_TOO && wear_of_folder(board->options->page_dir).is_card);
}

/* Replaces as many of the table's figures in `power` as the sensor can give. */
static ebb_status read_sensor(const struct sensor *sensor, struct board *board, uint64_t room_bytes,
                              struct power_profile *power, ebb_error *error)
{
    double idle_watts, load_watts, transfer_watts = 0;
    TRY(meter_activity(sensor, rest, NULL, &idle_watts, error));
    /* Storage is measured before the cores are warm, since it adds the smaller amount of power. */
    if (board->may_write && sees_storage(sensor, board))
        TRY(meter_storage(sensor, board, room_bytes, &transfer_watts, error));
    TRY(meter_compute(sensor, board, room_bytes, &load_watts, error));

    const struct power_profile table = *power;
    if (idle_watts == 0) {
        snprintf(power->source, sizeof power->source, "%.32s; %s gave no reading", table.source,
                 sensor->name);
        return EBB_OK;
    }
    power->idle_watts = idle_watts;
    power->is_measured = load_watts > idle_watts * (1 + LEAST_RISE);
    bool has_storage = power->is_measured && transfer_watts > idle_watts;
    if (power->is_measured)
        power->compute_watts = load_watts - idle_watts;
    if (has_storage) {
        power->storage_watts = transfer_watts - idle_watts;
        snprintf(power->source, sizeof power->source, "%s", sensor->name);
    } else {
        snprintf(power->source, sizeof power->source, "%s; %s from %.28s", sensor->name,
                 power->is_measured ? "storage" : "load and storage", table.source);
    }
    return EBB_OK;
}

static struct power_profile look_up(const struct profile *profile)
{
    struct sysfs_line model = board_model(sysfs_root());
    struct typical_power typical =
        typical_power_of(model.text[0] && !profile->is_foreign ? model.text : profile->cpu);
    struct power_profile power = {typical.idle_watts, typical.load_watts - typical.idle_watts,
                                  typical.storage_watts};
    snprintf(power.source, sizeof power.source, "%s", typical.source);
    return power;
}

/* Leaves the profile with what the sensor gives, or with no figures if there is no sensor. */
static ebb_status refresh(struct profile *profile, struct board *board, uint64_t room_bytes,
                          ebb_error *error)
{
    struct power_profile power = {0};
    bool awaits_storage = false;
    struct sensor sensor;
    if (sensor_open(sysfs_root(), &sensor)) {
        power = look_up(profile);
        awaits_storage = !board->may_write && sees_storage(&sensor, board);
        ebb_status status = read_sensor(&sensor, board, room_bytes, &power, error);
        sensor_close(&sensor);
        TRY(status);
    }
    profile->has_changed |= power.source[0] || profile->power.source[0];
    profile->power = power;
    profile->power_awaits_storage = awaits_storage;
    profile->power_is_fresh = true;
    return EBB_OK;
}

static bool needs_refresh(const struct profile *profile, const struct board *board)
{
    if (profile->is_foreign)
        return false;
    if (profile->power_awaits_storage && board->may_write)
        return true;
    return !profile->power_is_fresh && (!profile->power.source[0] || board->options->remeasure);
}

ebb_status measure_power(struct profile *profile, struct board *board, uint64_t room_bytes,
                         struct power_profile *power, ebb_error *error)
{
    const struct ebb_options *options = board->options;
    if (options->load_watts > 0) {
        *power =
            (struct power_profile){options->idle_watts, options->load_watts - options->idle_watts,
                                   options->storage_watts, .source = "given by the user"};
        return EBB_OK;
    }
    if (needs_refresh(profile, board))
        TRY(refresh(profile, board, room_bytes, error));
    *power = profile->power.source[0] ? profile->power : look_up(profile);
    return EBB_OK;
}
