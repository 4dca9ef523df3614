/*
 * What one sample shows in one epoch: its photo, or four around a point, each moved, scaled and
 * perhaps mirrored. The pixels and the boxes both follow from it, and it from a key alone.
 */
#ifndef DATA_BOXES_SCENE_H
#define DATA_BOXES_SCENE_H

#include "data/boxes/set.h"

#define MOST_PANES 4

/* Along one axis: shown = stored * zoom + shift, where pixel i covers [i, i + 1). */
struct pane_axis {
    float zoom, shift;
    int from, to;               /* the shown pixels that the photo covers */
    int stored_from, stored_to; /* where it lies in its letterboxed picture */
};

struct pane {
    size_t photo;
    struct pane_axis x, y;
};

/* Panes with an odd index lie to the right of the others. */
struct scene {
    int pane_count;
    struct pane panes[MOST_PANES];
    float colours[3][3]; /* from the stored channels to each shown one */
};

/* `draw` is an array's. */
struct scene scene_of(const struct box_set *set, uint64_t draw, size_t sample);

/* The labels as an array, which reads the set for as long as it lasts. */
struct array scene_labels(const struct box_set *set);

/* The same for the pixels of an augmented set, which run from 0 to `white`. */
ebb_status scene_view_open(const struct box_set *set, const struct pack *pack,
                           const uint32_t *slots, float white, struct array *array,
                           ebb_error *error);

#endif
