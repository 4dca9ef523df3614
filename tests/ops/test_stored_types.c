/* Frozen weights in their stored types: decoding, and the operators that read them. */
#include "base/sizes.h"
#include "graph/slicing/tasks.h"
#include "ops/basic/basic.h"
#include "ops/indexing/indexing.h"
#include "ops/nn/nn.h"
#include "ops/port.h"
#include "ops/weights/dequantize.h"
#include "ops/weights/weights.h"
#include "tests/support/evaluate.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <string.h>

#define FIXTURE_ELEMENTS 512

static const enum dtype types[] = {DTYPE_F16,  DTYPE_BF16, DTYPE_Q4_0, DTYPE_Q4_1,
                                   DTYPE_Q5_0, DTYPE_Q5_1, DTYPE_Q8_0, DTYPE_IQ4_NL,
                                   DTYPE_Q4_K, DTYPE_Q5_K, DTYPE_Q6_K};

static void read_fixture(const char *name, void *bytes, size_t length)
{
    char path[64];
    snprintf(path, sizeof path, "stored_types/%s", name);
    FILE *file = fopen(fixture_path(path), "rb");
    REQUIRE(file);
    CHECK(fread(bytes, 1, length, file) == length && fgetc(file) == EOF, "the size of %s", name);
    fclose(file);
}

static bool has_bits(const void *got, const uint8_t *wanted, size_t bytes)
{
    return memcmp(got, wanted, bytes) == 0;
}

/* The blocks lie at an odd address, as those of a file may. */
static void decodes_as_the_gguf_package(void)
{
    static const struct block ranges[] = {{0, 512}, {32, 288}, {96, 45}, {7, 500}, {511, 1}};
    for (size_t t = 0; t < COUNT_OF(types); t++) {
        uint8_t fixture[1 + 6 * FIXTURE_ELEMENTS], *blocks = fixture + 1;
        size_t bytes = dtype_span_bytes(types[t], FIXTURE_ELEMENTS);
        read_fixture(dtype_name(types[t]), blocks, bytes + FIXTURE_ELEMENTS * sizeof(float));
        for (const struct block *range = ranges; range < ranges + COUNT_OF(ranges); range++) {
            const uint8_t *wanted = blocks + bytes + range->first * sizeof(float);
            for (int isa = -1; isa <= (int)simd_best(); isa++) {
                float got[FIXTURE_ELEMENTS + 1] = {0};
                if (isa < 0)
                    dtype_convert_range(DTYPE_F32, got, types[t], blocks, range->first,
                                        range->size);
                else
                    stored_decode(isa, types[t], blocks, range->first, range->size, got);
                CHECK(has_bits(got, wanted, range->size * sizeof *got) && got[range->size] == 0,
                      "%s from element %d, by %s", dtype_name(types[t]), (int)range->first,
                      isa < 0 ? "the plain decoder" : simd_name(isa));
            }
        }
    }
}

static void encodes_as_the_gguf_package(void)
{
    static const enum dtype encoded[] = {DTYPE_Q8_0, DTYPE_F16, DTYPE_BF16};
    uint8_t fixture[FIXTURE_ELEMENTS * 8 + FIXTURE_ELEMENTS / 32 * 34], got[2 * FIXTURE_ELEMENTS];
    read_fixture("encoded", fixture, sizeof fixture);
    const uint8_t *wanted = fixture + FIXTURE_ELEMENTS * sizeof(float);
    for (size_t i = 0; i < COUNT_OF(encoded); i++) {
        size_t bytes = dtype_span_bytes(encoded[i], FIXTURE_ELEMENTS);
        dtype_convert(encoded[i], got, DTYPE_F32, fixture, FIXTURE_ELEMENTS);
        CHECK(has_bits(got, wanted, bytes), "%s", dtype_name(encoded[i]));
        wanted += bytes;
    }
}

/* ---- Operators. The weight is input 0, and they get its Cast, as lowering gives it. ---- */

static float *decoded(const struct tensor *weight)
{
    size_t count = (size_t)shape_elements(&weight->shape);
    float *values = calloc(count + 1, sizeof *values);
    REQUIRE(values);
    dtype_convert(DTYPE_F32, values, weight->dtype, weight->data, count);
    return values;
}

static struct value *build_product(struct graph *graph, struct value *const *inputs,
                                   const void *context)
{
    struct value *y = make_matmul(graph, inputs[1], false, make_cast(graph, inputs[0], DTYPE_F32),
                                  *(const bool *)context, inputs[2]);
    CHECK(y->producer && y->producer->inputs[1] == inputs[0], "the product reads a widened copy");
    graph_prune(graph, &y, 1);
    return y;
}

static void plain_product(const struct tensor *inputs, const struct tensor *output,
                          const void *context)
{
    bool transposed = *(const bool *)context;
    float *weight = decoded(&inputs[0]);
    const float *x = inputs[1].data, *bias = inputs[2].data;
    int64_t n = inputs[0].shape.dims[!transposed], k = inputs[0].shape.dims[transposed];
    for (int64_t i = 0; i < shape_elements(&output->shape); i++) {
        double sum = bias[i % n];
        for (int64_t j = 0; j < k; j++)
            sum += (double)x[i / n * k + j] * weight[transposed ? i % n * k + j : j * n + i % n];
        ((float *)output->data)[i] = (float)sum;
    }
    free(weight);
}

