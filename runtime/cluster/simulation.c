/* A message leaves once all of its boards have started it, and their ports are free. */
#include "runtime/cluster/simulation.h"

#include "base/sizes.h"
#include "base/table.h"
#include "runtime/cluster/links/traffic.h"

#include <math.h>

struct trip {
    uint64_t missing; /* the boards that have yet to start it */
    double seconds;   /* of the latest start, and then of the arrival */
};

struct player {
    size_t next_event;
    double seconds, sent_seconds, received_seconds;
    VECTOR(size_t) trips; /* of its messages */
    struct table started; /* how many it has, by route */
};

struct play {
    const struct mapping_link *links;
    int count;
    struct player players[MAX_RANKS];
    VECTOR(struct trip) trips;
    struct table trip_numbers; /* by route and count */
};

struct route {
    uint64_t senders, receivers;
};

/* The slowest link of a route, by each of its figures. */
static struct mapping_link link_of(const struct play *play, struct route route)
{
    struct mapping_link worst = {INFINITY};
    for (uint64_t senders = route.senders; senders; senders &= senders - 1) {
        int from = __builtin_ctzll(senders);
        for (uint64_t rest = route.receivers & ~rank_bit(from); rest; rest &= rest - 1) {
            const struct mapping_link *link =
                &play->links[from * play->count + __builtin_ctzll(rest)];
            worst.bytes_per_second = fmin(worst.bytes_per_second, link->bytes_per_second);
            worst.latency_seconds = fmax(worst.latency_seconds, link->latency_seconds);
            worst.cpu_seconds_per_byte =
                fmax(worst.cpu_seconds_per_byte, link->cpu_seconds_per_byte);
        }
    }
    return worst;
}

/* What one board sends, or receives, of the message. */
static double port_bytes(const struct event *event, bool *is_small)
{
    double peers = __builtin_popcountll(event->peers), bytes = (double)event->bytes;
    double direct_bytes = event->message_kind == MESSAGE_SUM ? bytes * (peers - 1) : bytes;
    *is_small = direct_bytes <= FRAGMENT_BYTES;
    return *is_small || event->message_kind != MESSAGE_SUM ? direct_bytes
                                                           : 2 * direct_bytes / peers;
}

/* A small message passes all of the others but those in the window. */
static double travel(struct play *play, struct route route, const struct event *event,
                     double start_seconds)
{
    struct mapping_link link = link_of(play, route);
    bool is_small;
    double seconds = port_bytes(event, &is_small) / link.bytes_per_second,
           free_seconds = start_seconds;
    for (int rank = 0; rank < play->count; rank++) {
        if (route.senders & rank_bit(rank))
            free_seconds = fmax(free_seconds, play->players[rank].sent_seconds);
        if (route.receivers & rank_bit(rank))
            free_seconds = fmax(free_seconds, play->players[rank].received_seconds);
    }
    for (int rank = 0; rank < play->count; rank++) {
        if (route.senders & rank_bit(rank))
            play->players[rank].sent_seconds = free_seconds + seconds;
        if (route.receivers & rank_bit(rank))
            play->players[rank].received_seconds = free_seconds + seconds;
    }
    if (is_small)
        free_seconds = fmin(free_seconds, start_seconds + WINDOW_FRAGMENTS * FRAGMENT_BYTES /
                                                              link.bytes_per_second);
    int rounds = event->message_kind == MESSAGE_SUM && !is_small ? 2 : 1;
    return free_seconds + seconds + rounds * link.latency_seconds;
}

static bool start(struct play *play, int rank, const struct event *event)
{
    struct player *player = &play->players[rank];
    struct route route = {event->message_kind == MESSAGE_SEND ? rank_bit(rank) : event->peers,
                          event->message_kind == MESSAGE_RECEIVE ? rank_bit(rank) : event->peers};
    uint64_t route_key = fingerprint(&route, sizeof route, 0), earlier = 0;
    table_get(&player->started, route_key, &earlier);
    uint64_t key = fingerprint(&earlier, sizeof earlier, route_key), number = play->trips.count;
    table_get(&play->trip_numbers, key, &number);
    if (number >= play->trips.count &&
        !(table_put(&play->trip_numbers, key, number) &&
          vector_push(&play->trips, (struct trip){route.senders | route.receivers})))
        return false;
    struct trip *trip = &play->trips.items[number];
    trip->seconds = fmax(trip->seconds, player->seconds);
    trip->missing &= ~rank_bit(rank);
    if (!trip->missing)
        trip->seconds = travel(play, route, event, trip->seconds);
    bool is_small;
    player->seconds += (event->message_kind == MESSAGE_SUM ? 2 : 1) * port_bytes(event, &is_small) *
                       link_of(play, route).cpu_seconds_per_byte;
    return table_put(&player->started, route_key, earlier + 1) &&
           vector_push(&player->trips, number);
}

/* When the board would be past its next event; infinite while that waits for another board. */
static double next_seconds(const struct play *play, const struct timeline *timeline, int rank)
{
    const struct player *player = &play->players[rank];
    if (player->next_event == timeline->events.count)
        return INFINITY;
    const struct event *event = &timeline->events.items[player->next_event];
    if (event->kind != EVENT_AWAIT)
        return player->seconds + event->seconds;
    const struct trip *trip = event->message < player->trips.count
                                  ? &play->trips.items[player->trips.items[event->message]]
                                  : NULL;
    return !trip || trip->missing ? INFINITY
                                  : fmax(player->seconds + event->seconds, trip->seconds);
}

static ebb_status play_all(struct play *play, const struct timeline *timelines, double *seconds,
                           ebb_error *error)
{
    for (*seconds = 0;;) {
        int first = -1;
        double first_seconds = INFINITY;
        for (int rank = 0; rank < play->count; rank++) {
            double own_seconds = next_seconds(play, &timelines[rank], rank);
            first = own_seconds < first_seconds ? rank : first;
            first_seconds = fmin(first_seconds, own_seconds);
        }
        if (first < 0)
            break;
        struct player *player = &play->players[first];
        const struct event *event = &timelines[first].events.items[player->next_event++];
        player->seconds = first_seconds;
        *seconds = fmax(*seconds, first_seconds);
        if (event->kind == EVENT_START && !start(play, first, event))
            return fail_memory(error);
    }
    for (int rank = 0; rank < play->count; rank++)
        if (play->players[rank].next_event < timelines[rank].events.count)
            return fail(error, EBB_FAILED,
                        "the boards' plans do not fit together: board %d would wait for ever",
                        rank);
    return EBB_OK;
}

ebb_status simulate_boards(const struct timeline *timelines, int count,
                           const struct mapping_link *links, double *seconds, ebb_error *error)
{
    struct play play = {links, count};
    ebb_status status = play_all(&play, timelines, seconds, error);
    for (int rank = 0; rank < count; rank++) {
        vector_free(&play.players[rank].trips);
        table_free(&play.players[rank].started);
    }
    vector_free(&play.trips);
    table_free(&play.trip_numbers);
    return status;
}
