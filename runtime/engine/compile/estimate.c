/*
 * With tiles of T bytes, a step of N nodes that touches A bytes has about N + 2 A / T tasks. It
 * needs their heap, and a few tiles. The sum is least where the two terms in T are equal, and so
 * grows only with the root of A: a rough guess at A is enough.
 */
#include "runtime/engine/compile/estimate.h"

#include "base/sizes.h"

#include <math.h>

#define TASK_BYTES 3584.0 /* of heap, with its node, its tiles and its part in planning */
#define TILES_FOR_A_TASK 6
#define ADAFACTOR_NODES 8 /* for a weight, beside its update */
#define SPARE_BYTES (4.0 * MIB)

/* The mean activation of one sample is below this, unless the sample itself is large. */
#define ACTIVATION_BYTES (1.0 * MIB)

struct extent {
    double nodes;
    double activation_bytes;
    double state_bytes, state_tensors;
};

static uint64_t room_for(struct extent step, const struct step_request *request,
                         const struct ebb_options *options)
{
    /* The accumulating program is kept beside the main one. */
    double task_bytes = TASK_BYTES * (request->optimizer.accumulate > 1 ? 1.4 : 1);
    double touched_bytes = step.activation_bytes + 3 * step.state_bytes;
    double tile_bytes = options->tile_bytes
                            ? (double)options->tile_bytes
                            : sqrt(2 * touched_bytes * task_bytes / TILES_FOR_A_TASK) + 1;
    double bytes = SPARE_BYTES + task_bytes * (step.nodes + 2 * touched_bytes / tile_bytes) +
                   fmin(TILES_FOR_A_TASK * tile_bytes, 2 * touched_bytes);
    if (options->no_paging)
        bytes += step.state_bytes + step.activation_bytes;
    else
        bytes += fmin(step.state_bytes, step.state_tensors * SMALL_TENSOR_BYTES);
    return (uint64_t)fmin(bytes, 0x1p60);
}

static double guess_activation_bytes(const struct census *census)
{
    if (census->input_elements == 0 || census->widest_axis == 0)
        return fmin(ACTIVATION_BYTES, 128 * census->largest_weight_bytes);
    double input_bytes = census->input_elements * sizeof(float);
    return fmin(fmax(ACTIVATION_BYTES, 8 * input_bytes), input_bytes * census->widest_axis);
}

/* A census has no shapes. Adafactor's two factors of a pointwise convolution are each its size. */
static double most_slots(const struct optimizer_settings *optimizer)
{
    const struct weight_form pointwise = {SHAPE(1, 1, 1, 1), 1};
    double slots = 0;
    for (enum state_slot slot = 0; slot < SLOT_COUNT; slot++)
        slots += optimizer_uses_slot(optimizer, &pointwise, slot);
    return slots;
}

uint64_t estimate_room_by_census(const struct census *census, const struct step_request *request,
                                 const struct ebb_options *options)
{
    bool trains = request->kind == STEP_TRAIN;
    double slots = trains ? most_slots(&request->optimizer) : 1;
    double nodes = trains ? census->step_nodes : census->step_nodes / 2;
    double nodes_of_weight = trains ? 2 + slots + (request->optimizer.clip_norm > 0) : 1;
    if (trains && request->optimizer.kind == EBB_ADAFACTOR)
        nodes_of_weight += ADAFACTOR_NODES;
    struct extent step = {
        .nodes = nodes + census->weights * nodes_of_weight,
        .activation_bytes = nodes * (double)request->batch * guess_activation_bytes(census) / 2,
        .state_bytes = census->weight_bytes * slots,
        .state_tensors = census->weights * slots,
    };
    return room_for(step, request, options);
}

uint64_t estimate_room_by_graph(const struct program *program, const struct ebb_options *options)
{
    struct extent step = {.nodes = (double)program->graph.nodes.count};
    FOR_EACH (value, &program->graph.values) {
        bool is_state = (*value)->kind == VALUE_STATE;
        step.state_tensors += is_state;
        *(is_state ? &step.state_bytes : &step.activation_bytes) += (double)value_bytes(*value);
    }
    return room_for(step, &program->request, options);
}
