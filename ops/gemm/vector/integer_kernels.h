/*
 * The inner loops in 8-bit integers, once for each kind of dot product. Their one source is
 * integer_tiles.h, which a file includes after its primitives (lanes.h) and:
 *
 *   CODED_ROWS, CODED_VECTORS   the part of C that stays in registers
 *   WEIGHT_LEVELS               the largest code of a weight
 *   WEIGHT_OFFSET               added to each, where the instruction wants them unsigned; or 0
 *   ints, larger(), largest_lane(), lane_sum(), rounded(), narrow()
 *   dot_add()     adds to each lane four products, with one of four quads of codes
 *   group_dots()  lanes that add up to the product of a stored group's codes with 32 others
 */
#ifndef OPS_GEMM_VECTOR_INTEGER_KERNELS_H
#define OPS_GEMM_VECTOR_INTEGER_KERNELS_H

#include "ops/gemm/vector/upcoming.h"

/* Of the depth: what shares a scale, what it is padded to, and the most in a slab. */
#define CODED_DEPTH 128
#define CODED_STEP 16
#define CODED_MAX_DEPTH 768
#define CODED_TURN_DEPTH 64

#define CODED_MAX_ROWS 12
#define CODED_STRIDE (CODED_MAX_DEPTH + LINE_BYTES)

/* One group of a panel's depth. The last may end early. */
struct coded_group {
    float scales[PANEL_WIDTH];
    uint8_t codes[CODED_DEPTH / 4][PANEL_WIDTH][4];
};

/* Rows of A. A sum that starts at its `starts` loses what WEIGHT_OFFSET adds to it. */
struct coded_strip {
    int8_t codes[CODED_MAX_ROWS][CODED_STRIDE];
    float scales[CODED_MAX_DEPTH / CODED_DEPTH][CODED_MAX_ROWS];
    int32_t starts[CODED_MAX_DEPTH / CODED_DEPTH][CODED_MAX_ROWS];
};

/* C [rows, columns] = one strip times the panels, added to C if `accumulate`. */
struct coded_product {
    int64_t rows, columns, depth;
    const struct coded_strip *strip;
    const float *panels;
    float *c;
    int64_t panel_step, c_stride;
    bool accumulate;
    struct fetcher *next_rows, next_slab;
};

/* The part of a row of A that meets one stored group. `sum` is of the floats. */
struct coded_input {
    int8_t codes[GROUP_ELEMENTS];
    float scale, sum;
};

struct integer_kernels {
    const char *name;
    int64_t strip_rows, tile_columns;
    /* From a panel of floats, whose depth is a multiple of CODED_STEP. */
    void (*quantize_group)(const float *panel, int64_t depth, struct coded_group *group);
    /* The scales include `alpha`. */
    void (*quantize_strip)(const float *a, int64_t stride, int64_t rows, int64_t depth, float alpha,
                           struct coded_strip *strip);
    void (*multiply)(struct coded_product *product);
    void (*quantize_row)(const float *x, int64_t groups, struct coded_input *coded);
    /* The sum of x times the first row's groups, which are of a quantized type. */
    float (*dot)(const struct decoding *decoding, const struct coded_input *x);
};

extern const struct integer_kernels integer_kernels_baseline, integer_kernels_sdot,
    integer_kernels_avx2, integer_kernels_vnni;

#define INTEGER_KERNELS(name)                                                                      \
    {                                                                                              \
        name, CODED_ROWS, CODED_COLUMNS, quantize_group, quantize_strip, multiply_codes,           \
            quantize_row, dot_codes                                                                \
    }

/* The best that this processor has, within that set. */
const struct integer_kernels *integer_kernels_for(enum instruction_set isa);

#endif
