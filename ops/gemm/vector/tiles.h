/* The float32 micro-kernel, and the transposition that packs for it: see kernels.h. */
#include "ops/gemm/vector/upcoming.h"

#define TILE_COLUMNS ((int64_t)TILE_VECTORS * LANES)
#define LINE_FLOATS 16

/*
 * With WIDE_ROWS, half of a strip, a whole strip goes over two panels at once in two such tiles.
 * Those load less for each multiplication.
 */
#define WIDE_VECTORS (2 * TILE_VECTORS)

/* Of the depth, between two rounds of fetching. */
#define TURN_DEPTH 16

_Static_assert(PANEL_WIDTH % TILE_COLUMNS == 0, "tiles fill a panel");

/* ---- Transposing ---- */

/* Without it, GCC keeps the address of each load and store of a square on the stack. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

/* Each four lanes hold a square of 4 x 4, so no element has to cross into another four. */
VECTOR_INLINE void transpose_square(const float *from, int64_t from_stride, float *to,
                                    int64_t to_stride)
{
    floats quads[LANES / 4][4];
    IN_REGISTERS
    for (int64_t i = 0; i < 4; i++, from += from_stride) {
        OPAQUE(from);
        IN_REGISTERS
        for (int64_t part = 0; part < LANES / 4; part++)
            quads[part][i] = load_quads(from + 4 * part, 4 * from_stride);
    }
    IN_REGISTERS
    for (int64_t part = 0; part < LANES / 4; part++) {
        const floats *rows = quads[part];
        floats even[] = {zip_low(rows[0], rows[2]), zip_high(rows[0], rows[2])};
        floats odd[] = {zip_low(rows[1], rows[3]), zip_high(rows[1], rows[3])};
        IN_REGISTERS
        for (int64_t i = 0; i < 2; i++, to += 2 * to_stride) {
            OPAQUE(to);
            store_floats(to, zip_low(even[i], odd[i]));
            store_floats(to + to_stride, zip_high(even[i], odd[i]));
        }
    }
}

/* For the edges, which fill less than a square. */
UNCHECKED TARGET static void transpose_part(const float *from, int64_t from_stride, int64_t rows,
                                            int64_t columns, float *to, int64_t to_stride)
{
    float square[LANES * LANES], turned[LANES * LANES];
    for (int64_t row = 0; row < LANES; row++)
        store_floats(square + row * LANES,
                     row < rows ? load_part(from + row * from_stride, columns) : (floats){0});
    transpose_square(square, LANES, turned, LANES);
    for (int64_t column = 0; column < columns; column++)
        store_part(to + column * to_stride, load_floats(turned + column * LANES), rows);
}

UNCHECKED TARGET static void transpose(const float *from, int64_t from_stride, int64_t rows,
                                       int64_t columns, float *to, int64_t to_stride)
{
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t column = 0; column < columns; column += LANES) {
            const float *square = from + row * from_stride + column;
            float *place = to + column * to_stride + row;
            if (row + LANES <= rows && column + LANES <= columns)
                transpose_square(square, from_stride, place, to_stride);
            else
                transpose_part(square, from_stride, MIN(rows - row, LANES),
                               MIN(columns - column, LANES), place, to_stride);
        }
    }
}

/* ---- One tile of C ---- */

struct tile {
    const struct panel_product *product;
    const float *a, *panel;
    int64_t line_step;
    int64_t row, column, rows, columns; /* its place in C, and how much of it lies inside */
    struct fetcher own_fetcher, *shared_fetcher;
};

/* For a tile at the edge, from its sums in memory. */
UNCHECKED TARGET __attribute__((noinline)) static void store_edge(const struct tile *tile,
                                                                  const float *sums)
{
    const struct panel_product *product = tile->product;
    const struct epilogue *epilogue = product->epilogue;
    for (int64_t first = 0; first < tile->columns; first += LANES) {
        int64_t count = MIN(tile->columns - first, LANES), column = tile->column + first;
        for (int64_t i = 0, row = tile->row; i < tile->rows; i++, row++) {
            float *c = product->c + row * product->c_stride + column;
            floats sum = load_floats(sums + i * TILE_COLUMNS + first);
            if (product->accumulate)
                sum += load_part(c, count);
            if (epilogue && epilogue->bias)
                sum += load_part(epilogue->bias + column, count);
            if (epilogue && epilogue->residual)
                sum += load_part(epilogue->residual + row * epilogue->stride + column, count);
            store_part(c, epilogue ? clamp_floats(sum, epilogue->clamp) : sum, count);
        }
    }
}

