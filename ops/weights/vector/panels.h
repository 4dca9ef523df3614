/* Turning decoded rows into a panel, and multiplying by panels: see kernels.h. */

#define TILE_COLUMNS ((int64_t)TILE_VECTORS * LANES)
#define LINE_FLOATS 16

_Static_assert(TILE_ROWS <= STAGE_ROWS && PANEL_WIDTH % TILE_COLUMNS == 0, "a tile fits both");

/* Each four lanes hold a square of 4 x 4, so no element has to cross into another four. */
TARGET static void transpose(const float *stage, int64_t depth, float *panel)
{
    for (int64_t k = 0; k < depth; k += 4) {
        UNROLLED
        for (int64_t row = 0; row < STAGE_ROWS; row += LANES) {
            floats rows[4];
            UNROLLED
            for (int64_t i = 0; i < 4; i++)
                rows[i] = load_quads(stage + (row + i) * MAX_DEPTH + k, INT64_C(4) * MAX_DEPTH);
            floats even[] = {zip_low(rows[0], rows[2]), zip_high(rows[0], rows[2])};
            floats odd[] = {zip_low(rows[1], rows[3]), zip_high(rows[1], rows[3])};
            UNROLLED
            for (int64_t i = 0; i < 2; i++) {
                float *line = panel + (k + 2 * i) * PANEL_WIDTH + row;
                store_floats(line, zip_low(even[i], odd[i]));
                store_floats(line + PANEL_WIDTH, zip_high(even[i], odd[i]));
            }
        }
    }
}

/* For the last columns, which fill less than a tile. */
TARGET static void store_part(const struct panel_product *product, const float *sums, int rows,
                              float *c, int64_t columns)
{
    for (int row = 0; row < rows; row++, c += product->c_stride, sums += TILE_COLUMNS)
        for (int64_t i = 0; i < columns; i++)
            c[i] = product->accumulate ? c[i] + sums[i] : sums[i];
}

/* `rows` is a constant, so that the sums are registers. The rows of A are on the stage. */
VECTOR_INLINE void multiply_tile(const struct panel_product *product, int rows, const float *panel,
                                 float *c, int64_t columns)
{
    int64_t c_stride = product->c_stride;
    floats sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        for (int64_t i = 0; i < TILE_COLUMNS; i += LINE_FLOATS)
            __builtin_prefetch(c + row * c_stride + i, 1);
        UNROLLED
        for (int i = 0; i < TILE_VECTORS; i++)
            sums[row][i] = (floats){0};
    }
    const float *a = product->stage, *end = a + product->depth;
    _Pragma("GCC unroll 2") for (; a < end; a++, panel += PANEL_WIDTH)
    {
        floats weights[TILE_VECTORS];
        UNROLLED
        for (int64_t i = 0; i < TILE_VECTORS; i++)
            weights[i] = load_floats(panel + i * LANES);
        UNROLLED
        for (int64_t row = 0; row < rows; row++) {
            UNROLLED
            for (int i = 0; i < TILE_VECTORS; i++)
                sums[row][i] += weights[i] * a[row * MAX_DEPTH];
        }
    }
    float part[TILE_ROWS * TILE_COLUMNS];
    bool is_full = columns >= TILE_COLUMNS, adds = is_full && product->accumulate;
    float *to = is_full ? c : part;
    UNROLLED
    for (int row = 0; row < rows; row++, to += is_full ? c_stride : TILE_COLUMNS) {
        UNROLLED
        for (int64_t i = 0; i < TILE_VECTORS; i++)
            store_floats(to + i * LANES,
                         adds ? load_floats(to + i * LANES) + sums[row][i] : sums[row][i]);
    }
    if (!is_full)
        store_part(product, part, rows, c, columns);
}

/*
 * Some rows of A, by all the panels. They are copied first, since rows that lie a power of two
 * apart would evict each other from the cache. The next ones are fetched meanwhile.
 */
VECTOR_INLINE void multiply_rows(const struct panel_product *product, int64_t first, int rows)
{
    const float *a = product->a + first * product->a_stride;
    for (int64_t row = 0; row < rows; row++)
        memcpy(product->stage + row * MAX_DEPTH, a + row * product->a_stride,
               (size_t)product->depth * sizeof *a);
    int64_t next = rows, end = MIN(rows + TILE_ROWS, product->rows - first);
    int64_t share = ceil_div(TILE_ROWS, ceil_div(product->columns, TILE_COLUMNS));
    for (int64_t column = 0; column < product->columns; column += TILE_COLUMNS) {
        for (int64_t last = MIN(next + share, end); next < last; next++)
            for (int64_t k = 0; k < product->depth; k += LINE_FLOATS)
                __builtin_prefetch(a + next * product->a_stride + k, 0, 2);
        const float *panel = product->panels + column / PANEL_WIDTH * product->panel_step;
        multiply_tile(product, rows, panel + column % PANEL_WIDTH,
                      product->c + first * product->c_stride + column, product->columns - column);
    }
}

TARGET static void multiply(const struct panel_product *product)
{
    int64_t row = 0;
    for (; row + TILE_ROWS <= product->rows; row += TILE_ROWS)
        multiply_rows(product, row, TILE_ROWS);
    for (; row + 4 <= product->rows; row += 4)
        multiply_rows(product, row, 4);
    for (; row < product->rows; row++)
        multiply_rows(product, row, 1);
}

TARGET static void finish(const struct epilogue *epilogue, float *c, struct block rows,
                          struct block columns)
{
    epilogue_apply(epilogue, c, rows, columns);
}
