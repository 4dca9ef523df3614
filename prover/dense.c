/* Each operator is its plainest definition, element by element. Proofs take these on trust. */
#include "prover/dense.h"

#include "base/sizes.h"

#include <inttypes.h>

#define NO_PIECE ((struct dense_tensor){{1}})

struct place {
    int64_t at[MAX_RANK];
};

struct dense_tensor dense_new(struct algebra *algebra, struct shape shape)
{
    if (!shape_is_valid(&shape) || shape_elements(&shape) == 0 ||
        shape_elements(&shape) > MAX_DENSE_ELEMENTS)
        algebra_fail(algebra, "a tensor must have 1 to %d elements", MAX_DENSE_ELEMENTS);
    if (algebra_failed(algebra))
        return NO_PIECE;
    struct dense_tensor piece = {shape};
    piece.elements =
        region_alloc(&algebra->region, (size_t)shape_elements(&shape), sizeof *piece.elements);
    if (piece.elements)
        return piece;
    algebra_fail(algebra, "out of memory");
    return NO_PIECE;
}

int64_t dense_length(struct algebra *algebra, const struct dense_tensor *x, int64_t axis)
{
    if (axis < 0 || axis >= x->shape.rank)
        algebra_fail(algebra, "%s has no axis %" PRId64, format_shape(&x->shape).text, axis);
    return algebra_failed(algebra) ? 0 : x->shape.dims[axis];
}

static struct place place_of(const struct dense_tensor *x, int64_t element)
{
    struct place place = {{0}};
    for (int axis = x->shape.rank - 1; axis >= 0; element /= x->shape.dims[axis--])
        place.at[axis] = element % x->shape.dims[axis];
    return place;
}

/* The element that broadcasts to a place among `rank` axes. */
static const struct scalar *element_at(const struct dense_tensor *x, struct place place, int rank)
{
    int64_t element = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t length = x->shape.dims[axis];
        element = element * length + (length == 1 ? 0 : place.at[axis + rank - x->shape.rank]);
    }
    return x->elements[element];
}

#define FOR_ELEMENTS(i, piece)                                                                     \
    for (int64_t(i) = 0; (piece).elements && (i) < shape_elements(&(piece).shape); (i)++)

static struct dense_tensor misfit(struct algebra *algebra, const struct dense_tensor *a,
                                  const struct dense_tensor *b)
{
    algebra_fail(algebra, "the shapes %s and %s do not fit", format_shape(&a->shape).text,
                 format_shape(&b->shape).text);
    return NO_PIECE;
}

static struct dense_tensor resized(struct algebra *algebra, const struct dense_tensor *x,
                                   int64_t axis, int64_t length)
{
    struct shape shape = x->shape;
    if (dense_length(algebra, x, axis))
        shape.dims[axis] = length;
    return dense_new(algebra, shape);
}

/* `total` starts as NULL. */
static void fold_into(struct algebra *algebra, enum scalar_op op, const struct scalar **total,
                      const struct scalar *term)
{
    *total = *total ? scalar_apply(algebra, op, *total, term) : term;
}

static void add_product(struct algebra *algebra, const struct scalar **total,
                        const struct scalar *a, const struct scalar *b)
{
    fold_into(algebra, SCALAR_ADD, total, scalar_apply(algebra, SCALAR_MULTIPLY, a, b));
}

struct dense_tensor dense_map(struct algebra *algebra, enum scalar_op op,
                              const struct dense_tensor *a, const struct dense_tensor *b)
{
    struct shape shape = a->shape;
    if (b && !shape_broadcast(&a->shape, &b->shape, &shape))
        return misfit(algebra, a, b);
    struct dense_tensor y = dense_new(algebra, shape);
    FOR_ELEMENTS (i, y) {
        struct place place = place_of(&y, i);
        y.elements[i] = scalar_apply(algebra, op, element_at(a, place, shape.rank),
                                     b ? element_at(b, place, shape.rank) : NULL);
    }
    return y;
}

struct dense_tensor dense_fold(struct algebra *algebra, enum scalar_op op,
                               const struct dense_tensor *x, int64_t axis)
{
    struct dense_tensor y = resized(algebra, x, axis, 1);
    FOR_ELEMENTS (i, y)
        for (struct place p = place_of(&y, i); p.at[axis] < x->shape.dims[axis]; p.at[axis]++)
            fold_into(algebra, op, &y.elements[i], element_at(x, p, x->shape.rank));
    return y;
}

