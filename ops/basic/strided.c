/* Copies between strided boxes: by lines, or by square blocks where the copy transposes. */
#include "ops/basic/strided.h"

#include "base/sizes.h"
#include "graph/graph.h"
#include "ops/simd.h"

#include <string.h>

/* A block's rows and columns both stay in the first-level cache. */
#define BLOCK_SIDE 32

void walk_add_axis(struct walk *walk, int64_t length, int64_t from, int64_t to)
{
    if (length == 1)
        return;
    int last = walk->rank - 1;
    if (last >= 0 && walk->from[last] == from * length && walk->to[last] == to * length) {
        walk->dims[last] *= length;
    } else {
        last = walk->rank++;
        walk->dims[last] = length;
    }
    walk->from[last] = from;
    walk->to[last] = to;
}

struct walk walk_broadcast(const struct shape *from, const struct shape *to)
{
    int64_t from_strides[MAX_RANK], to_strides[MAX_RANK];
    shape_strides(from, from_strides);
    shape_strides(to, to_strides);
    struct walk walk = {0};
    for (int axis = 0; axis < to->rank; axis++) {
        int own = axis - (to->rank - from->rank);
        bool spread = own < 0 || from->dims[own] == 1;
        walk_add_axis(&walk, to->dims[axis], spread ? 0 : from_strides[own], to_strides[axis]);
    }
    return walk;
}

static struct walk_axis walk_remove_axis(struct walk *walk, int axis)
{
    if (axis < 0)
        return (struct walk_axis){1, 1, 1};
    struct walk_axis removed = {walk->dims[axis], walk->from[axis], walk->to[axis]};
    for (walk->rank--; axis < walk->rank; axis++) {
        walk->dims[axis] = walk->dims[axis + 1];
        walk->from[axis] = walk->from[axis + 1];
        walk->to[axis] = walk->to[axis + 1];
    }
    return removed;
}

struct walk_axis walk_pop_axis(struct walk *walk)
{
    return walk_remove_axis(walk, walk->rank - 1);
}

int64_t walk_length(const struct walk *walk)
{
    int64_t length = 1;
    for (int axis = 0; axis < walk->rank; axis++)
        length *= walk->dims[axis];
    return length;
}

struct cursor cursor_at(const struct walk *walk, int64_t position)
{
    struct cursor cursor = {0};
    for (int axis = walk->rank - 1; axis >= 0 && position > 0; axis--) {
        cursor.index[axis] = position % walk->dims[axis];
        position /= walk->dims[axis];
        cursor.from += cursor.index[axis] * walk->from[axis];
        cursor.to += cursor.index[axis] * walk->to[axis];
    }
    return cursor;
}

/* `bytes` is a constant wherever this is inlined, which makes each small memcpy one move. */
SIMD_INLINE void copy_sized(char *restrict to, const char *restrict from, struct walk_axis along,
                            int64_t bytes)
{
    if (along.from == 0 && along.to == 1) {
        for (int64_t i = 0; i < along.length; i++)
            memcpy(to + i * bytes, from, bytes);
    } else {
        for (int64_t i = 0; i < along.length; i++)
            memcpy(to + i * along.to * bytes, from + i * along.from * bytes, bytes);
    }
}

void copy_line(void *to, const void *from, struct walk_axis along, size_t element_bytes)
{
    if (along.from == 1 && along.to == 1)
        memcpy(to, from, along.length * element_bytes);
    else if (element_bytes == 4)
        copy_sized(to, from, along, 4);
    else if (element_bytes == 8)
        copy_sized(to, from, along, 8);
    else if (element_bytes == 2)
        copy_sized(to, from, along, 2);
    else
        copy_sized(to, from, along, 1);
}

/* The planes of `rows` by `columns` that `outer` leads to, each cut into blocks. */
struct copy {
    char *to;
    const char *from;
    int64_t bytes;
    struct walk outer;
    struct walk_axis rows, columns;
    int64_t block_rows, block_columns;
    int64_t blocks, blocks_per_item;
};

typedef uint32_t quad __attribute__((vector_size(16), aligned(4), may_alias));

