/* When the shape of a sample in a file is the one that a model asks for. */
#include "data/binding/data.h"

#include "base/sizes.h"

struct shape sample_shape(const struct shape *shape)
{
    struct shape sample = {MAX(shape->rank - 1, 0)};
    for (int axis = 0; axis < sample.rank; axis++)
        sample.dims[axis] = shape->dims[axis + 1];
    return sample;
}

/* Pairs the first `given_rank` and `wanted_rank` axes off, from the last. */
static bool align(const struct shape *given, int given_rank, struct shape *wanted, int wanted_rank)
{
    if (!given_rank && !wanted_rank)
        return true;
    int64_t have = given_rank ? given->dims[given_rank - 1] : 0;
    int64_t want = wanted_rank ? wanted->dims[wanted_rank - 1] : 0;
    if (have && (want == have || want == OPEN_DIM) &&
        align(given, given_rank - 1, wanted, wanted_rank - 1)) {
        wanted->dims[wanted_rank - 1] = have;
        return true;
    }
    if (have == 1 && align(given, given_rank - 1, wanted, wanted_rank))
        return true;
    if (want == 1)
        return align(given, given_rank, wanted, wanted_rank - 1);

    /* Of the open axes only the first may be missing: the channels of a grey image. */
    if (want == OPEN_DIM && wanted_rank == 1 && wanted->rank > 2 && !given_rank) {
        wanted->dims[0] = 1;
        return true;
    }
    return false;
}

static bool is_flat(const struct shape *shape)
{
    int long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        long_axes += shape->dims[axis] != 1;
    return long_axes <= 1;
}

bool sample_fits(const struct shape *given, struct shape *wanted)
{
    if (align(given, given->rank, wanted, wanted->rank))
        return true;
    return shape_is_valid(wanted) && (is_flat(given) || is_flat(wanted)) &&
           shape_elements(given) == shape_elements(wanted);
}

bool sample_fits_rotated(const struct shape *given, const struct shape *wanted, bool to_front)
{
    if (given->rank != 3)
        return false;
    const int64_t *dims = given->dims;
    struct shape rotated =
        to_front ? SHAPE(dims[2], dims[0], dims[1]) : SHAPE(dims[1], dims[2], dims[0]);
    struct shape filled = *wanted;
    return sample_fits(&rotated, &filled);
}