/* The gradient takes the weight the other way round. */
static void check_product(enum dtype dtype, struct shape x, int64_t rows, int64_t columns,
                          bool transposed)
{
    char name[64];
    x.dims[x.rank++] = transposed ? columns : rows;
    snprintf(name, sizeof name, "%.24s by %s%s", format_shape(&x).text, dtype_name(dtype),
             transposed ? ", transposed" : "");
    check_op(&(struct op_case){name,
                               3,
                               {{SHAPE(rows, columns), dtype, .frozen = true},
                                {x},
                                {SHAPE(transposed ? rows : columns), .fixed = true}},
                               build_product,
                               plain_product,
                               &transposed});
}

static void products(void)
{
    for (size_t t = 0; t < COUNT_OF(types); t++) {
        int64_t columns = dtype_block_elements(types[t]) == 256 ? 512 : 288;
        check_product(types[t], SHAPE(17), 35, columns, true);
        check_product(types[t], SHAPE(1), 19, columns, true);
    }
    check_product(DTYPE_Q4_K, SHAPE(3), 261, 256, false);
    check_product(DTYPE_Q8_0, SHAPE(3), 2, 4096 + 64, true);
    check_product(DTYPE_Q5_0, SHAPE(2, 3, 7), 9, 32, true);
    check_product(DTYPE_F16, SHAPE(1), 41, 67, true);
    check_product(DTYPE_BF16, SHAPE(4), 41, 67, false);
    check_product(DTYPE_F32, SHAPE(29), 67, 259, true);
    check_product(DTYPE_F32, SHAPE(2, 45), 259, 5, false);
    check_product(DTYPE_F32, SHAPE(5), 0, 3, false);
    check_product(DTYPE_F32, SHAPE(2), 3, 0, true);
}

static struct value *build_integer_product(struct graph *graph, struct value *const *inputs,
                                           const void *context)
{
    graph->in_integers = true;
    return build_product(graph, inputs, context);
}

/* One row takes each type's own codes. More rows, and the gradient's direction, take new ones. */
static void products_in_integers(void)
{
    for (size_t t = 0; t < COUNT_OF(types); t++) {
        for (int i = 0; i < 3; i++) {
            bool transposed = i < 2;
            check_op(&(struct op_case){dtype_name(types[t]),
                                       3,
                                       {{SHAPE(33, 256), types[t], .frozen = true},
                                        {SHAPE(i ? 5 : 1, transposed ? 256 : 33), .fixed = true},
                                        {SHAPE(transposed ? 33 : 256), .fixed = true}},
                                       build_integer_product,
                                       plain_product,
                                       &transposed,
                                       .tolerance = 0.04});
        }
    }
}

static struct value *build_embedding(struct graph *graph, struct value *const *inputs,
                                     const void *context)
{
    return make_gather(graph, make_cast(graph, inputs[0], DTYPE_F32), inputs[1],
                       *(const int *)context);
}

static void plain_embedding(const struct tensor *inputs, const struct tensor *output,
                            const void *context)
{
    float *table = decoded(&inputs[0]);
    const int64_t *picks = inputs[1].data, *dims = output->shape.dims;
    int64_t width = inputs[0].shape.dims[1];
    for (int64_t i = 0; i < shape_elements(&output->shape); i++) {
        int64_t row = i / dims[1], column = i % dims[1];
        ((float *)output->data)[i] = table[*(const int *)context ? row * width + picks[column]
                                                                 : picks[row] * width + column];
    }
    free(table);
}

/* Along the blocks, it is one more operator that reads the Cast. */
static void embeddings(void)
{
    for (size_t t = 0; t < COUNT_OF(types); t++)
        for (int axis = 0; axis < 2; axis++)
            check_op(&(struct op_case){
                dtype_name(types[t]),
                2,
                {{SHAPE(13, 512), types[t], .frozen = true}, {SHAPE(9), DTYPE_I64, 0, 13}},
                build_embedding,
                plain_embedding,
                &axis});
}

/* ---- Dequantize: codes, scales and zero points. `context` is the axis, and then its block. ----
 */

static struct value *build_dequantize(struct graph *graph, struct value *const *inputs,
                                      const void *context)
{
    const int *blocking = context;
    return make_dequantize(graph, inputs[0], inputs[1], inputs[2], blocking[0], blocking[1]);
}

static void plain_dequantize(const struct tensor *inputs, const struct tensor *output,
                             const void *context)
{
    const int *blocking = context;
    const struct shape *shape = &output->shape, *spread = &inputs[1].shape;
    const float *scales = inputs[1].data, *zeros = inputs[2].data;
    float *codes = decoded(&inputs[0]);
    for (int64_t i = 0; i < shape_elements(shape); i++) {
        int64_t at = 0;
        for (int axis = 0; axis < shape->rank; axis++) {
            int64_t index = i / shape_product(shape, axis + 1, shape->rank) % shape->dims[axis];
            index /= axis == blocking[0] ? blocking[1] : 1;
            at = at * spread->dims[axis] + index % spread->dims[axis];
        }
        ((float *)output->data)[i] = (codes[i] - zeros[at]) * scales[at];
    }
    free(codes);
}

