/*
 * systemd's watchdog, without waking an idle board: it is switched on at the first event, and off
 * again at the first beat that finds nothing going on.
 */
#include "tools/daemon/daemon.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

static int on_beat(sd_event_source *source, uint64_t now, void *context);

static void await_beat(struct daemon *daemon)
{
    loop_set_timer(&daemon->loop, &daemon->watchdog_timer,
                   (double)daemon->watchdog_microseconds * 1e-6 / 3, on_beat, daemon);
}

static int on_beat(sd_event_source *source, uint64_t now, void *context)
{
    (void)source, (void)now;
    struct daemon *daemon = context;
    if (daemon_is_idle(daemon)) {
        sd_notify(0, "WATCHDOG_USEC=0");
        loop_drop(&daemon->watchdog_timer);
        daemon->watchdog_just_rested = true;
        return 0;
    }
    /*
     * The daemon can do nothing about a child that survives SIGKILL. It stops notifying, so that
     * the service manager's watchdog acts.
     */
    if (!daemon->has_unkillable)
        sd_notify(0, "WATCHDOG=1");
    await_beat(daemon);
    return 0;
}

void watchdog_start(struct daemon *daemon)
{
    if (sd_watchdog_enabled(1, &daemon->watchdog_microseconds) <= 0)
        daemon->watchdog_microseconds = 0;
}

void watchdog_arm(struct daemon *daemon)
{
    bool just_rested = daemon->watchdog_just_rested;
    daemon->watchdog_just_rested = false;
    if (!daemon->watchdog_microseconds || daemon->watchdog_timer || just_rested)
        return;
    sd_notifyf(0, "WATCHDOG_USEC=%" PRIu64, daemon->watchdog_microseconds);
    await_beat(daemon);
}
