/* A message leaves once all of its boards have started it, and their network interfaces are free.
 */
#include "runtime/cluster/simulation.h"

#include "base/table.h"
#include "runtime/cluster/links/traffic.h"

#include <math.h>

struct transit {
    uint64_t missing; /* the boards that have yet to start it */
    double seconds;   /* of the latest start, and then of the arrival */
};

struct board_state {
    size_t next_event;
    double seconds, sent_seconds, received_seconds;
    VECTOR(size_t) transits; /* of its messages */
    struct table started;    /* by route: how many messages it has started */
};

struct simulation {
    const struct mapping_link *links;
    int count;
    struct board_state boards[MAX_RANKS];
    VECTOR(struct transit) transits;
    struct table transit_numbers; /* by route and count */
};

struct route {
    uint64_t senders, receivers;
};

/* The slowest link of a route, by each of its figures. */
static struct mapping_link link_of(const struct simulation *simulation, struct route route)
{
    struct mapping_link worst = {INFINITY};
    for (uint64_t senders = route.senders; senders; senders &= senders - 1) {
        int from = __builtin_ctzll(senders);
        for (uint64_t rest = route.receivers & ~rank_bit(from); rest; rest &= rest - 1) {
            const struct mapping_link *link =
                &simulation->links[from * simulation->count + __builtin_ctzll(rest)];
            worst.bytes_per_second = fmin(worst.bytes_per_second, link->bytes_per_second);
            worst.latency_seconds = fmax(worst.latency_seconds, link->latency_seconds);
            worst.cpu_seconds_per_byte =
                fmax(worst.cpu_seconds_per_byte, link->cpu_seconds_per_byte);
        }
    }
    return worst;
}

/* What one board sends, or receives, of the message. */
static double bytes_per_board(const struct event *event, bool *is_small)
{
    double peers = __builtin_popcountll(event->peers), bytes = (double)event->bytes;
    double direct_bytes = event->message_kind == MESSAGE_SUM ? bytes * (peers - 1) : bytes;
    *is_small = direct_bytes <= FRAGMENT_BYTES;
    return *is_small || event->message_kind != MESSAGE_SUM ? direct_bytes
                                                           : 2 * direct_bytes / peers;
}

/* The time of arrival. A small message overtakes all but the fragments that are in flight. */
static double travel(struct simulation *simulation, struct route route, const struct event *event,
                     double start_seconds)
{
    struct mapping_link link = link_of(simulation, route);
    bool is_small;
    double seconds = bytes_per_board(event, &is_small) / link.bytes_per_second,
           free_seconds = start_seconds;
    for (int rank = 0; rank < simulation->count; rank++) {
        if (route.senders & rank_bit(rank))
            free_seconds = fmax(free_seconds, simulation->boards[rank].sent_seconds);
        if (route.receivers & rank_bit(rank))
            free_seconds = fmax(free_seconds, simulation->boards[rank].received_seconds);
    }
    for (int rank = 0; rank < simulation->count; rank++) {
        if (route.senders & rank_bit(rank))
            simulation->boards[rank].sent_seconds = free_seconds + seconds;
        if (route.receivers & rank_bit(rank))
            simulation->boards[rank].received_seconds = free_seconds + seconds;
    }
    if (is_small)
        free_seconds = fmin(free_seconds, start_seconds + WINDOW_FRAGMENTS * FRAGMENT_BYTES /
                                                              link.bytes_per_second);
    int rounds = event->message_kind == MESSAGE_SUM && !is_small ? 2 : 1;
    return free_seconds + seconds + rounds * link.latency_seconds;
}

static bool start(struct simulation *simulation, int rank, const struct event *event)
{
    struct board_state *board = &simulation->boards[rank];
    struct route route = {event->message_kind == MESSAGE_SEND ? rank_bit(rank) : event->peers,
                          event->message_kind == MESSAGE_RECEIVE ? rank_bit(rank) : event->peers};
    uint64_t route_key = fingerprint(&route, sizeof route, 0), earlier = 0;
    table_get(&board->started, route_key, &earlier);
    uint64_t key = fingerprint(&earlier, sizeof earlier, route_key),
             number = simulation->transits.count;
    table_get(&simulation->transit_numbers, key, &number);
    if (number >= simulation->transits.count &&
        !(table_put(&simulation->transit_numbers, key, number) &&
          vector_push(&simulation->transits, (struct transit){route.senders | route.receivers})))
        return false;
    struct transit *transit = &simulation->transits.items[number];
    transit->seconds = fmax(transit->seconds, board->seconds);
    transit->missing &= ~rank_bit(rank);
    if (!transit->missing)
        transit->seconds = travel(simulation, route, event, transit->seconds);
    bool is_small;
    board->seconds += (event->message_kind == MESSAGE_SUM ? 2 : 1) *
                      bytes_per_board(event, &is_small) *
                      link_of(simulation, route).cpu_seconds_per_byte;
    return table_put(&board->started, route_key, earlier + 1) &&
           vector_push(&board->transits, number);
}

/* When the board would be past its next event; infinite while that waits for another board. */
static double next_seconds(const struct simulation *simulation, const struct timeline *timeline,
                           int rank)
{
    const struct board_state *board = &simulation->boards[rank];
    if (board->next_event == timeline->events.count)
        return INFINITY;
    const struct event *event = &timeline->events.items[board->next_event];
    if (event->kind != EVENT_AWAIT)
        return board->seconds + event->seconds;
    const struct transit *transit =
        event->message < board->transits.count
            ? &simulation->transits.items[board->transits.items[event->message]]
            : NULL;
    return !transit || transit->missing ? INFINITY
                                        : fmax(board->seconds + event->seconds, transit->seconds);
}

static ebb_status run_events(struct simulation *simulation, const struct timeline *timelines,
                             double *seconds, ebb_error *error)
{
    for (*seconds = 0;;) {
        int first = -1;
        double first_seconds = INFINITY;
        for (int rank = 0; rank < simulation->count; rank++) {
            double own_seconds = next_seconds(simulation, &timelines[rank], rank);
            first = own_seconds < first_seconds ? rank : first;
            first_seconds = fmin(first_seconds, own_seconds);
        }
        if (first < 0)
            break;
        struct board_state *board = &simulation->boards[first];
        const struct event *event = &timelines[first].events.items[board->next_event++];
        board->seconds = first_seconds;
        *seconds = fmax(*seconds, first_seconds);
        if (event->kind == EVENT_START && !start(simulation, first, event))
            return fail_memory(error);
    }
    for (int rank = 0; rank < simulation->count; rank++)
        if (simulation->boards[rank].next_event < timelines[rank].events.count)
            return fail(error, EBB_FAILED,
                        "the boards' plans do not fit together: board %d would wait for ever",
                        rank);
    return EBB_OK;
}

ebb_status simulate_boards(const struct timeline *timelines, int count,
                           const struct mapping_link *links, double *seconds, ebb_error *error)
{
    struct simulation simulation = {links, count};
    ebb_status status = run_events(&simulation, timelines, seconds, error);
    for (int rank = 0; rank < count; rank++) {
        vector_free(&simulation.boards[rank].transits);
        table_free(&simulation.boards[rank].started);
    }
    vector_free(&simulation.transits);
    table_free(&simulation.transit_numbers);
    return status;
}
