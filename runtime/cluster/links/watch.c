#include "runtime/cluster/links/watch.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PULSE_TAG LANE_COUNT
#define PULSES_IN_TIMEOUT 8
#define LONGEST_PERIOD_SECONDS 1.0

static double period_seconds(const struct watch *watch)
{
    return MIN(watch->timeout_seconds / PULSES_IN_TIMEOUT, LONGEST_PERIOD_SECONDS);
}

void watch_start(struct watch *watch)
{
    watch->own = (struct pulse){watch->rank, PULSE_ALIVE};
    gethostname(watch->own.host, HOST_BYTES - 1);
    memcpy(watch->ranks[watch->rank].host, watch->own.host, HOST_BYTES);
    watch->looked_seconds = clock_seconds();
    watch->pulsed_seconds = watch->looked_seconds - period_seconds(watch);
}

void watch_fail(struct watch *watch, const ebb_error *failure)
{
    if (watch->failure.status != EBB_OK)
        return;
    watch->failure = *failure;
    watch->own.kind = MAX(watch->own.kind, PULSE_FAILED);
    watch->own.status = (int32_t)failure->status;
    snprintf(watch->own.message, sizeof watch->own.message, "%.*s",
             (int)sizeof watch->own.message - 1, failure->message);
}

void watch_leave(struct watch *watch)
{
    watch->own.kind = PULSE_LEAVING;
}

static void lose(struct watch *watch, int rank, const char *how)
{
    ebb_error failure;
    watch->ranks[rank].is_lost = true;
    error_set(&failure, EBB_FAILED, "board %d (%s) %s" RESUMING_ADVICE, rank,
              watch->ranks[rank].host[0] ? watch->ranks[rank].host : "name unknown", how);
    watch_fail(watch, &failure);
}

static void hear(struct watch *watch, const struct pulse *pulse)
{
    if (pulse->rank < 0 || pulse->rank >= watch->count)
        return;
    struct watched *other = &watch->ranks[pulse->rank];
    memcpy(other->host, pulse->host, HOST_BYTES - 1);
    other->silent_seconds = 0;
    other->has_left |= pulse->kind == PULSE_LEAVING;
    if (pulse->status != EBB_OK) {
        ebb_error failure;
        error_set(&failure, (ebb_status)pulse->status, "%.*s", (int)sizeof pulse->message,
                  pulse->message);
        watch_fail(watch, &failure);
        if (other->has_left && watch->own.kind != PULSE_LEAVING) {
            watch->first_to_leave = other;
            watch_leave(watch);
        }
    }
}

static void listen_to_pulses(struct watch *watch)
{
    const struct transport *transport = watch->transport;
    for (bool has_arrived = true; has_arrived;) {
        if (!watch->is_listening && !transport->receive(&watch->incoming, sizeof watch->incoming,
                                                        ANY_RANK, PULSE_TAG, &watch->request))
            return;
        if (!transport->test(&watch->request, &has_arrived)) {
            watch->is_listening = false;
            return;
        }
        watch->is_listening = !has_arrived;
        if (has_arrived)
            hear(watch, &watch->incoming);
    }
}

static void send_pulse(struct watch *watch, int rank, bool is_due)
{
    struct watched *other = &watch->ranks[rank];
    bool is_done = true;
    if (other->is_sending && !watch->transport->test(&other->request, &is_done)) {
        lose(watch, rank, "cannot be reached");
        return;
    }
    other->is_sending = !is_done;
    bool has_news = other->outgoing.kind != watch->own.kind;
    if (other->is_sending || !(has_news || (is_due && watch->own.kind != PULSE_LEAVING)))
        return;
    other->outgoing = watch->own;
    other->is_sending = watch->transport->send(&other->outgoing, sizeof other->outgoing, rank,
                                               PULSE_TAG, false, &other->request);
    /* The last pulse is tested at once, since its receiver may have exited by the next look. */
    if (other->is_sending && watch->first_to_leave &&
        watch->transport->test(&other->request, &is_done))
        other->is_sending = !is_done;
}

/* Open MPI may never complete a send to a board that has stopped polling. */
static bool may_listen(const struct watch *watch, int rank)
{
    const struct watched *other = &watch->ranks[rank];
    if (watch->first_to_leave && other != watch->first_to_leave)
        return false;
    return rank != watch->rank && !other->is_lost;
}

void watch_look(struct watch *watch)
{
    if (watch_is_over(watch))
        return;
    double now = clock_seconds();
    /* Time for which this board was itself stopped does not count against the others. */
    double passed_seconds = MIN(now - watch->looked_seconds, period_seconds(watch));
    bool is_due = now - watch->pulsed_seconds >= period_seconds(watch);
    watch->looked_seconds = now;
    if (is_due)
        watch->pulsed_seconds = now;
    listen_to_pulses(watch);
    for (int rank = 0; rank < watch->count; rank++) {
        struct watched *other = &watch->ranks[rank];
        if (!may_listen(watch, rank))
            continue;
        send_pulse(watch, rank, is_due);
        /* A board that has left sends no more pulses, but must still receive the one in flight. */
        bool is_awaited = !other->has_left || other->is_sending;
        other->silent_seconds = is_awaited ? other->silent_seconds + passed_seconds : 0;
        if (other->silent_seconds > watch->timeout_seconds) {
            char how[64];
            snprintf(how, sizeof how, "has not answered for %g s", watch->timeout_seconds);
            lose(watch, rank, how);
        }
    }
}

bool watch_is_over(const struct watch *watch)
{
    for (int rank = 0; rank < watch->count; rank++) {
        const struct watched *other = &watch->ranks[rank];
        if (may_listen(watch, rank) &&
            (other->is_sending || other->outgoing.kind != PULSE_LEAVING || !other->has_left))
            return false;
    }
    return watch->own.kind == PULSE_LEAVING;
}
