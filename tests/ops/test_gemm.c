/*
 * The packed kernels against plain sums, on each instruction set, at shapes that end inside a tile,
 * a panel and a range of the depth. Sanitizers do not look into the tiles, so every operand ends at
 * a page that cannot be read, and the gaps between the rows of C must stay as they were.
 */
#include "base/random.h"
#include "ops/gemm/gemm.h"
#include "tests/support/test.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define GAP 3
#define MAX_OPERANDS 32

enum variant {
    A_TRANSPOSED = 1,
    B_TRANSPOSED = 2,
    ACCUMULATES = 4,
    WITH_EPILOGUE = 8,
    WITH_THIN = 16,
    IN_INTEGERS = 32,
    WITH_FRACTIONS = 64,
};

struct trial {
    int64_t m, k, widths[GEMM_MAX_JOINED];
    int variant;
    enum dtype stored; /* DTYPE_NONE is a plain B */

    struct gemm parts[GEMM_MAX_JOINED];
    struct epilogue epilogues[GEMM_MAX_JOINED];
    float *before[GEMM_MAX_JOINED], *wanted[GEMM_MAX_JOINED];
    int count, mapping_count;
    struct {
        char *start;
        size_t bytes;
    } mappings[MAX_OPERANDS];
};

static void *guarded(struct trial *trial, size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = round_up(bytes, page);
    char *start =
        mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED && mprotect(start + room, page, PROT_NONE) == 0 &&
            trial->mapping_count < MAX_OPERANDS);
    trial->mappings[trial->mapping_count].start = start;
    trial->mappings[trial->mapping_count++].bytes = room + page;
    return start + room - bytes;
}

static int64_t span_of(int64_t rows, int64_t columns, int64_t stride)
{
    return rows && columns ? (rows - 1) * stride + columns : 0;
}

