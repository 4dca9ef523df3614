/* What a search may choose about slicing. All zeros is the default. */
#ifndef GRAPH_SLICING_CHOICES_H
#define GRAPH_SLICING_CHOICES_H

#include "graph/graph.h"

#define MAX_PIECES 192
#define MAX_SHIFT 4

/*
 * A piece is a heavy node with the light ones that follow it. Pieces with the same operator and
 * shapes, as in repeated blocks, have one name and so one choice.
 */
struct piece_choice {
    uint64_t piece;
    int tile_shift;   /* its tiles are this many doublings larger than the rest */
    bool swaps_loops; /* the second loop that is cut runs outside the first */
};

struct slicing_choices {
    int stage_shift; /* a stage holds this many doublings more of the weights that its slices share
                      */
    size_t count;
    struct piece_choice pieces[MAX_PIECES];
};

uint64_t piece_name(const struct node *heavy);

/* `choices` may be NULL. */
struct piece_choice choices_get(const struct slicing_choices *choices, uint64_t piece);

/* False if there is no room for another piece. */
bool choices_set(struct slicing_choices *choices, struct piece_choice choice);

static inline uint64_t shifted(uint64_t bytes, int shift)
{
    return shift < 0 ? bytes >> -shift : bytes << shift;
}

#endif
