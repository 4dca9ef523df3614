#include "runtime/cluster/links/measure_links.h"

#include "base/clock.h"
#include "base/sizes.h"

#include <math.h>
#include <string.h>

#define ECHOES 5
#define FIRST_BYTES (32 * KIB)
#define MOST_BYTES (16 * MIB)
#define ENOUGH_SECONDS 0.1

/* The two ends of a link add their numbers, so that both go on with the same one. */
static ebb_status add_both(struct links *links, int peer, double *number, ebb_error *error)
{
    return links_add(links, rank_bit(peer) | rank_bit(links_rank(links)), number, error);
}

static ebb_status measure_latency(struct links *links, int peer, double *seconds, ebb_error *error)
{
    /* The median leaves out the first, which waits for the peer and opens the connection. */
    double sorted[ECHOES], nothing = 0;
    for (int i = 0; i < ECHOES; i++) {
        double start_seconds = clock_seconds();
        TRY(add_both(links, peer, &nothing, error));
        TRY(add_both(links, peer, &nothing, error));
        double own_seconds = (clock_seconds() - start_seconds) / 2;
        int place = i;
        for (; place > 0 && sorted[place - 1] > own_seconds; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = own_seconds;
    }
    *seconds = sorted[ECHOES / 2];
    return EBB_OK;
}

static ebb_status swap(struct links *links, int peer, char *ring, uint64_t bytes, ebb_error *error)
{
    struct message in = {MESSAGE_RECEIVE, .peers = rank_bit(peer), .bytes = bytes, .data = ring};
    struct message out = {MESSAGE_SEND, .peers = rank_bit(peer), .bytes = bytes,
                          .data = ring + bytes};
    links_start(links, &in);
    links_start(links, &out);
    links_rest(links);
    TRY(links_wait(links, &in, error));
    return links_wait(links, &out, error);
}

/* Keeps the better figures, and gives the time that both ends agree on. */
static ebb_status time_swap(struct links *links, int peer, char *ring, uint64_t bytes,
                            struct mapping_link *figures, double *seconds, ebb_error *error)
{
    double start_seconds = clock_seconds();
    double start_cpu_seconds = clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID);
    TRY(swap(links, peer, ring, bytes, error));
    double cpu_seconds = clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID) - start_cpu_seconds;
    *seconds = (clock_seconds() - start_seconds) / 2;
    TRY(add_both(links, peer, seconds, error));
    if ((double)bytes > figures->bytes_per_second * *seconds) {
        figures->bytes_per_second = (double)bytes / fmax(*seconds, 1e-9);
        figures->cpu_seconds_per_byte = cpu_seconds / (2 * (double)bytes);
    }
    return EBB_OK;
}

/*
 * The amount doubles until it takes long enough, so a slow link is measured as soon as a fast one.
 * It is then timed again, in case something else had the board or the link.
 */
static ebb_status measure_rate(struct links *links, int peer, char *ring, uint64_t ring_bytes,
                               struct mapping_link *figures, ebb_error *error)
{
    uint64_t own_bytes = floor_power_of_two(ring_bytes / 2), bytes = FIRST_BYTES;
    double both_bytes = (double)own_bytes, seconds;
    TRY(add_both(links, peer, &both_bytes, error));
    uint64_t most_bytes = MIN(MIN(own_bytes, (uint64_t)both_bytes - own_bytes), MOST_BYTES);
    for (;; bytes *= 2) {
        figures->bytes_per_second = 0;
        TRY(time_swap(links, peer, ring, bytes, figures, &seconds, error));
        if (seconds >= ENOUGH_SECONDS || 2 * bytes > most_bytes)
            break;
    }
    return time_swap(links, peer, ring, bytes, figures, &seconds, error);
}

/* In each round a board has one partner, or none. */
ebb_status measure_links(struct links *links, char *ring, uint64_t ring_bytes,
                         struct mapping_link *figures, ebb_error *error)
{
    int rank = links_rank(links), count = links_count(links);
    memset(ring, 0, MIN(ring_bytes, 2 * MOST_BYTES));
    for (int round = 0; round < count; round++) {
        int peer = (round + count - rank) % count;
        figures[peer] = (struct mapping_link){0};
        if (peer == rank)
            continue;
        TRY(measure_latency(links, peer, &figures[peer].latency_seconds, error));
        TRY(measure_rate(links, peer, ring, ring_bytes, &figures[peer], error));
    }
    return EBB_OK;
}