/* Small whole numbers make every sum exact, in whatever order it is taken. */
static float *numbers(struct trial *trial, int64_t rows, int64_t columns, int64_t stride, int most)
{
    int64_t count = span_of(rows, columns, stride);
    float *values = guarded(trial, (size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        float draw = 2 * random_uniform((uint64_t)trial->mapping_count, (uint64_t)i) - 1;
        values[i] = trial->variant & WITH_FRACTIONS ? draw : rintf(draw * (float)most);
    }
    return values;
}

static float element(const float *matrix, int64_t stride, bool transposed, int64_t row,
                     int64_t column)
{
    return matrix[transposed ? column * stride + row : row * stride + column];
}

static float plain_element(const struct gemm *gemm, int64_t row, int64_t column, float before)
{
    const struct thin_product *thin = &gemm->thin;
    double sum = 0;
    for (int64_t k = 0; k < gemm->k; k++)
        sum += (double)element(gemm->a, gemm->a_stride, gemm->a_transposed, row, k) *
               element(gemm->b, gemm->b_stride, gemm->b_transposed, k, column);
    for (int64_t k = 0; k < thin->k; k++)
        sum += (double)thin->scale * thin->a[row * thin->a_stride + k] *
               element(thin->b, thin->b_stride, thin->b_transposed, k, column);
    sum = gemm->alpha * sum + (gemm->accumulate ? before : 0);
    const struct epilogue *epilogue = gemm->epilogue;
    if (!epilogue)
        return (float)sum;
    sum += epilogue->bias[column] + epilogue->residual[row * epilogue->stride + column];
    return clamped((float)sum, epilogue->clamp);
}

/* `b` becomes what the stored matrix decodes to. */
static void store_b(struct trial *trial, struct gemm *gemm, float *b, int64_t count)
{
    void *stored = guarded(trial, dtype_span_bytes(trial->stored, (uint64_t)count));
    dtype_convert(trial->stored, stored, DTYPE_F32, b, (size_t)count);
    dtype_convert(DTYPE_F32, b, trial->stored, stored, (size_t)count);
    gemm->stored = (struct stored_matrix){
        trial->stored, stored, (int64_t)dtype_span_bytes(trial->stored, (uint64_t)gemm->b_stride)};
}

static void add_part(struct trial *trial, const float *a, int64_t a_stride)
{
    int variant = trial->variant, part = trial->count++;
    int64_t m = trial->m, n = trial->widths[part], k = trial->k, rank = 5 + k % 3 * 16;
    struct gemm *gemm = &trial->parts[part];
    *gemm = (struct gemm){m,
                          n,
                          k,
                          a,
                          .a_stride = a_stride,
                          .c_stride = n + GAP,
                          .a_transposed = variant & A_TRANSPOSED,
                          .b_transposed = variant & B_TRANSPOSED,
                          .accumulate = variant & ACCUMULATES,
                          .alpha = variant & ACCUMULATES ? -2 : 1,
                          .in_integers = variant & IN_INTEGERS};
    int64_t rows = gemm->b_transposed ? n : k, columns = gemm->b_transposed ? k : n;
    gemm->b_stride = columns + (trial->stored ? 0 : GAP);
    float *b = numbers(trial, rows, columns, gemm->b_stride, 1);
    gemm->b = b;
    if (trial->stored)
        store_b(trial, gemm, b, rows * columns);
    if (variant & WITH_THIN)
        gemm->thin = (struct thin_product){rank,
                                           numbers(trial, m, rank, rank + GAP, 3),
                                           numbers(trial, n, rank, rank, 3),
                                           rank + GAP,
                                           part % 2 ? n : rank,
                                           0.5F,
                                           part % 2 == 0};
    if (variant & WITH_EPILOGUE) {
        trial->epilogues[part] = (struct epilogue){
            numbers(trial, 1, n, n, 9), numbers(trial, m, n, n, 9), {-20, 900}, n};
        gemm->epilogue = &trial->epilogues[part];
    }
    int64_t span = span_of(m, n, gemm->c_stride);
    gemm->c = guarded(trial, (size_t)span * sizeof(float));
    trial->before[part] = numbers(trial, 2, span, span, 9);
    trial->wanted[part] = trial->before[part] + span;
    for (int64_t i = 0; i < span; i++) {
        int64_t column = i % gemm->c_stride;
        float before = trial->before[part][i];
        trial->wanted[part][i] =
            column < n ? plain_element(gemm, i / gemm->c_stride, column, before) : before;
    }
}

/* With 127 in every group of A, and no weight beyond 1, rounding to 8 bits changes nothing. */
static void prepare(struct trial *trial)
{
    bool is_transposed = trial->variant & A_TRANSPOSED, is_coded = trial->variant & IN_INTEGERS;
    int64_t rows = is_transposed ? trial->k : trial->m;
    int64_t columns = is_transposed ? trial->m : trial->k, stride = columns + GAP;
    float *a = numbers(trial, rows, columns, stride, is_coded ? 127 : 4);
    for (int64_t row = 0; row < rows && is_coded && !(trial->variant & WITH_FRACTIONS); row++)
        for (int64_t column = 0; column < columns; column += 32)
            a[row * stride + column] = row % 2 ? 127 : -127;
    while (trial->count < GEMM_MAX_JOINED && trial->widths[trial->count])
        add_part(trial, a, stride);
}

/* The norm of the error, against that of the result. */
static double run(struct trial *trial, enum instruction_set isa, struct pool *pool)
{
    double error = 0, size = 1e-30;
    for (int i = 0; i < trial->count; i++)
        memcpy(trial->parts[i].c, trial->before[i],
               (size_t)(trial->wanted[i] - trial->before[i]) * sizeof(float));
    gemm_run_joined(trial->parts, trial->count, isa, pool);
    for (int i = 0; i < trial->count; i++) {
        for (int64_t at = 0; at < trial->wanted[i] - trial->before[i]; at++) {
            double wanted = trial->wanted[i][at], difference = trial->parts[i].c[at] - wanted;
            error += difference * difference;
            size += wanted * wanted;
        }
    }
    return sqrt(error / size);
}

static void release(struct trial *trial)
{
    for (int i = 0; i < trial->mapping_count; i++)
        munmap(trial->mappings[i].start, trial->mappings[i].bytes);
}

/* Without a pool, the panels are on the stack. */
static void check(struct trial trial, struct pool *pool, double least_error, double most_error)
{
    prepare(&trial);
    for (int isa = ISA_BASELINE; isa <= (int)simd_best(); isa++) {
        double error = run(&trial, isa, trial.variant & ACCUMULATES ? pool : NULL);
        CHECK(error >= least_error && error <= most_error,
              "%lld x %lld x %lld, variant %d, %s: the error is %g", (long long)trial.m,
              (long long)trial.widths[0], (long long)trial.k, trial.variant, simd_name(isa), error);
    }
    release(&trial);
}

static struct pool *three_threads(void)
{
    struct pool *pool;
    REQUIRE_OK(pool_create(3, NULL, &pool, &test_error));
    return pool;
}

static void plain_products(void)
{
    static const int64_t shapes[][3] = {{1, 1, 1},    {2, 33, 70},   {4, 64, 35},   {8, 416, 165},
                                        {3, 7, 0},    {13, 16, 259}, {23, 49, 18},  {53, 97, 5},
                                        {20, 5, 269}, {7, 8, 513},   {12, 601, 256}};
    struct pool *pool = three_threads();
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (int bits = 0; bits < 4; bits++) {
            int extras = (int)(i + (size_t)bits) % 4 * ACCUMULATES;
            check((struct trial){shapes[i][0], shapes[i][2], {shapes[i][1]}, bits | extras}, pool,
                  0, 0);
        }
    pool_destroy(pool);
}

static void check_joined(int variant, double most_error)
{
    static const struct trial trials[] = {
        {1, 96, {45, 7, 64}}, {3, 70, {33, 9}}, {14, 250, {70, 31, 33}}, {5, 901, {17}},
        {25, 131, {96, 20}},  {6, 256, {290}},  {13, 33, {1, 2, 3}},     {2, 1570, {3, 34}}};
    struct pool *pool = three_threads();
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        for (int bits = 0; bits < 4; bits++) {
            struct trial trial = trials[i];
            trial.variant = variant | (bits % 2 ? B_TRANSPOSED : 0) | (bits / 2 ? WITH_THIN : 0) |
                            (int)(i + (size_t)bits) % 4 * ACCUMULATES;
            trial.stored = i % 2 ? DTYPE_F32 : DTYPE_BF16;
            check(trial, pool, 0, most_error);
        }
    pool_destroy(pool);
}

static void joined_products_with_thin_ones(void)
{
    check_joined(0, 0);
}

/* Only the scales are rounded here. */
static void integers_sum_exactly(void)
{
    check_joined(IN_INTEGERS, 2e-6);
}

/* A uniform number loses 0.4% at 8 bits, and twice that at the 7 that weights have with AVX2. */
static void integers_round_to_eight_bits(void)
{
    for (int64_t m = 1; m < 20; m *= 4)
        for (int bits = 0; bits <= B_TRANSPOSED; bits += B_TRANSPOSED)
            check((struct trial){m, 288, {64, 96}, IN_INTEGERS | WITH_FRACTIONS | bits, DTYPE_Q8_0},
                  NULL, 0.002, 0.011);
}

/* A run that diverges must still be seen to. */
static void integers_keep_what_is_not_finite(void)
{
    for (int64_t m = 2; m < 10; m *= 3) {
        struct trial trial = {m, 160, {32}, IN_INTEGERS | B_TRANSPOSED, DTYPE_Q8_0};
        prepare(&trial);
        const struct gemm *gemm = trial.parts;
        float *a = (float *)gemm->a;
        for (int i = 0; i < 2 * ((int)simd_best() + 1); i++) {
            a[141] = i % 2 ? NAN : -INFINITY;
            memset(a + gemm->a_stride, 0, (size_t)gemm->k * sizeof *a);
            run(&trial, i / 2, NULL);
            CHECK(!isfinite(gemm->c[7]) && gemm->c[gemm->c_stride + 7] == 0, "%s gives %g and %g",
                  simd_name(i / 2), gemm->c[7], gemm->c[gemm->c_stride + 7]);
        }
        release(&trial);
    }
}

/* So a budget, which may take threads away, cannot change a product. */
static void threads_change_no_bit(void)
{
    struct pool *pool = three_threads();
    for (int variant = 0; variant <= IN_INTEGERS; variant += IN_INTEGERS) {
        struct trial trial = {
            38, 300, {50, 21}, variant | WITH_FRACTIONS | WITH_THIN | WITH_EPILOGUE, DTYPE_F16};
        prepare(&trial);
        double alone = run(&trial, simd_best(), NULL);
        CHECK(run(&trial, simd_best(), pool) == alone && alone > 0, "variant %d", variant);
        release(&trial);
    }
    pool_destroy(pool);
}

TEST_MAIN(TEST(plain_products), TEST(joined_products_with_thin_ones), TEST(integers_sum_exactly),
          TEST(integers_round_to_eight_bits), TEST(integers_keep_what_is_not_finite),
          TEST(threads_change_no_bit))