/* `rows` and `vectors` are constants wherever this is used, so that the sums are registers. */
#define EACH_SUM(row, i)                                                                           \
    IN_REGISTERS                                                                                   \
    for (int64_t row = 0; (row) < rows; (row)++)                                                   \
        IN_REGISTERS                                                                               \
    for (int64_t i = 0; (i) < vectors; (i)++)

VECTOR_INLINE void add_rows(floats sums[][WIDE_VECTORS], int rows, int vectors, const float *from,
                            int64_t stride)
{
    EACH_SUM (row, i)
        sums[row][i] += load_floats(from + row * stride + i * LANES);
}

VECTOR_INLINE void store_tile(const struct tile *tile, floats sums[][WIDE_VECTORS], int rows,
                              int vectors)
{
    const struct panel_product *product = tile->product;
    const struct epilogue *epilogue = product->epilogue;
    if (product->alpha != 1) {
        EACH_SUM (row, i)
            sums[row][i] *= product->alpha;
    }
    float edge[TILE_ROWS * TILE_COLUMNS], *to = edge;
    int64_t stride = TILE_COLUMNS;
    bool is_whole = vectors == WIDE_VECTORS ||
                    (tile->rows == rows && tile->columns == (int64_t)vectors * LANES);
    if (is_whole) {
        stride = product->c_stride;
        to = product->c + tile->row * stride + tile->column;
        if (product->accumulate)
            add_rows(sums, rows, vectors, to, stride);
        if (epilogue && epilogue->bias)
            add_rows(sums, rows, vectors, epilogue->bias + tile->column, 0);
        if (epilogue && epilogue->residual)
            add_rows(sums, rows, vectors,
                     epilogue->residual + tile->row * epilogue->stride + tile->column,
                     epilogue->stride);
        if (epilogue && (epilogue->clamp.low > -INFINITY || epilogue->clamp.high < INFINITY)) {
            EACH_SUM (row, i)
                sums[row][i] = clamp_floats(sums[row][i], epilogue->clamp);
        }
    }
    EACH_SUM (row, i)
        store_floats(to + row * stride + i * LANES, sums[row][i]);
    if (!is_whole)
        store_edge(tile, edge);
}

/*
 * One step of the depth. On the stage, `a` points at four steps in the strip's first row, and this
 * takes one of them. In a transposed A it points at the step itself.
 */
VECTOR_INLINE void multiply_step(floats sums[][WIDE_VECTORS], int rows, int vectors,
                                 bool is_transposed, const float *a, int step, const float *line,
                                 int64_t panel_step)
{
    floats weights[WIDE_VECTORS];
    IN_REGISTERS
    for (int64_t i = 0; i < vectors; i++)
        weights[i] = load_floats(line + i / TILE_VECTORS * panel_step + i % TILE_VECTORS * LANES);
    EACH_SUM (row, i)
        sums[row][i] = is_transposed
                           ? multiply_add_one(sums[row][i], weights[i], a + row)
                           : multiply_add(sums[row][i], weights[i], a + row * STAGE_STRIDE, step);
}

VECTOR_INLINE void fetch_row(const float *row, int vectors)
{
    IN_REGISTERS
    for (int64_t i = 0; i < (int64_t)vectors * LANES; i += LINE_FLOATS)
        __builtin_prefetch(row + i);
}

