/*
 * Messages take their places in the ring one after another. Each is awaited as late as may be: when
 * its contents are needed, when its place is, or at the end of the step.
 */
#include "base/sizes.h"
#include "graph/slicing/grid.h"
#include "runtime/cluster/split/part.h"

#include <string.h>

void part_await(struct part *part, size_t first_message, size_t end_message)
{
    for (size_t i = MAX(first_message, part->oldest_flight); i < end_message; i++) {
        struct flight *flight = &part->flights.items[i];
        if (flight->is_awaited)
            continue;
        flight->is_awaited = true;
        part_add_node(part, &(struct node){&op_link_await, flight->name,
                                           .output_count = flight->result != NULL,
                                           .outputs = {flight->result},
                                           .chunk = &flight->exchange->chunk});
    }
    while (part->oldest_flight < part->flights.count &&
           part->flights.items[part->oldest_flight].is_awaited)
        part->oldest_flight++;
}

static void place_in_ring(struct part *part, struct flight *flight)
{
    const struct partition *partition = part->placing->partition;
    struct message *message = &flight->exchange->message;
    uint64_t bytes = message_room_bytes(message), ring_bytes = partition->ring_bytes;
    size_t count = part->flights.count;
    uint64_t start = count > 0 ? part->flights.items[count - 1].ring_end : 0;
    if (start % ring_bytes + bytes > ring_bytes)
        start = round_up(start, ring_bytes);
    flight->ring_start = start;
    flight->ring_end = start + bytes;
    message->data = partition->ring + start % ring_bytes;
    while (part->oldest_flight < count &&
           (count - part->oldest_flight >= MAX_MESSAGES ||
            flight->ring_end - part->flights.items[part->oldest_flight].ring_start > ring_bytes))
        part_await(part, part->oldest_flight, part->oldest_flight + 1);
}

/* Leading axes are cut first, so that a chunk is contiguous in most tiles. */
static struct grid grid_of_chunks(const struct tensor *box, uint64_t chunk_bytes)
{
    struct tensor chunk = *box;
    for (int axis = 0; axis < chunk.shape.rank; axis++)
        while (chunk.shape.dims[axis] > 1 && tensor_bytes(&chunk) > chunk_bytes)
            chunk.shape.dims[axis] = grid_shorter(chunk.shape.dims[axis]);
    return grid_uncut(&chunk.shape);
}

void part_exchange(struct part *part, struct message message, const struct value *whole,
                   const struct tensor *box, struct value *given)
{
    struct graph *graph = part->graph;
    struct flight flight = {.name = whole->producer ? whole->producer->name : "weights"};
    flight.result = message.kind == MESSAGE_SEND ? NULL : part_new_value(part, box);
    struct grid grid = grid_of_chunks(box, part->placing->partition->chunk_bytes);
    int64_t count = grid_cell_count(&grid, &box->shape);
    size_t first_message = part->flights.count;
    message.dtype = box->dtype;
    for (int64_t cell = 0; cell < count && !graph_failed(graph); cell++) {
        struct tensor chunk = grid_cell(&grid, box->dtype, &box->shape, cell);
        message.bytes = tensor_bytes(&chunk);
        struct exchange exchange = {.chunk.position = (uint32_t)cell, .message = message};
        memcpy(exchange.chunk.lengths, grid.lengths, sizeof grid.lengths);
        flight.exchange = region_copy(&graph->region, &exchange, sizeof exchange);
        if (flight.exchange)
            place_in_ring(part, &flight);
        if (!flight.exchange || !vector_push(&part->flights, flight)) {
            graph_fail(graph, EBB_NO_MEMORY, "out of memory");
            return;
        }
        part_add_node(part,
                      &(struct node){&op_link_start, flight.name, .input_count = given != NULL,
                                     .inputs = {given}, .chunk = &flight.exchange->chunk});
    }
    struct copy *copy = flight.result ? part_add_copy(part, whole, box, flight.result) : NULL;
    if (copy) {
        copy->first_message = first_message;
        copy->end_message = part->flights.count;
    }
}