struct dense_tensor dense_take(struct algebra *algebra, const struct dense_tensor *x, int64_t axis,
                               int64_t first, int64_t step, int64_t count)
{
    struct dense_tensor y = resized(algebra, x, axis, count);
    FOR_ELEMENTS (i, y) {
        struct place place = place_of(&y, i);
        place.at[axis] = first + place.at[axis] * step;
        bool inside = place.at[axis] >= 0 && place.at[axis] < x->shape.dims[axis];
        y.elements[i] = inside ? element_at(x, place, x->shape.rank) : scalar_integer(algebra, 0);
    }
    return y;
}

struct dense_tensor dense_concat(struct algebra *algebra, const struct dense_tensor *a,
                                 const struct dense_tensor *b, int64_t axis)
{
    int64_t first = dense_length(algebra, a, axis), second = dense_length(algebra, b, axis);
    struct shape wanted = a->shape;
    if (second)
        wanted.dims[axis] = second;
    if (!shape_equal(&wanted, &b->shape))
        return misfit(algebra, a, b);
    struct dense_tensor y = resized(algebra, a, axis, first + second);
    FOR_ELEMENTS (i, y) {
        struct place place = place_of(&y, i);
        bool in_first = place.at[axis] < first;
        place.at[axis] -= in_first ? 0 : first;
        y.elements[i] = element_at(in_first ? a : b, place, y.shape.rank);
    }
    return y;
}

struct dense_tensor dense_transpose(struct algebra *algebra, const struct dense_tensor *x,
                                    int64_t axis, int64_t other_axis)
{
    if (!dense_length(algebra, x, axis) || !dense_length(algebra, x, other_axis))
        return NO_PIECE;
    struct shape shape = x->shape;
    shape.dims[axis] = x->shape.dims[other_axis];
    shape.dims[other_axis] = x->shape.dims[axis];
    struct dense_tensor y = dense_new(algebra, shape);
    FOR_ELEMENTS (i, y) {
        struct place to = place_of(&y, i), from = to;
        from.at[axis] = to.at[other_axis];
        from.at[other_axis] = to.at[axis];
        y.elements[i] = element_at(x, from, shape.rank);
    }
    return y;
}

struct dense_tensor dense_matmul(struct algebra *algebra, const struct dense_tensor *a,
                                 const struct dense_tensor *b)
{
    struct shape rows = a->shape, columns = b->shape, shape;
    if (rows.rank < 2 || columns.rank < 2 ||
        rows.dims[rows.rank - 1] != columns.dims[columns.rank - 2])
        return misfit(algebra, a, b);
    rows.dims[rows.rank - 1] = columns.dims[columns.rank - 2] = 1;
    if (!shape_broadcast(&rows, &columns, &shape))
        return misfit(algebra, a, b);
    struct dense_tensor y = dense_new(algebra, shape);
    FOR_ELEMENTS (i, y) {
        struct place in_a = place_of(&y, i), in_b = in_a;
        for (int64_t k = 0; k < a->shape.dims[rows.rank - 1]; k++) {
            in_a.at[shape.rank - 1] = in_b.at[shape.rank - 2] = k;
            add_product(algebra, &y.elements[i], element_at(a, in_a, shape.rank),
                        element_at(b, in_b, shape.rank));
        }
    }
    return y;
}

struct dense_tensor dense_conv(struct algebra *algebra, const struct dense_tensor *x,
                               const struct dense_tensor *weight, int64_t stride)
{
    const int64_t *in = x->shape.dims, *filters = weight->shape.dims;
    if (stride < 1)
        algebra_fail(algebra, "a stride must be at least 1");
    if (stride < 1 || x->shape.rank != 3 || weight->shape.rank != 3 || in[2] != filters[2] ||
        in[1] < filters[1])
        return misfit(algebra, x, weight);
    struct dense_tensor y =
        dense_new(algebra, SHAPE(in[0], (in[1] - filters[1]) / stride + 1, filters[0]));
    FOR_ELEMENTS (i, y) {
        struct place out = place_of(&y, i);
        for (int64_t tap = 0; tap < filters[1]; tap++)
            for (int64_t c = 0; c < filters[2]; c++) {
                struct place pixel = {{out.at[0], out.at[1] * stride + tap, c}};
                add_product(algebra, &y.elements[i], element_at(x, pixel, 3),
                            element_at(weight, (struct place){{out.at[2], tap, c}}, 3));
            }
    }
    return y;
}