VECTOR_INLINE void multiply_tile(struct tile *tile, int rows, int vectors, bool is_transposed)
{
    const struct panel_product *product = tile->product;
    const struct epilogue *epilogue = product->epilogue;
    floats sums[TILE_ROWS][WIDE_VECTORS];
    EACH_SUM (row, i)
        sums[row][i] = (floats){0};
    const float *a = tile->a, *line = tile->panel;
    int64_t line_step = vectors == WIDE_VECTORS ? PANEL_WIDTH : tile->line_step;
    int64_t panel_step = product->panel_step, row = tile->row;
    int64_t a_step = is_transposed ? product->a_stride : 0;
    for (int64_t left = product->depth / 4 * 4; left > 0; left -= TURN_DEPTH, row++) {
        if (row < tile->row + tile->rows) {
            fetch_row(product->c + row * product->c_stride + tile->column, vectors);
            if (epilogue && epilogue->residual)
                fetch_row(epilogue->residual + row * epilogue->stride + tile->column, vectors);
        }
        fetch_turn(&tile->own_fetcher);
        fetch_turn(tile->shared_fetcher);
        const float *end = line + MIN(left, TURN_DEPTH) * line_step;
        ROLLED
        for (; line != end; a += is_transposed ? 0 : 4) {
            IN_REGISTERS
            for (int step = 0; step < 4; step++, line += line_step, a += a_step)
                multiply_step(sums, rows, vectors, is_transposed, a, step, line, panel_step);
        }
    }
    ROLLED
    for (int64_t left = product->depth % 4; left > 0; left--, line += line_step) {
        multiply_step(sums, rows, vectors, is_transposed, a, 0, line, panel_step);
        a += is_transposed ? a_step : 1;
    }
    store_tile(tile, sums, rows, vectors);
}

#define TILE_FUNCTIONS(name, rows, vectors)                                                        \
    UNCHECKED TARGET static void name(struct tile *tile)                                           \
    {                                                                                              \
        multiply_tile(tile, rows, vectors, false);                                                 \
    }                                                                                              \
    UNCHECKED TARGET static void name##_transposed(struct tile *tile)                              \
    {                                                                                              \
        multiply_tile(tile, rows, vectors, true);                                                  \
    }

TILE_FUNCTIONS(tile_low, FEW_ROWS, TILE_VECTORS)
TILE_FUNCTIONS(tile_middle, MIDDLE_ROWS, TILE_VECTORS)
TILE_FUNCTIONS(tile_full, TILE_ROWS, TILE_VECTORS)
TILE_FUNCTIONS(tile_narrow, TILE_ROWS, TILE_VECTORS / 2)

/* The least one that covers the tile, and that reads no row outside a transposed A. */
static inline void run_tile(struct tile *tile, bool is_transposed)
{
    static void (*const functions[][2])(struct tile *) = {{tile_low, tile_low_transposed},
                                                          {tile_middle, tile_middle_transposed},
                                                          {tile_full, tile_full_transposed},
                                                          {tile_narrow, tile_narrow_transposed}};
    int kind = (tile->rows > FEW_ROWS) + (tile->rows > MIDDLE_ROWS);
    functions[kind + (kind == 2 && tile->columns <= TILE_COLUMNS / 2)][is_transposed](tile);
}

#if defined(WIDE_ROWS)
_Static_assert(2 * WIDE_ROWS == TILE_ROWS && TILE_COLUMNS == PANEL_WIDTH, "two halves, two panels");

TILE_FUNCTIONS(tile_wide, WIDE_ROWS, WIDE_VECTORS)

/* Takes a whole strip over the pairs of whole, packed panels. Returns the columns that it did. */
static inline int64_t run_wide_tiles(struct tile *tile, struct block rows, bool is_transposed)
{
    const struct panel_product *product = tile->product;
    if (rows.size < TILE_ROWS || tile->line_step != PANEL_WIDTH)
        return 0;
    const float *a = tile->a;
    int64_t pairs = product->columns / (2 * TILE_COLUMNS);
    tile->rows = WIDE_ROWS;
    for (int64_t pair = 0; pair < pairs; pair++) {
        tile->column = pair * 2 * TILE_COLUMNS;
        tile->panel = product->panels + 2 * pair * product->panel_step;
        for (int64_t first = 0; first < TILE_ROWS; first += WIDE_ROWS) {
            tile->row = rows.first + first;
            tile->a = a + first * (is_transposed ? 1 : STAGE_STRIDE);
            (is_transposed ? tile_wide_transposed : tile_wide)(tile);
        }
    }
    tile->a = a;
    return pairs * 2 * TILE_COLUMNS;
}
#endif

/* ---- Strips of rows ---- */

static inline bool fills_tile(int64_t rows)
{
    return rows == TILE_ROWS || rows == MIDDLE_ROWS || rows == FEW_ROWS;
}

