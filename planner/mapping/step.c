/*
 * What a whole step takes, from a simulation of the stages' passes and the transfers between them.
 */
#include "base/sizes.h"
#include "planner/mapping/cost.h"

#include <string.h>

/* A further board must gain this much to be worth its power and its risk of failing. */
#define LEAST_GAIN_OF_A_BOARD 0.002

/* A stage takes a gradient two rounds after it was sent, so no more than this are on their way. */
#define GRADIENTS_IN_FLIGHT 4

enum direction { FORWARD, BACKWARD };

struct lane {
    struct stage_cost cost;
    double widest_row[MICRO_SIZES];
    double send_seconds[2][MICRO_SIZES], latency_seconds[2]; /* by direction */
    double tied_seconds;
    double port_seconds[2]; /* sending and receiving, over the step */

    double clock, port_clock;
    double arrivals[GRADIENTS_IN_FLIGHT];
};

static struct mapping_link slowest_link(const struct chain *chain,
                                        const struct mapping_layout *layout,
                                        const struct mapping_stage *from,
                                        const struct mapping_stage *to)
{
    struct mapping_link link = IDEAL_LINK;
    for (uint32_t a = 0; a < stage_size(from); a++)
        for (uint32_t b = 0; b < stage_size(to); b++)
            chain_worsen_link(chain, layout->members[from->first_member + a].board,
                              layout->members[to->first_member + b].board, &link);
    return link;
}

/* Each receiving column needs a copy, and the sending columns divide the copies among them. */
static double copies(uint32_t senders, uint32_t receivers)
{
    return (double)ceil_div(receivers, senders);
}

/* Prices the boundary before stage `later`, by the port with the most to carry. */
static void price_boundary(const struct chain *chain, const struct mapping_layout *layout,
                           uint32_t later, struct lane *lanes)
{
    const struct mapping_stage *stages = &layout->stages[later - 1];
    const struct mapping_piece *piece = &chain->problem->pieces[stages[1].first_piece - 1];
    struct mapping_link link = slowest_link(chain, layout, &stages[0], &stages[1]);
    uint32_t larger = chain->problem->batch % layout->micro_batches;
    for (int direction = FORWARD; direction <= BACKWARD; direction++) {
        struct lane *from = &lanes[later - 1 + direction], *to = &lanes[later - direction];
        double seconds =
            (double)(direction == FORWARD ? piece->boundary_bytes : piece->returned_bytes) /
            link.bytes_per_second;
        double fan = copies(stages[direction].columns, stages[1 - direction].columns);
        from->latency_seconds[direction] = seconds > 0 ? link.latency_seconds : 0;
        for (int size = 0; size < MICRO_SIZES; size++) {
            double sent = seconds * fan * from->widest_row[size];
            double received = seconds * to->widest_row[size];
            double count = size ? larger : layout->micro_batches - larger;
            from->send_seconds[direction][size] = MAX(sent, received);
            from->port_seconds[0] += count * sent;
            to->port_seconds[1] += count * received;
        }
    }
    if (lanes[later].cost.tied_bytes > 0) {
        link = slowest_link(chain, layout, &layout->stages[0], &stages[1]);
        lanes[later].tied_seconds = lanes[later].cost.tied_bytes / link.bytes_per_second *
                                    copies(layout->stages[0].rows, stages[1].rows);
        /* The weight is usually an embedding, in the first stage. */
        lanes[0].port_clock += lanes[later].tied_seconds;
    }
}

/* Runs one pass, and gives the time at which its result reaches the neighbour. */
static double take_turn(struct lane *lane, enum direction direction, int size, double ready,
                        double seconds)
{
    lane->clock = MAX(lane->clock, ready) + seconds;
    if (lane->send_seconds[direction][size] == 0)
        return lane->clock;
    lane->port_clock = MAX(lane->port_clock, lane->clock) + lane->send_seconds[direction][size];
    return lane->port_clock + lane->latency_seconds[direction];
}

