/* The transforms of Winograd's F(4x4, 3x3), on a vector of channels: see kernels.h. */
#include "ops/gemm/vector/upcoming.h"

/* The points are 0, ±NEAR, ±FAR and infinity. These round far less than the usual 1 and 2. */
#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* G divides by these: the product of a point's distances from the others. */
#define AT_ZERO (1 / (NEAR2 * FAR2))
#define AT_NEAR (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define AT_FAR (1 / (2 * FAR2 * (FAR2 - NEAR2)))

/* The values at the six points, from the even and odd parts at the two pairs. */
VECTOR_INLINE void set_points(floats *r, floats zero, floats near_even, floats near_odd,
                              floats far_even, floats far_odd, floats infinity)
{
    r[0] = zero;
    r[1] = near_even + near_odd;
    r[2] = near_even - near_odd;
    r[3] = far_even + far_odd;
    r[4] = far_even - far_odd;
    r[5] = infinity;
}

VECTOR_INLINE void transform_line(enum transform transform, const floats *d, floats *r)
{
    floats near_sum = d[1] + d[2], near_gap = d[1] - d[2];
    floats far_sum = d[3] + d[4], far_gap = d[3] - d[4];
    switch (transform) {
    case FROM_PATCH:
        set_points(r, NEAR2 * FAR2 * d[0] + (d[4] - (NEAR2 + FAR2) * d[2]), d[4] - FAR2 * d[2],
                   NEAR * (d[3] - FAR2 * d[1]), d[4] - NEAR2 * d[2], FAR * (d[3] - NEAR2 * d[1]),
                   NEAR2 * FAR2 * d[1] + (d[5] - (NEAR2 + FAR2) * d[3]));
        break;
    case FROM_WINDOW:
        set_points(r, AT_ZERO * d[0], AT_NEAR * (d[0] + NEAR2 * d[2]), AT_NEAR * NEAR * d[1],
                   AT_FAR * (d[0] + FAR2 * d[2]), AT_FAR * FAR * d[1], d[2]);
        break;
    case TO_WINDOW:
        r[0] = AT_ZERO * d[0] + AT_NEAR * near_sum + AT_FAR * far_sum;
        r[1] = AT_NEAR * NEAR * near_gap + AT_FAR * FAR * far_gap;
        r[2] = d[5] + AT_NEAR * NEAR2 * near_sum + AT_FAR * FAR2 * far_sum;
        break;
    case FROM_SQUARE:
        set_points(r, d[0], d[0] + NEAR2 * d[2], NEAR * (d[1] + NEAR2 * d[3]), d[0] + FAR2 * d[2],
                   FAR * (d[1] + FAR2 * d[3]), d[3]);
        break;
    default:
        r[0] = d[0] + near_sum + far_sum;
        r[1] = NEAR * near_gap + FAR * far_gap;
        r[2] = NEAR2 * near_sum + FAR2 * far_sum;
        r[3] = d[5] + NEAR2 * NEAR * near_gap + FAR2 * FAR * far_gap;
        break;
    }
}

#define EACH_OF(i, count)                                                                          \
    IN_REGISTERS                                                                                   \
    for (int64_t(i) = 0; (i) < (count); (i)++)

/* One vector of channels of one grid. */
struct place {
    int64_t offset; /* of its first pixel */
    float *points;
    int64_t channel, lanes;
    unsigned columns;     /* a bit for each that is not padding */
    int64_t points_ahead; /* from its points to those to fetch, or 0 */
};

VECTOR_INLINE floats load_lanes(const float *from, int64_t lanes)
{
    return lanes == LANES ? load_floats(from) : load_part(from, lanes);
}

/* With one column of the points. */
VECTOR_INLINE void fetch_ahead(const struct transformation *work, struct place at,
                               struct fetcher *fetcher)
{
    fetch_turn(fetcher);
    if (at.points_ahead) {
        EACH_OF(i, PATCH)
        __builtin_prefetch(at.points + at.points_ahead + i * work->points.point_step, 0, 2);
    }
}

