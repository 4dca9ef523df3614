/*
 * Rank 0's access to the state of all boards. It sees every tensor whole, as if in a page file: a
 * cell that it reads comes from one board for each part, and one that it writes goes to all that
 * hold it. So saving and checkpoints know nothing of the layout, and boards share no files.
 */
#include "base/sizes.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/split/placing.h"

#include <string.h>

/* Reads or writes `box`, which is within what this board holds. */
static ebb_status move_own(struct team *team, uint32_t index, uint32_t slot, struct tensor box,
                           bool is_write, ebb_error *error)
{
    const struct state_tensor *tensor =
        state_find_slot(team->access.state, (struct state_key){index, slot});
    box.whole = &tensor->layout.shape;
    box.origin[tensor->cut_axis] -= tensor->cut_first;
    if (!is_write)
        return stored_read_box(&team->access, tensor, slot, &box, &team->staged, error);
    struct shape cells;
    struct tensor range = grid_cells_under(&tensor->grid, &box, &cells);
    team->staged = NULL;
    for (int64_t i = 0; i < shape_elements(&range.shape); i++) {
        uint32_t number = (uint32_t)tensor_whole_index(&range, i);
        struct tensor cell = stored_cell(&team->access, tensor, slot, number);
        TRY(stored_transfer(&team->access, tensor, slot, number, false, error));
        tensor_copy_overlap(&cell, &box);
        TRY(stored_transfer(&team->access, tensor, slot, number, true, error));
    }
    return EBB_OK;
}

static ebb_status carry(struct team *team, enum message_kind kind, int peer,
                        const struct tensor *box, ebb_error *error)
{
    struct message message = {kind, box->dtype, rank_bit(peer), tensor_bytes(box), box->data};
    links_start(team->cluster->links, &message);
    return links_wait(team->cluster->links, &message, error);
}

ebb_status relay_serve(struct engine *engine, const struct command *command, ebb_error *error)
{
    struct team *team = team_of(engine);
    const struct box_command *asked = &command->box;
    const struct stored_layout *layout =
        &state_find_slot(&engine->state, (struct state_key){asked->tensor, asked->slot})->layout;
    struct tensor box = tensor_whole(layout->dtype, &layout->shape, team->partition.ring);
    memcpy(box.origin, asked->origin, sizeof box.origin);
    memcpy(box.shape.dims, asked->dims, sizeof box.shape.dims);
    bool is_write = command->kind == COMMAND_WRITE;
    TRY(engine_open_stored(engine, 0, &team->access, error));
    if (is_write)
        TRY(carry(team, MESSAGE_RECEIVE, 0, &box, error));
    TRY(move_own(team, asked->tensor, asked->slot, box, is_write, error));
    return is_write ? EBB_OK : carry(team, MESSAGE_SEND, 0, &box, error);
}

static ebb_status move_part(struct team *team, int rank, struct box_command asked,
                            const struct tensor *cell, struct tensor part, bool is_write,
                            ebb_error *error)
{
    part.data = team->partition.ring;
    if (is_write)
        tensor_copy_overlap(&part, cell);
    if (rank == 0) {
        TRY(move_own(team, asked.tensor, asked.slot, part, is_write, error));
    } else {
        struct command command = {is_write ? COMMAND_WRITE : COMMAND_READ, .box = asked};
        memcpy(command.box.origin, part.origin, sizeof part.origin);
        memcpy(command.box.dims, part.shape.dims, sizeof part.shape.dims);
        TRY(links_send(team->cluster->links, rank_bit(rank), &command, sizeof command, error));
        TRY(carry(team, is_write ? MESSAGE_SEND : MESSAGE_RECEIVE, rank, &part, error));
    }
    if (!is_write)
        tensor_copy_overlap(cell, &part);
    return EBB_OK;
}

/* Members come row by row, so a read is complete with the first row that holds the tensor. */
static ebb_status move_cell(void *context, const struct state_tensor *tensor, uint32_t slot,
                            const struct tensor *cell, bool is_write, ebb_error *error)
{
    struct team *team = context;
    const struct mapping_layout *layout = &team->partition.layout;
    struct box_command asked = {tensor->source->index, slot};
    int64_t missing = shape_elements(&cell->shape);
    for (uint32_t i = 0; i < layout->member_count && (is_write || missing > 0); i++) {
        int rank = (int)layout->members[i].board;
        struct tensor part = tensor_whole(cell->dtype, cell->whole, NULL);
        if (!partition_held_box(&team->partition, asked.tensor, rank, &part) ||
            !box_intersect(&part, cell))
            continue;
        TRY(cluster_check(team->cluster, move_part(team, rank, asked, cell, part, is_write, error),
                          error));
        missing -= shape_elements(&part.shape);
    }
    return EBB_OK;
}

ebb_status relay_start(struct engine *engine, ebb_error *error)
{
    struct team *team = team_of(engine);
    TRY(state_lay_out(&team->whole, engine->model, NULL, &engine->main_request.optimizer,
                      LEAST_RING_CHUNKS * team->partition.chunk_bytes / 2, PLACE_PAGED, error));
    FOR_EACH (tensor, &team->whole.tensors)
        tensor->home = HOME_PAGE_FILE;
    team->whole.home_bytes = team->whole.buffer_bytes = 0;
    engine->board.fixed_bytes += state_ram_bytes(&team->whole);
    return EBB_OK;
}

const struct state *team_whole_state(const struct engine *engine)
{
    return &team_of(engine)->whole;
}

ebb_status team_open_stored(struct engine *engine, uint64_t more_bytes,
                            struct stored_access *access, ebb_error *error)
{
    struct team *team = team_of(engine);
    uint64_t cell_bytes = round_up(team->whole.largest_tile_bytes, pager_alignment());
    TRY(links_status(team->cluster->links, error));
    TRY(engine_load(engine, error));
    TRY(engine_open_stored(engine, cell_bytes + more_bytes, &team->access, error));
    team->staged = NULL;
    *access = (struct stored_access){
        &team->whole, NULL, team->access.more, team->access.more + cell_bytes, move_cell, team};
    return EBB_OK;
}
