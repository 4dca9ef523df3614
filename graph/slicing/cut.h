/* How one node's loops are cut into ranges, and which boxes each combination of ranges touches. */
#ifndef GRAPH_SLICING_CUT_H
#define GRAPH_SLICING_CUT_H

#include "graph/slicing/choices.h"
#include "graph/slicing/grid.h"

/* The length of a range of each loop. A position numbers the combinations in the order that they
 * run. */
struct cut {
    int64_t lengths[MAX_LOOPS];
    uint64_t tile_bytes;
    int outermost; /* this loop runs outside all the others */
};

void node_loops(const struct node *node, struct loop_nest *nest);

/* `grids` has the grid of each input, by the index of its value. `choices` may be NULL. */
struct cut cut_choose(const struct node *node, const struct loop_nest *nest,
                      const struct grid *grids, uint64_t tile_bytes,
                      const struct slicing_choices *choices);

/* Saturates at INT64_MAX. */
int64_t cut_position_count(const struct cut *cut, const struct loop_nest *nest);

struct grid cut_output_grid(const struct cut *cut, const struct value *output,
                            const struct axis_map *axes);

/* The reverse: makes the cut write the cells of an output that has its grid already. */
void cut_follow_output(struct cut *cut, const struct value *output, const struct axis_map *axes,
                       const struct grid *grid);

/* Sets the node, the tile size and the boxes of `call`, without data. */
void cut_boxes(const struct cut *cut, const struct node *node, const struct loop_nest *nest,
               int64_t position, struct kernel_call *call);

/* The size of the operands that stay in use throughout, because each outer range needs them again.
 */
uint64_t cut_revisited_bytes(const struct cut *cut, const struct node *node,
                             const struct loop_nest *nest);

#endif
