/*
 * A message is one span to or from each peer. For a small sum, every board sends its term to every
 * other, and adds all the terms itself. A large sum takes two rounds: each board sums one part, and
 * then sends that to all. Terms are added in the order of the ranks, so the result does not depend
 * on timing.
 */
#include "runtime/cluster/links/traffic.h"

#include "base/sizes.h"

#include <assert.h>
#include <string.h>

#define PART_ALIGNMENT 64

struct span {
    char *data;
    uint64_t bytes;
};

static int peer_count(const struct message *message)
{
    return __builtin_popcountll(message->peers);
}

static int place_among_peers(const struct message *message, int rank)
{
    return __builtin_popcountll(message->peers & (rank_bit(rank) - 1));
}

static bool is_small(const struct message *message)
{
    uint64_t copies = message->kind == MESSAGE_SUM ? (uint64_t)peer_count(message) - 1 : 1;
    return message->bytes * copies <= FRAGMENT_BYTES;
}

static uint64_t longest_part_bytes(const struct message *message)
{
    uint64_t parts = is_small(message) ? 1 : (uint64_t)peer_count(message);
    return round_up((message->bytes + parts - 1) / parts, PART_ALIGNMENT);
}

/* A sum's data is followed by one term from each peer. */
uint64_t message_room_bytes(const struct message *message)
{
    uint64_t terms = message->kind == MESSAGE_SUM ? (uint64_t)peer_count(message) : 0;
    return round_up(message->bytes, PART_ALIGNMENT) + terms * longest_part_bytes(message);
}

/* The part of a sum that `rank` adds up. */
static struct span part_of(const struct message *message, int rank)
{
    uint64_t length = longest_part_bytes(message);
    uint64_t first = is_small(message) ? 0 : length * (uint64_t)place_among_peers(message, rank);
    first = MIN(first, message->bytes);
    return (struct span){message->data + first, MIN(length, message->bytes - first)};
}

static char *term_from(const struct message *message, int rank)
{
    return message->data + round_up(message->bytes, PART_ALIGNMENT) +
           (uint64_t)place_among_peers(message, rank) * longest_part_bytes(message);
}

/* The part of the message that goes through one queue, which may be empty. */
static struct span span_of(const struct message *message, int rank, int peer, enum lane lane,
                           bool sends)
{
    struct span none = {0};
    if (peer == rank || !(message->peers & rank_bit(peer)) ||
        is_small(message) != (lane == LANE_SMALL))
        return none;
    if (message->kind != MESSAGE_SUM)
        return lane != LANE_GATHER && sends == (message->kind == MESSAGE_SEND)
                   ? (struct span){message->data, message->bytes}
                   : none;
    if (lane == LANE_GATHER)
        return part_of(message, sends ? rank : peer);
    return sends ? part_of(message, peer)
                 : (struct span){term_from(message, peer), part_of(message, rank).bytes};
}

static int count_spans(const struct traffic *traffic, const struct message *message)
{
    enum lane lane = message->round == 1 ? LANE_GATHER : is_small(message) ? LANE_SMALL : LANE_BULK;
    int count = 0;
    for (int peer = 0; peer < traffic->count; peer++)
        for (int sends = 0; sends < 2; sends++)
            count += span_of(message, traffic->rank, peer, lane, sends).bytes > 0;
    return count;
}

#define ADD_TERM(type)                                                                             \
    for (uint64_t i = 0; i < part.bytes / sizeof(type); i++)                                       \
    ((type *)part.data)[i] += ((const type *)term)[i]

static void add_term(enum dtype dtype, struct span part, const char *restrict term)
{
    if (dtype == DTYPE_F32)
        ADD_TERM(float);
    else if (dtype == DTYPE_F64)
        ADD_TERM(double);
    else
        ADD_TERM(uint64_t);
}

/* The first two terms commute, so a board that has one of them starts from its own. */
static void add_terms(const struct traffic *traffic, const struct message *message)
{
    struct span part = part_of(message, traffic->rank);
    int first = traffic->rank;
    if (place_among_peers(message, traffic->rank) > 1) {
        first = __builtin_ctzll(message->peers);
        memcpy(term_from(message, traffic->rank), part.data, part.bytes);
        memcpy(part.data, term_from(message, first), part.bytes);
    }
    for (int peer = 0; peer < traffic->count; peer++)
        if (peer != first && message->peers & rank_bit(peer))
            add_term(message->dtype, part, term_from(message, peer));
}

static void end_round(struct traffic *traffic, struct message *message)
{
    if (message->kind == MESSAGE_SUM && message->round++ == 0) {
        add_terms(traffic, message);
        message->spans_left = count_spans(traffic, message);
    }
    if (message->spans_left == 0) {
        traffic->messages[message->number % MAX_MESSAGES] = NULL;
        traffic->in_flight--;
    }
}

void traffic_add(struct traffic *traffic, struct message *message)
{
    message->number = traffic->started++;
    assert(!traffic->messages[message->number % MAX_MESSAGES]);
    traffic->messages[message->number % MAX_MESSAGES] = message;
    traffic->in_flight++;
    message->round = 0;
    message->spans_left = count_spans(traffic, message);
    if (message->spans_left == 0)
        end_round(traffic, message);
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
        if (fragment->completes && --fragment->completes->spans_left == 0)
            end_round(traffic, fragment->completes);
    }
    return true;
}

static bool start_fragments(struct traffic *traffic, struct queue *queue, int peer, enum lane lane,
                            bool sends, bool *has_moved)
{
    const struct transport *transport = traffic->transport;
    while (queue->next_message < traffic->started && queue->count < WINDOW_FRAGMENTS) {
        struct message *message = traffic->messages[queue->next_message % MAX_MESSAGES];
        struct span span = {0};
        if (message && message->number == queue->next_message)
            span = span_of(message, traffic->rank, peer, lane, sends);
        if (span.bytes == 0) {
            queue->next_message++;
            continue;
        }
        if (lane == LANE_GATHER && message->round == 0)
            break;
        struct fragment *fragment =
            &queue->window[(queue->first + queue->count++) % WINDOW_FRAGMENTS];
        char *data = span.data + queue->next_offset;
        uint64_t bytes = MIN(FRAGMENT_BYTES, span.bytes - queue->next_offset);
        queue->next_offset = (queue->next_offset + bytes) % span.bytes;
        fragment->completes = queue->next_offset == 0 ? message : NULL;
        queue->next_message += queue->next_offset == 0;
        *has_moved = true;
        /* Each side of a small sum waits for the other's term, so neither can run ahead. */
        bool is_acknowledged = lane != LANE_SMALL || message->kind != MESSAGE_SUM;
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
