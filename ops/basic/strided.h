/* Walking boxes by strides, and the one copy loop behind every operator that moves data. */
#ifndef OPS_BASIC_STRIDED_H
#define OPS_BASIC_STRIDED_H

#include "graph/op.h"

/* About how many elements make one item of work for the pool. */
#define ITEM_ELEMENTS 32768

/* An index space, and each axis's step in elements through a source and a destination. */
struct walk {
    int rank;
    int64_t dims[MAX_RANK], from[MAX_RANK], to[MAX_RANK];
};

/* Adds an inner axis. One of length 1 is dropped, and one that continues the last joins it. */
void walk_add_axis(struct walk *walk, int64_t length, int64_t from, int64_t to);

/* Through the dense box `to`, and through the dense box `from` as it broadcasts to that. */
struct walk walk_broadcast(const struct shape *from, const struct shape *to);

/* Takes the innermost axis off, as a walk of its own. With none left, that has one element. */
struct walk_axis {
    int64_t length, from, to;
};
struct walk_axis walk_pop_axis(struct walk *walk);

int64_t walk_length(const struct walk *walk);

/* A place in a walk that is not empty. */
struct cursor {
    int64_t index[MAX_RANK];
    int64_t from, to;
};

struct cursor cursor_at(const struct walk *walk, int64_t position);

static inline void cursor_advance(struct cursor *cursor, const struct walk *walk)
{
    for (int axis = walk->rank - 1; axis >= 0; axis--) {
        cursor->from += walk->from[axis];
        cursor->to += walk->to[axis];
        if (++cursor->index[axis] < walk->dims[axis])
            return;
        cursor->index[axis] = 0;
        cursor->from -= walk->from[axis] * walk->dims[axis];
        cursor->to -= walk->to[axis] * walk->dims[axis];
    }
}

/* Copies `along.length` elements, on the calling thread. */
void copy_line(void *to, const void *from, struct walk_axis along, size_t element_bytes);

/* Copies every element of the walk, of the type of the call's output, on the call's threads. */
void copy_walk(const struct kernel_call *call, void *to, const void *from, struct walk walk);

/* Sets all of the call's output to one element. */
void fill_output(const struct kernel_call *call, const void *element);

static inline void *element_at(const struct tensor *tensor, int64_t index)
{
    return (char *)tensor->data + index * (int64_t)dtype_bytes(tensor->dtype);
}

/* A loop for each axis of output 0, which it and input 0 follow. The caller amends input 0's. */
void loops_over_output(const struct node *node, struct loop_nest *nest);

#endif
