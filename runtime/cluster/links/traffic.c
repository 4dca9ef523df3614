/*
 * A parcel is one message to or from each peer. A small sum is one each way, and every board adds
 * them all. A large one takes two rounds: each board sums one part, and then sends that to all.
 * Terms are added in the order of the ranks, so the result does not depend on timing.
 */
#include "runtime/cluster/links/traffic.h"

#include "base/sizes.h"

#include <assert.h>
#include <string.h>

#define PART_ALIGNMENT 64

struct message {
    char *data;
    uint64_t bytes;
};

static int peer_count(const struct parcel *parcel)
{
    return __builtin_popcountll(parcel->peers);
}

static int place_among_peers(const struct parcel *parcel, int rank)
{
    return __builtin_popcountll(parcel->peers & (rank_bit(rank) - 1));
}

static bool is_small(const struct parcel *parcel)
{
    uint64_t copies = parcel->kind == PARCEL_SUM ? (uint64_t)peer_count(parcel) - 1 : 1;
    return parcel->bytes * copies <= FRAGMENT_BYTES;
}

static uint64_t longest_part_bytes(const struct parcel *parcel)
{
    uint64_t parts = is_small(parcel) ? 1 : (uint64_t)peer_count(parcel);
    return round_up((parcel->bytes + parts - 1) / parts, PART_ALIGNMENT);
}

/* A sum's data is followed by one term from each peer. */
uint64_t parcel_room_bytes(const struct parcel *parcel)
{
    uint64_t terms = parcel->kind == PARCEL_SUM ? (uint64_t)peer_count(parcel) : 0;
    return round_up(parcel->bytes, PART_ALIGNMENT) + terms * longest_part_bytes(parcel);
}

/* The part of a sum that `rank` adds up. */
static struct message part_of(const struct parcel *parcel, int rank)
{
    uint64_t length = longest_part_bytes(parcel);
    uint64_t first = is_small(parcel) ? 0 : length * (uint64_t)place_among_peers(parcel, rank);
    first = MIN(first, parcel->bytes);
    return (struct message){parcel->data + first, MIN(length, parcel->bytes - first)};
}

static char *term_from(const struct parcel *parcel, int rank)
{
    return parcel->data + round_up(parcel->bytes, PART_ALIGNMENT) +
           (uint64_t)place_among_peers(parcel, rank) * longest_part_bytes(parcel);
}

/* It has no bytes if the parcel does not use this queue. */
static struct message message_of(const struct parcel *parcel, int rank, int peer, enum lane lane,
                                 bool sends)
{
    struct message none = {0};
    if (peer == rank || !(parcel->peers & rank_bit(peer)) ||
        is_small(parcel) != (lane == LANE_SMALL))
        return none;
    if (parcel->kind != PARCEL_SUM)
        return lane != LANE_GATHER && sends == (parcel->kind == PARCEL_SEND)
                   ? (struct message){parcel->data, parcel->bytes}
                   : none;
    if (lane == LANE_GATHER)
        return part_of(parcel, sends ? rank : peer);
    return sends ? part_of(parcel, peer)
                 : (struct message){term_from(parcel, peer), part_of(parcel, rank).bytes};
}

static int count_messages(const struct traffic *traffic, const struct parcel *parcel)
{
    enum lane lane = parcel->round == 1 ? LANE_GATHER : is_small(parcel) ? LANE_SMALL : LANE_BULK;
    int count = 0;
    for (int peer = 0; peer < traffic->count; peer++)
        for (int sends = 0; sends < 2; sends++)
            count += message_of(parcel, traffic->rank, peer, lane, sends).bytes > 0;
    return count;
}

#define ADD_TERM(type)                                                                             \
    for (uint64_t i = 0; i < part.bytes / sizeof(type); i++)                                       \
    ((type *)part.data)[i] += ((const type *)term)[i]

static void add_term(enum dtype dtype, struct message part, const char *restrict term)
{
    if (dtype == DTYPE_F32)
        ADD_TERM(float);
    else if (dtype == DTYPE_F64)
        ADD_TERM(double);
    else
        ADD_TERM(uint64_t);
}