/* Transposes four by four elements of four bytes. The strides are in elements. */
static inline void transpose_quads(char *to, int64_t to_stride, const char *from,
                                   int64_t from_stride)
{
    quad in[4];
    for (int i = 0; i < 4; i++)
        in[i] = *(const quad *)(from + 4 * i * from_stride);
    for (int i = 0; i < 4; i++)
        *(quad *)(to + 4 * i * to_stride) = (quad){in[0][i], in[1][i], in[2][i], in[3][i]};
}

static void copy_block(char *to, const char *from, struct walk_axis rows, struct walk_axis columns,
                       int64_t bytes)
{
    bool transposes = rows.from == 1 && columns.to == 1;
    if (transposes && bytes == 4 && rows.length % 4 == 0 && columns.length % 4 == 0) {
        for (int64_t row = 0; row < rows.length; row += 4)
            for (int64_t column = 0; column < columns.length; column += 4)
                transpose_quads(to + 4 * (row * rows.to + column), rows.to,
                                from + 4 * (row + column * columns.from), columns.from);
        return;
    }
    /* Lines of three channels would be all overhead. */
    bool by_columns = columns.length < 8 && rows.length > columns.length;
    struct walk_axis across = by_columns ? columns : rows, along = by_columns ? rows : columns;
    for (int64_t i = 0; i < across.length; i++)
        copy_line(to + i * across.to * bytes, from + i * across.from * bytes, along, bytes);
}

static void copy_item(void *context, size_t item, int worker)
{
    (void)worker;
    const struct copy *copy = context;
    int64_t across = ceil_div(copy->columns.length, copy->block_columns);
    int64_t per_plane = across * ceil_div(copy->rows.length, copy->block_rows);
    int64_t first = (int64_t)item * copy->blocks_per_item;
    for (int64_t block = first; block < MIN(first + copy->blocks_per_item, copy->blocks); block++) {
        struct cursor plane = cursor_at(&copy->outer, block / per_plane);
        int64_t row = block % per_plane / across * copy->block_rows;
        int64_t column = block % across * copy->block_columns;
        struct walk_axis rows = copy->rows, columns = copy->columns;
        rows.length = MIN(copy->block_rows, rows.length - row);
        columns.length = MIN(copy->block_columns, columns.length - column);
        copy_block(copy->to + (plane.to + row * rows.to + column * columns.to) * copy->bytes,
                   copy->from +
                       (plane.from + row * rows.from + column * columns.from) * copy->bytes,
                   rows, columns, copy->bytes);
    }
}

void copy_walk(const struct kernel_call *call, void *to, const void *from, struct walk walk)
{
    if (walk_length(&walk) == 0)
        return;
    struct copy copy = {to, from, (int64_t)dtype_bytes(call->outputs[0].dtype), walk};
    copy.columns = walk_pop_axis(&copy.outer);

    /* The axis along which the source is contiguous makes the rows, if it is not the columns. */
    int row_axis = copy.outer.rank - 1;
    bool transposes = false;
    for (int axis = 0; axis < copy.outer.rank && copy.columns.from > 1; axis++) {
        if (copy.outer.from[axis] == 1) {
            row_axis = axis;
            transposes = true;
        }
    }
    copy.rows = walk_remove_axis(&copy.outer, row_axis);

    int64_t area = BLOCK_SIDE * BLOCK_SIDE;
    int64_t widest = transposes ? area / MIN(copy.rows.length, BLOCK_SIDE) / 4 * 4 : ITEM_ELEMENTS;
    copy.block_columns = MIN(copy.columns.length, widest);
    copy.block_rows = MIN(copy.rows.length, ceil_div(area / 4, copy.block_columns) * 4);
    copy.blocks = walk_length(&copy.outer) * ceil_div(copy.rows.length, copy.block_rows) *
                  ceil_div(copy.columns.length, copy.block_columns);
    copy.blocks_per_item = ceil_div(ITEM_ELEMENTS, copy.block_rows * copy.block_columns);
    pool_run(call->pool, ceil_div(copy.blocks, copy.blocks_per_item), copy_item, &copy);
}

void fill_output(const struct kernel_call *call, const void *element)
{
    const struct tensor *y = &call->outputs[0];
    copy_walk(call, y->data, element, walk_broadcast(&(struct shape){0}, &y->shape));
}

void loops_over_output(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->outputs[0]->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        int loop = nest_add_loop(nest, shape->dims[axis]);
        nest->inputs[0][axis] = nest->outputs[0][axis] = axis_follows(loop);
    }
}
