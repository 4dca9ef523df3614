/*
 * What outlives a step: weights, running statistics, large constants and optimizer state, in tiles.
 *
 * Every tile has a home, which is the same under every plan: the home arena, or the start of the
 * page file. A tile with its home in the file may also be resident in a plan's arena.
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

struct state_tensor {
    const struct model_tensor *source;
    struct stored_layout layout;
    struct grid grid;
    uint32_t cell_count;
    uint32_t first_tiles[SLOT_COUNT]; /* NO_STATE for a slot that it does not have */
    int cut_axis; /* in a cluster the layout may be of a part, which starts here */
    int64_t cut_first;
    bool is_paged; /* its home is the page file */
};

struct state_tile {
    uint64_t home_offset;
    uint64_t bytes; /* rounded up to what a transfer moves */
    uint64_t checksum;
    char *resident; /* in a plan's arena, or NULL */
    bool is_dirty;  /* newer there than at home */
};

struct state {
    const struct model *model;
    uint32_t *by_model_index; /* into `tensors`, or NO_STATE */
    VECTOR(struct state_tensor) tensors;
    VECTOR(struct state_tile) tiles;
    uint64_t home_bytes, file_bytes, largest_tile_bytes;
    struct arena home;       /* mapped once the weights are loaded */
    struct tile_cache cache; /* open only for a dynamic model */
};

/*
 * Gives every tile its home, and allocates none. `optimizer` is NULL for inference. With `pages`,
 * only small tensors stay in RAM. With a portion it is only what this board holds. Free the state
 * whatever happens.
 */
ebb_status state_lay_out(struct state *state, const struct model *model,
                         const struct portion *portion, const struct optimizer_settings *optimizer,
                         uint64_t tile_bytes, bool pages, ebb_error *error);
void state_free(struct state *state);

/* The home arena and the tables. */
uint64_t state_ram_bytes(const struct state *state);

/* What saving takes to merge an adapter: a cell as floats, and the parts of A and B for it. */
uint64_t state_merging_bytes(const struct state *state);

/* NULL if the tensor is not state. */
const struct state_tensor *state_find(const struct state *state, uint32_t model_index);
struct state_tile *state_tile_at(const struct state *state, const struct state_tensor *tensor,
                                 uint32_t slot, uint32_t cell);

/* Starts a transfer between a tile's home in the file and `memory`. */
uint64_t state_start_transfer(struct pager *pager, struct state_tile *tile, bool is_write,
                              char *memory, struct ebb_action_time *time);

/* Writes the dirty resident tiles home. Afterwards none is resident or cached, and no transfer in
 * flight. */
ebb_status state_flush(struct state *state, struct pager *pager, ebb_error *error);

/* The size of the file with every tile in it. */
uint64_t state_all_paged_bytes(const struct state *state);

/* Moves the homes in RAM to the end of such a file, through `staging`, and unmaps the home arena.
 */
ebb_status state_page_all(struct state *state, struct pager *pager, char *staging,
                          ebb_error *error);

#endif
