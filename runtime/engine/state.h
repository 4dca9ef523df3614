/*
 * What outlives a step: weights, running statistics, large constants and optimizer state, in tiles.
 *
 * Every tile has a home, which is the same under every plan: the home arena, the start of the page
 * file, or an extent of the model. A tile whose home is not in RAM may also be resident in a plan's
 * arena.
 */
#ifndef RUNTIME_ENGINE_STATE_H
#define RUNTIME_ENGINE_STATE_H

#include "graph/slicing/grid.h"
#include "model/lower/lower.h"
#include "model/step/step.h"
#include "runtime/engine/board/arena.h"
#include "runtime/engine/board/board.h"
#include "runtime/engine/portion.h"
#include "runtime/engine/tile_cache.h"

/*
 * A tensor up to this size never pages. Norms and biases are hundreds of tensors and a thousandth
 * of the bytes; packed in RAM they cost less than the blocks and requests that would move them.
 */
#define SMALL_TENSOR_BYTES 16384

#define NO_STATE UINT32_MAX
#define NO_OFFSET UINT64_MAX

enum home {
    HOME_RAM,
    HOME_PAGE_FILE,
    HOME_EXTENT, /* it is read again from the model's file, or drawn again from its seed */
};

/* Small tensors are always in RAM. Unless all is, so is none that can be read from the model. */
enum placement {
    PLACE_PAGED,          /* the others are in the page file */
    PLACE_TRAINED_IN_RAM, /* the others are in RAM, so the state is never written */
    PLACE_IN_RAM,
};

/*
 * A stored tensor with the slots that are like it. Each other slot, such as Adafactor's rows, is a
 * state tensor of its own with that slot alone; it has the same source, and follows the weight's.
 */
struct state_tensor {
    const struct model_tensor *source;
    struct stored_layout layout;
    struct shape file_shape; /* of the whole, with its axes in the file's order */
    struct grid grid;
    uint32_t cell_count;
    uint32_t first_tiles[SLOT_COUNT]; /* NO_STATE for a slot that it does not have */
    int cut_axis; /* in a cluster the layout may be of a part, which starts here */
    int64_t cut_first;
    enum home home;
    bool is_constant; /* no step of this engine changes it */
    bool is_set;      /* it has been given other values than the model's, outside a step */
};

static inline bool state_tensor_has(const struct state_tensor *tensor, uint32_t slot)
{
    return tensor->first_tiles[slot] != NO_STATE;
}

struct state_tile {
    uint64_t home_offset; /* NO_OFFSET for an extent that has never moved */
    uint64_t bytes;       /* rounded up to what a transfer moves */
    uint64_t checksum;
    char *resident;  /* in a plan's arena, or NULL */
    uint32_t tensor; /* in the state's `tensors` */
    bool is_dirty;   /* newer where it is resident than at home */
    bool is_extent;  /* as its tensor's home says, until setting it moves it to the page file */
    bool was_read;   /* as an extent */
};

struct state {
    const struct model *model;
    uint32_t *by_model_index; /* into `tensors`, or NO_STATE */
    VECTOR(struct state_tensor) tensors;
    VECTOR(struct state_tile) tiles;
    uint64_t home_bytes, file_bytes, largest_tile_bytes;
    uint64_t extent_bytes, extent_read_bytes; /* of those tiles, and what reading them all takes */
    uint64_t buffer_bytes;                    /* that the pager needs for it */
    struct file *files;                       /* the model's, for the pager; NULL until needed */
    uint64_t seed;                            /* of the fresh weights */
    bool has_first_readings;                  /* since the files were last found unchanged */
    struct arena home;                        /* mapped once the weights are loaded */
    struct tile_cache cache;                  /* open only for a dynamic model */
};

/*
 * Gives every tile its home, and allocates none. `optimizer` is NULL for inference. With a portion
 * it is only what this board holds. Free the state whatever happens.
 */
ebb_status state_lay_out(struct state *state, const struct model *model,
                         const struct portion *portion, const struct optimizer_settings *optimizer,
                         uint64_t tile_bytes, enum placement placement, ebb_error *error);
void state_free(struct state *state);

/* Of the tiles whose home is not in RAM. */
static inline uint64_t state_away_bytes(const struct state *state)
{
    return state->file_bytes + state->extent_bytes;
}

/* The home arena, the tables and the buffers for extents. */
uint64_t state_ram_bytes(const struct state *state);

/* What saving takes to merge an adapter: a cell as floats, and the parts of A and B for it. */
uint64_t state_merging_bytes(const struct state *state);

/* The rows of a cell that are merged at once. */
int64_t state_merging_rows(const struct state_tensor *tensor);

/* NULL if the tensor is not state. */
const struct state_tensor *state_find(const struct state *state, uint32_t model_index);

/* The one that has the slot, or NULL. */
const struct state_tensor *state_find_slot(const struct state *state, struct state_key key);

struct state_tile *state_tile_at(const struct state *state, const struct state_tensor *tensor,
                                 uint32_t slot, uint32_t cell);

/* Starts a transfer between `memory` and a tile's home, which is not in RAM. */
uint64_t state_start_transfer(struct state *state, struct pager *pager, struct state_tile *tile,
                              bool is_write, char *memory, struct ebb_action_time *time);

/* Moves the home of an extent that is about to be written to the end of the page file. */
ebb_status state_make_writable(struct state *state, struct pager *pager, struct state_tile *tile,
                               ebb_error *error);

/* Undoes that for all tiles of a tensor, which then has the model's values again. */
void state_revert_to_extents(struct state *state, struct state_tensor *tensor);

/* Writes the dirty resident tiles home. Afterwards none is resident or cached, and no transfer in
 * flight. */
ebb_status state_flush(struct state *state, struct pager *pager, ebb_error *error);

/* The size of the page file after state_leave_ram(). */
uint64_t state_file_bytes_without_ram(const struct state *state);

/*
 * Unmaps the home arena. Tensors that are as the model has them become extents, and the others move
 * to the end of the page file, through `staging`.
 */
ebb_status state_leave_ram(struct state *state, struct pager *pager, char *staging,
                           ebb_error *error);

#endif
