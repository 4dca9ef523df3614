/* The transforms of Winograd's F(4x4, 3x3), on a vector of channels: see kernels.h. */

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

/* One grid of `side` by `side`: along its rows, and then along its columns. */
VECTOR_INLINE void grid_to_points(enum transform transform, int side,
                                  const struct transformation *work, const float *grid,
                                  float *points, int64_t lanes)
{
    floats halfway[PATCH][PATCH], d[PATCH] = {{0}}, r[PATCH];
    ROLLED
    for (int row = 0; row < side; row++, grid += work->row_step) {
        /* Weights are the one kind of grid that is read where it lies, and not from a stage. */
        EACH_OF(i, side)
        d[i] = transform == FROM_WINDOW && lanes < LANES
                   ? load_part(grid + i * work->column_step, lanes)
                   : load_floats(grid + i * work->column_step);
        transform_line(transform, d, r);
        EACH_OF(i, PATCH)
        halfway[i][row] = r[i];
    }
    ROLLED
    for (int column = 0; column < PATCH; column++) {
        EACH_OF(i, side)
        d[i] = halfway[column][i];
        transform_line(transform, d, r);
        EACH_OF(i, PATCH)
        store_floats(points + i * work->points.point_step, r[i]);
        points += PATCH * work->points.point_step;
    }
}

/* The reverse. It writes the first `rows` and `columns` of the grid. */
VECTOR_INLINE void points_to_grid(enum transform transform, int side,
                                  const struct transformation *work, float *grid,
                                  const float *points, int64_t lanes, int64_t columns)
{
    floats halfway[PATCH][PATCH], d[PATCH], r[PATCH];
    ROLLED
    for (int column = 0; column < PATCH; column++, points += PATCH * work->points.point_step) {
        EACH_OF(i, PATCH)
        d[i] = load_floats(points + i * work->points.point_step);
        transform_line(transform, d, r);
        EACH_OF(i, side)
        halfway[i][column] = r[i];
    }
    ROLLED
    for (int64_t row = 0; row < work->rows; row++, grid += work->row_step) {
        transform_line(transform, halfway[row], r);
        EACH_OF(i, side)
        {
            float *to = grid + i * work->column_step;
            if (i < columns && lanes == LANES)
                store_floats(to, work->accumulate ? load_floats(to) + r[i] : r[i]);
            else if (i < columns)
                store_part(to, work->accumulate ? load_part(to, lanes) + r[i] : r[i], lanes);
        }
    }
}

VECTOR_INLINE void transform_grids(enum transform transform, int side, struct transformation work)
{
    for (int64_t i = 0; i < work.count; i++) {
        for (int64_t c = 0; c < work.channels; c += LANES) {
            float *grid = work.grids + i * work.grid_step + c;
            float *points = points_at(&work.points, i, c);
            int64_t lanes = MIN(work.channels - c, LANES);
            if (transform == TO_SQUARE || transform == TO_WINDOW)
                points_to_grid(transform, side, &work, grid, points, lanes,
                               transform == TO_SQUARE ? work.columns - i * SQUARE : side);
            else
                grid_to_points(transform, side, &work, grid, points, lanes);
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