/* In round r each stage runs forward pass r, and then the backward pass that its lead allows. */
static void play(uint32_t batch, uint32_t micro_batches, struct lane *lanes, uint32_t count)
{
    int sizes[MAPPING_MAX_MICRO_BATCHES];
    for (uint32_t i = 0; i < micro_batches; i++)
        sizes[i] = mapping_boundary(batch, i + 1, micro_batches) -
                       mapping_boundary(batch, i, micro_batches) >
                   batch / micro_batches;
    for (uint32_t round = 0; round < micro_batches + stage_lead(count - 1); round++) {
        double ready = 0;
        for (uint32_t stage = 0; stage < count && round < micro_batches; stage++)
            ready = take_turn(&lanes[stage], FORWARD, sizes[round], ready,
                              lanes[stage].cost.forward_seconds[sizes[round]]);
        for (uint32_t stage = 0; stage < count; stage++) {
            struct lane *lane = &lanes[stage];
            uint32_t lead = stage_lead(count - 1 - stage), number = round - lead;
            if (round < lead || number >= micro_batches)
                continue;
            double seconds = lane->cost.backward_seconds[sizes[number]] +
                             (number + 1 == micro_batches ? lane->cost.update_seconds : 0);
            uint32_t slot = number % GRADIENTS_IN_FLIGHT;
            ready = take_turn(lane, BACKWARD, sizes[number], lane->arrivals[slot], seconds);
            if (stage > 0)
                lane[-1].arrivals[slot] = ready;
        }
    }
}

static double finish_seconds(const struct lane *lanes, uint32_t count)
{
    double seconds = 0;
    for (const struct lane *lane = lanes; lane < lanes + count; lane++) {
        double port = lane->cost.port_seconds + MAX(lane->port_seconds[0], lane->port_seconds[1]);
        double end = lane->clock + lane->cost.sum_wait_seconds + lane->tied_seconds;
        seconds = MAX(seconds, MAX(end, port));
    }
    return seconds;
}

/*
 * Attributes the bottleneck's waiting to the links as far as their times explain it, and the rest
 * to filling and draining the pipeline.
 */
static void list_expenses(const struct lane *lanes, uint32_t count, struct step_cost *cost)
{
    const struct stage_cost *own = &lanes[cost->bottleneck].cost;
    memcpy(cost->expenses, own->expenses, sizeof cost->expenses);
    double once = 0, pace = 0;
    for (const struct lane *lane = lanes; lane < lanes + count; lane++) {
        once += lane->send_seconds[FORWARD][0] + lane->send_seconds[BACKWARD][0] +
                lane->latency_seconds[FORWARD] + lane->latency_seconds[BACKWARD] +
                2 * lane->tied_seconds;
        pace = MAX(pace, MAX(lane->port_seconds[0], lane->port_seconds[1]) - own->busy_seconds);
    }
    double waiting = MAX(cost->seconds - own->busy_seconds, 0);
    cost->expenses[EXPENSE_BOUNDARIES] = MIN(once + pace, waiting);
    cost->expenses[EXPENSE_FILL_AND_DRAIN] = waiting - cost->expenses[EXPENSE_BOUNDARIES];
}

void step_price(const struct chain *chain, const struct mapping_layout *layout,
                struct step_cost *cost)
{
    struct lane lanes[MAPPING_MAX_BOARDS];
    uint32_t count = MAX(layout->stage_count, 1);
    double worst = -1;
    cost->missing_bytes = 0;
    cost->bottleneck = 0;
    for (uint32_t i = 0; i < count; i++) {
        const struct mapping_stage *stage = &layout->stages[i];
        struct seating seating;
        stage_arrange(chain, stage, &layout->members[stage->first_member], layout->micro_batches,
                      &seating);
        lanes[i] = (struct lane){.widest_row = {seating.widest_row[0], seating.widest_row[1]}};
        struct stage_cost *own = &lanes[i].cost;
        stage_price(chain, &seating, stage->first_piece, stage_end(chain, layout, i), count - 1 - i,
                    own);
        if (i > 0)
            price_boundary(chain, layout, i, lanes);
        cost->busy_seconds[i] = own->busy_seconds;
        cost->slowest_members[i] = stage->first_member + own->slowest_member;
        cost->missing_bytes += own->missing_bytes;
        if (own->busy_seconds + misfit_score(own->missing_bytes) > worst) {
            worst = own->busy_seconds + misfit_score(own->missing_bytes);
            cost->bottleneck = i;
        }
    }
    play(chain->problem->batch, layout->micro_batches, lanes, count);
    cost->seconds = finish_seconds(lanes, count);
    cost->score = cost->seconds * (1 + LEAST_GAIN_OF_A_BOARD * (layout->member_count - 1)) +
                  misfit_score(cost->missing_bytes);
    list_expenses(lanes, count, cost);
}