/* The first two terms commute, so a board that has one of them starts from its own. */
static void add_terms(const struct traffic *traffic, const struct parcel *parcel)
{
    struct message part = part_of(parcel, traffic->rank);
    int first = traffic->rank;
    if (place_among_peers(parcel, traffic->rank) > 1) {
        first = __builtin_ctzll(parcel->peers);
        memcpy(term_from(parcel, traffic->rank), part.data, part.bytes);
        memcpy(part.data, term_from(parcel, first), part.bytes);
    }
    for (int peer = 0; peer < traffic->count; peer++)
        if (peer != first && parcel->peers & rank_bit(peer))
            add_term(parcel->dtype, part, term_from(parcel, peer));
}

static void end_round(struct traffic *traffic, struct parcel *parcel)
{
    if (parcel->kind == PARCEL_SUM && parcel->round++ == 0) {
        add_terms(traffic, parcel);
        parcel->messages_left = count_messages(traffic, parcel);
    }
    if (parcel->messages_left == 0) {
        traffic->parcels[parcel->number % MAX_PARCELS] = NULL;
        traffic->in_flight--;
    }
}

void traffic_add(struct traffic *traffic, struct parcel *parcel)
{
    parcel->number = traffic->started++;
    assert(!traffic->parcels[parcel->number % MAX_PARCELS]);
    traffic->parcels[parcel->number % MAX_PARCELS] = parcel;
    traffic->in_flight++;
    parcel->round = 0;
    parcel->messages_left = count_messages(traffic, parcel);
    if (parcel->messages_left == 0)
        end_round(traffic, parcel);
}

static bool retire_fragments(struct traffic *traffic, struct queue *queue, bool *has_moved)
{
    while (queue->count > 0) {
        struct fragment *fragment = &queue->window[queue->first];
        bool is_done;
        if (!traffic->transport->test(&fragment->request, &is_done))
            return false;
        if (!is_done)
            break;
        *has_moved = true;
        queue->first = (queue->first + 1) % WINDOW_FRAGMENTS;
        queue->count--;
        if (fragment->completes && --fragment->completes->messages_left == 0)
            end_round(traffic, fragment->completes);
    }
    return true;
}

static bool start_fragments(struct traffic *traffic, struct queue *queue, int peer, enum lane lane,
                            bool sends, bool *has_moved)
{
    const struct transport *transport = traffic->transport;
    while (queue->next_parcel < traffic->started && queue->count < WINDOW_FRAGMENTS) {
        struct parcel *parcel = traffic->parcels[queue->next_parcel % MAX_PARCELS];
        struct message message = {0};
        if (parcel && parcel->number == queue->next_parcel)
            message = message_of(parcel, traffic->rank, peer, lane, sends);
        if (message.bytes == 0) {
            queue->next_parcel++;
            continue;
        }
        if (lane == LANE_GATHER && parcel->round == 0)
            break;
        struct fragment *fragment =
            &queue->window[(queue->first + queue->count++) % WINDOW_FRAGMENTS];
        char *data = message.data + queue->next_offset;
        uint64_t bytes = MIN(FRAGMENT_BYTES, message.bytes - queue->next_offset);
        queue->next_offset = (queue->next_offset + bytes) % message.bytes;
        fragment->completes = queue->next_offset == 0 ? parcel : NULL;
        queue->next_parcel += queue->next_offset == 0;
        *has_moved = true;
        /* Each side of a small sum waits for the other's term, so neither can run ahead. */
        bool is_acknowledged = lane != LANE_SMALL || parcel->kind != PARCEL_SUM;
        if (sends ? !transport->send(data, bytes, peer, lane, is_acknowledged, &fragment->request)
                  : !transport->receive(data, bytes, peer, lane, &fragment->request))
            return false;
    }
    return true;
}

bool traffic_move(struct traffic *traffic, bool *has_moved)
{
    for (bool moves = true; moves && traffic->in_flight > 0;) {
        moves = false;
        for (int i = 0; i < LANE_COUNT * traffic->count * 2; i++) {
            struct queue *queue = &traffic->queues[i];
            enum lane lane = (enum lane)(i / 2 / traffic->count);
            if (!retire_fragments(traffic, queue, &moves) ||
                !start_fragments(traffic, queue, i / 2 % traffic->count, lane, i % 2, &moves))
                return false;
        }
        *has_moved |= moves;
    }
    return true;
}