/* One grid of `side` by `side`: along its rows, and then along its columns. */
VECTOR_INLINE void grid_to_points(enum transform transform, int side, bool maps,
                                  const struct transformation *work, struct place at,
                                  struct fetcher *fetcher)
{
    floats halfway[PATCH][PATCH], d[PATCH] = {{0}}, r[PATCH];
    floats mean = {0}, factor = mean + 1, shift = {0};
    struct clamp clamp = NO_CLAMP;
    if (maps)
        clamp = (struct clamp){work->prologue->activation.alpha, work->prologue->activation.beta};
    if (maps && work->prologue->mean) {
        mean = load_lanes(work->prologue->mean + at.channel, at.lanes);
        factor = load_lanes(work->prologue->factor + at.channel, at.lanes);
        shift = load_lanes(work->prologue->shift + at.channel, at.lanes);
    }
    ROLLED
    for (int row = 0; row < side; row++, at.offset += work->row_step) {
        unsigned inside = row >= work->rows.first && row < work->rows.end ? at.columns : 0;
        EACH_OF(i, side)
        {
            d[i] = (floats){0};
            if (transform == FROM_WINDOW || __builtin_expect(inside >> i & 1, 1)) {
                floats x = load_lanes(work->grids + (at.offset + i * work->column_step), at.lanes);
                d[i] = maps ? clamp_floats((x - mean) * factor + shift, clamp) : x;
            }
        }
        transform_line(transform, d, r);
        EACH_OF(i, PATCH)
        halfway[i][row] = r[i];
    }
    ROLLED
    for (int column = 0; column < PATCH; column++) {
        fetch_ahead(work, at, fetcher);
        EACH_OF(i, side)
        d[i] = halfway[column][i];
        transform_line(transform, d, r);
        EACH_OF(i, PATCH)
        store_floats(at.points + i * work->points.point_step, r[i]);
        at.points += PATCH * work->points.point_step;
    }
}

/* The reverse. Its padding is only ever after the last row and column. */
VECTOR_INLINE void points_to_grid(enum transform transform, int side,
                                  const struct transformation *work, struct place at,
                                  struct fetcher *fetcher)
{
    floats halfway[PATCH][PATCH], d[PATCH], r[PATCH];
    ROLLED
    for (int column = 0; column < PATCH; column++, at.points += PATCH * work->points.point_step) {
        fetch_ahead(work, at, fetcher);
        EACH_OF(i, PATCH)
        d[i] = load_floats(at.points + i * work->points.point_step);
        transform_line(transform, d, r);
        EACH_OF(i, side)
        halfway[i][column] = r[i];
    }
    ROLLED
    for (int64_t row = 0; row < work->rows.end; row++, at.offset += work->row_step) {
        transform_line(transform, halfway[row], r);
        EACH_OF(i, side)
        {
            if (transform == TO_SQUARE && !(at.columns >> i & 1))
                continue;
            float *to = work->grids + (at.offset + i * work->column_step);
            floats sum = work->accumulate ? load_lanes(to, at.lanes) + r[i] : r[i];
            if (at.lanes == LANES)
                store_floats(to, sum);
            else
                store_part(to, sum, at.lanes);
        }
    }
}

VECTOR_INLINE void transform_vector(enum transform transform, int side,
                                    const struct transformation *work, struct place at,
                                    struct fetcher *fetcher)
{
    if (transform == TO_SQUARE || transform == TO_WINDOW)
        points_to_grid(transform, side, work, at, fetcher);
    else if (transform == FROM_PATCH && work->prologue)
        grid_to_points(transform, side, true, work, at, fetcher);
    else
        grid_to_points(transform, side, false, work, at, fetcher);
}

VECTOR_INLINE void transform_grids(enum transform transform, int side, struct transformation work)
{
    struct fetcher fetcher =
        fetcher_of(work.upcoming, work.count * ceil_div(work.channels, LANES) * PATCH);
    for (int64_t i = 0; i < work.count; i++) {
        int64_t first = MIN(MAX(work.columns.first - i * SQUARE, 0), side);
        int64_t end = MIN(MAX(work.columns.end - i * SQUARE, first), side);
        for (int64_t c = 0; c < work.channels; c += LANES) {
            bool fetches = work.fetches_points && c % LINE_CHANNELS == 0;
            struct place at = {
                work.origin + i * work.grid_step + c, points_at(&work.points, i, c),     c, LANES,
                (1U << end) - (1U << first),          fetches ? work.points.row_step : 0};
            /* The usual case is compiled apart, with a constant count of lanes. */
            if (c + LANES <= work.channels) {
                transform_vector(transform, side, &work, at, &fetcher);
            } else {
                at.lanes = work.channels - c;
                transform_vector(transform, side, &work, at, &fetcher);
            }
        }
    }
}

#define TRANSFORM_KERNEL(name, transform, side)                                                    \
    UNCHECKED TARGET static void name(const struct transformation *work)                           \
    {                                                                                              \
        transform_grids(transform, side, *work);                                                   \
    }

TRANSFORM_KERNEL(from_patch, FROM_PATCH, PATCH)
TRANSFORM_KERNEL(from_window, FROM_WINDOW, 3)
TRANSFORM_KERNEL(to_window, TO_WINDOW, 3)
TRANSFORM_KERNEL(from_square, FROM_SQUARE, SQUARE)
TRANSFORM_KERNEL(to_square, TO_SQUARE, SQUARE)