/* The rows are copied, since rows that lie a power of two apart would evict each other. */
VECTOR_INLINE void copy_rows(const float *from, int64_t stride, int64_t rows, int64_t count,
                             float scale, float *to)
{
    int64_t whole = count / LANES * LANES;
    for (; rows > 0; rows--, from += stride, to += STAGE_STRIDE) {
        for (int64_t k = 0; k < whole; k += LANES)
            store_floats(to + k, load_floats(from + k) * scale);
        if (whole < count)
            store_floats(to + whole, load_part(from + whole, count - whole) * scale);
    }
}

TARGET static const float *stage_strip(const struct panel_product *product, struct block rows,
                                       float *stage)
{
    if (product->fill) {
        product->fill(product->context, rows, stage);
    } else if (product->a_transposed) {
        transpose(product->a + rows.first, product->a_stride, product->depth, rows.size, stage,
                  STAGE_STRIDE);
    } else {
        const float *a = product->a + rows.first * product->a_stride;
        if (product->a_stride == STAGE_STRIDE && fills_tile(rows.size) && product->depth % 4 == 0 &&
            product->tail.depth == 0)
            return a;
        copy_rows(a, product->a_stride, rows.size, product->depth - product->tail.depth, 1, stage);
    }
    /* Their sums are dropped, but what the stage held could be slow to multiply. */
    for (int64_t row = rows.size; !fills_tile(row); row++)
        memset(stage + row * STAGE_STRIDE, 0, (size_t)product->depth * sizeof *stage);
    return stage;
}

VECTOR_INLINE void multiply_strip(struct tile *tile, struct block rows, bool is_transposed,
                                  float *stage)
{
    const struct panel_product *product = tile->product;
    const struct panel_tail *tail = &product->tail;
    if (tail->depth > 0)
        copy_rows(tail->a + rows.first * tail->stride, tail->stride, rows.size, tail->depth,
                  tail->scale, stage + product->depth - tail->depth);
    int64_t done = 0;
#if defined(WIDE_ROWS)
    done = run_wide_tiles(tile, rows, is_transposed);
#endif
    tile->row = rows.first;
    tile->rows = rows.size;
    for (tile->column = done; tile->column < product->columns; tile->column += TILE_COLUMNS) {
        tile->columns = MIN(product->columns - tile->column, TILE_COLUMNS);
        tile->panel = product->panels + tile->column / PANEL_WIDTH * product->panel_step +
                      tile->column % PANEL_WIDTH;
        run_tile(tile, is_transposed);
    }
    if (product->stored)
        product->stored(product->context, rows);
}

TARGET static void multiply(const struct panel_product *product)
{
    _Alignas(LINE_BYTES) float stage[TILE_ROWS * STAGE_STRIDE];
    struct tile tiles[3], *end = tiles;
    struct fetcher shared;
    int64_t strips = ceil_div(product->rows, TILE_ROWS), turns = 0;
    for (const struct panel_product *one = product; one; one = one->beside) {
        int64_t own = ceil_div(one->columns, TILE_COLUMNS) * ceil_div(one->depth, TURN_DEPTH);
        *end++ = (struct tile){one, .line_step = one->line_step ? one->line_step : PANEL_WIDTH,
                               .own_fetcher = fetcher_of(one->upcoming[0], own * strips),
                               .shared_fetcher = &shared};
        turns += own;
    }
    shared = fetcher_of(product->upcoming[1], turns * strips);
    bool copies = !product->fill && !product->a_transposed && product->a_stride != STAGE_STRIDE;
    for (int64_t row = 0; row < product->rows; row += TILE_ROWS) {
        struct block rows = {row, MIN(product->rows - row, TILE_ROWS)};
        int64_t next = row + TILE_ROWS;
        if (copies && next < product->rows)
            shared = fetcher_of((struct upcoming){product->a + next * product->a_stride,
                                                  MIN(product->rows - next, TILE_ROWS),
                                                  product->depth * (int64_t)sizeof(float),
                                                  product->a_stride * (int64_t)sizeof(float)},
                                turns);
        bool is_transposed = product->a_transposed && fills_tile(rows.size);
        const float *a = is_transposed ? product->a + row : stage_strip(product, rows, stage);
        for (struct tile *tile = tiles; tile < end; tile++) {
            tile->a = a;
            multiply_strip(tile, rows, is_transposed, stage);
        }
    }
}