static void dequantizing(void)
{
    const struct {
        struct case_input codes;
        struct shape scales;
        int blocking[2];
    } cases[] = {
        {{SHAPE(7, 45), DTYPE_I8, -128, 128}, SHAPE(1, 1), {0, 1}},
        {{SHAPE(7, 45), DTYPE_U8, 0, 256}, SHAPE(1, 45), {1, 1}},
        {{SHAPE(5, 3, 3, 3), DTYPE_I8, -128, 128}, SHAPE(5, 1, 1, 1), {0, 1}},
        {{SHAPE(3, 70), DTYPE_I4}, SHAPE(3, 6), {1, 13}},
        {{SHAPE(2, 37, 6), DTYPE_U4}, SHAPE(2, 5, 6), {1, 8}},
        {{SHAPE(50), DTYPE_I64, -99999, 99999}, SHAPE(50), {0, 1}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct case_input codes = cases[i].codes, scales = {cases[i].scales, .frozen = true};
        codes.frozen = true;
        check_op(&(struct op_case){dtype_name(codes.dtype),
                                   3,
                                   {codes, scales, scales},
                                   build_dequantize,
                                   plain_dequantize,
                                   cases[i].blocking});
    }
}

/* On the left, the weight goes through its Cast. */
static struct value *build_left_product(struct graph *graph, struct value *const *inputs,
                                        const void *context)
{
    (void)context;
    return make_matmul(graph, make_cast(graph, inputs[0], DTYPE_F32), false, inputs[1], false,
                       NULL);
}

static void keep_gradient(struct graph *graph, struct value *weight, struct value *gradient,
                          void *context)
{
    (void)graph, (void)weight;
    *(struct value **)context = gradient;
}

static void no_widened_weight_waits_for_the_gradient(void)
{
    check_op(&(struct op_case){"a weight on the left",
                               2,
                               {{SHAPE(9, 64), DTYPE_Q4_1, .frozen = true}, {SHAPE(64, 5)}},
                               build_left_product});
    struct graph graph = {0};
    struct value *dx = NULL,
                 *inputs[] = {
                     graph_state(&graph, (struct state_key){0}, DTYPE_Q4_1, &SHAPE(9, 64), false),
                     graph_state(&graph, (struct state_key){1}, DTYPE_F32, &SHAPE(64, 5), true)};
    inputs[0]->is_frozen = true;
    struct value *y = build_left_product(&graph, inputs, NULL);
    graph_differentiate(&graph, y, y, &(struct autodiff){make_add, keep_gradient, &dx});
    REQUIRE(dx && dx->producer);
    const struct value *weight = dx->producer->inputs[0];
    CU_ASSERT(weight != y->producer->inputs[0] && weight->producer->inputs[0] == inputs[0]);
    graph_free(&graph);
}

/* A matrix of a 0.5B model's size, as the embedding and the output layer, both ways. */
static void tiles_are_whole_rows(void)
{
    struct graph graph = {0};
    struct value *table =
        graph_state(&graph, (struct state_key){0}, DTYPE_Q8_0, &SHAPE(151936, 896), false);
    table->is_frozen = true;
    struct value *ids = make_receive(&graph, 0, DTYPE_I64, &SHAPE(8, 32), false);
    struct value *wide = make_cast(&graph, table, DTYPE_F32);
    struct value *logits =
        make_matmul(&graph, make_gather(&graph, wide, ids, 0), false, wide, true, NULL);
    make_send(&graph, 1, make_matmul(&graph, logits, false, wide, false, NULL));
    graph_prune(&graph, NULL, 0);
    struct tasks tasks;
    REQUIRE_OK(graph_slice(&graph, &(struct slicing){2 * MIB, 4, simd_best(), UINT64_MAX}, &tasks,
                           &test_error));
    const struct grid *grid = &tasks.grids[table->index];
    CHECK(grid->lengths[0] == 2048 && grid->lengths[1] == 896, "the tiles are not whole rows");
    size_t cells = (size_t)grid_cell_count(grid, &table->shape);
    CHECK(tasks.list.count == 3 * cells + 2, "%zu tasks for %zu tiles", tasks.list.count, cells);
    FOR_EACH (tile, &tasks.tiles)
        CHECK(tile->bytes <= 2 * MIB, "a tile has %s", format_bytes(tile->bytes).text);
    tasks_free(&tasks);
    graph_free(&graph);
}

TEST_MAIN(TEST(decodes_as_the_gguf_package), TEST(encodes_as_the_gguf_package), TEST(products),
          TEST(products_in_integers), TEST(embeddings), TEST(dequantizing),
          TEST(no_widened_weight_waits_for_the_gradient), TEST(tiles_are_whole_rows))
