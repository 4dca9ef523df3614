/* Gather, scatter, one-hot and resampling, against their definitions. */
#include "base/sizes.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/resample.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

static struct case_input indices_into(int64_t length, struct shape shape)
{
    return (struct case_input){shape, DTYPE_I64, (float)-length, (float)length};
}

static int64_t index_at(const struct tensor *indices, int64_t i, int64_t length)
{
    return (((const int64_t *)indices->data)[i] + length) % length;
}

/* ---- Gather. The context is the axis. ---- */

static struct value *build_gather(struct graph *graph, struct value *const *x, const void *context)
{
    return make_gather(graph, x[0], x[1], *(const int *)context);
}

static void gather_reference(const struct tensor *inputs, const struct tensor *output,
                             const void *context)
{
    int axis = *(const int *)context;
    const struct shape *table = &inputs[0].shape;
    int64_t inner = shape_product(table, axis + 1, table->rank), rows = table->dims[axis];
    int64_t picks = shape_elements(&inputs[1].shape), bytes = (int64_t)dtype_bytes(output->dtype);
    for (int64_t i = 0; i < shape_elements(&output->shape); i++) {
        int64_t row = i / inner / picks * rows + index_at(&inputs[1], i / inner % picks, rows);
        dtype_convert_range(output->dtype, (char *)output->data + i * bytes, inputs[0].dtype,
                            inputs[0].data, (uint64_t)(row * inner + i % inner), 1);
    }
}

static void gather(void)
{
    const struct {
        struct case_input table;
        struct shape picks;
        int axis;
    } cases[] = {
        {{SHAPE(9, 6)}, SHAPE(3, 7), 0},
        {{SHAPE(700, 64)}, SHAPE(4, 150), 0},
        {{SHAPE(3, 5, 4)}, SHAPE(2, 3), 1},
        {{SHAPE(300, 70)}, SHAPE(90), 1},
        {{SHAPE(4, 6)}, {0}, 1},
        {{SHAPE(20), DTYPE_I64, -50, 50}, SHAPE(8), 0},
        {{SHAPE(20, 3), DTYPE_BF16}, SHAPE(8), 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t rows = cases[i].table.shape.dims[cases[i].axis];
        check_op(&(struct op_case){"gather",
                                   2,
                                   {cases[i].table, indices_into(rows, cases[i].picks)},
                                   build_gather,
                                   gather_reference,
                                   &cases[i].axis});
    }
}

static void index_out_of_range(void)
{
    const float table[3] = {0};
    const int64_t indices[] = {3, -4, INT64_MIN};
    const char *const words[] = {"index 3 is out of range: the entries are 0 to 2", "index -4 ",
                                 "index -9223372036854775808 "};
    for (size_t i = 0; i < COUNT_OF(indices); i++) {
        struct graph graph = {0};
        struct value *x = graph_constant(&graph, DTYPE_F32, &SHAPE(3), table);
        struct value *index = graph_constant(&graph, DTYPE_I64, &SHAPE(1), &indices[i]);
        if (i == 0)
            make_gather(&graph, x, index, 0);
        else if (i == 1)
            make_flat_indices(&graph, index, &x->shape, 0);
        else
            make_scatter(&graph, x, index, graph_constant(&graph, DTYPE_F32, &SHAPE(1), table),
                         SCATTER_ADD);
        CHECK_FAILS(graph_status(&graph, &test_error), EBB_INVALID, words[i]);
        graph_free(&graph);
    }
}

/* ---- Scatter ---- */

/* Each row once, since which of two replacements wins is not defined. */
static const int64_t distinct_rows[] = {7, 0, -2, 3, 4, 10};

static struct value *build_scatter(struct graph *graph, struct value *const *x, const void *context)
{
    enum scatter_mode mode = *(const enum scatter_mode *)context;
    struct value *indices = mode == SCATTER_REPLACE
                                ? graph_constant(graph, DTYPE_I64, &x[1]->shape, distinct_rows)
                                : x[1];
    return make_scatter(graph, x[0], indices, x[2], mode);
}

static void scatter_reference(const struct tensor *inputs, const struct tensor *output,
                              const void *context)
{
    enum scatter_mode mode = *(const enum scatter_mode *)context;
    struct tensor indices = inputs[1];
    if (mode == SCATTER_REPLACE)
        indices.data = (void *)distinct_rows;
    int64_t rows = output->shape.dims[0], inner = output->shape.dims[1];
    memcpy(output->data, inputs[0].data, tensor_bytes(output));
    for (int64_t i = 0; i < shape_elements(&inputs[2].shape); i++) {
        float *y = (float *)output->data + index_at(&indices, i / inner, rows) * inner + i % inner;
        float update = ((const float *)inputs[2].data)[i];
        *y =
            (float[]){update, *y + update, *y * update, fmaxf(*y, update), fminf(*y, update)}[mode];
    }
}

static void scatter(void)
{
    for (enum scatter_mode mode = SCATTER_REPLACE; mode <= SCATTER_MIN; mode++) {
        struct case_input table = {SHAPE(11, 2), .fixed = mode > SCATTER_ADD};
        struct case_input updates = {SHAPE(2, 3, 2), .fixed = table.fixed};
        check_op(&(struct op_case){"scatter",
                                   3,
                                   {table, indices_into(4, SHAPE(2, 3)), updates},
                                   build_scatter,
                                   scatter_reference,
                                   &mode});
    }
}

/* ---- Flat positions in [4, 5, 6], of indices for its axis 1; and one-hot of depth 5 there ---- */

static struct value *build_flat(struct graph *graph, struct value *const *x, const void *context)
{
    (void)context;
    return make_flat_indices(graph, x[0], &SHAPE(4, 5, 6), 1);
}

static void flat_reference(const struct tensor *inputs, const struct tensor *output,
                           const void *context)
{
    (void)context;
    const int64_t *dims = output->shape.dims;
    for (int64_t i = 0; i < shape_elements(&output->shape); i++)
        ((int64_t *)output->data)[i] =
            i / (dims[1] * dims[2]) * 30 + index_at(&inputs[0], i, 5) * 6 + i % dims[2];
}

static struct value *build_one_hot(struct graph *graph, struct value *const *x, const void *context)
{
    (void)context;
    return make_one_hot(graph, x[0], x[1], 1, 5);
}

static void one_hot_reference(const struct tensor *inputs, const struct tensor *output,
                              const void *context)
{
    (void)context;
    int64_t inner = output->shape.dims[2];
    for (int64_t i = 0; i < shape_elements(&output->shape); i++) {
        int64_t index = ((const int64_t *)inputs[0].data)[i / (5 * inner) * inner + i % inner];
        bool hot = index == i / inner % 5 || index + 5 == i / inner % 5;
        ((float *)output->data)[i] = ((const float *)inputs[1].data)[hot];
    }
}

static void flat_indices_and_one_hot(void)
{
    check_op(&(struct op_case){
        "flat indices", 1, {indices_into(5, SHAPE(3, 7, 4, 1))}, build_flat, flat_reference});
    check_op(&(struct op_case){"one-hot",
                               2,
                               {indices_into(7, SHAPE(3, 1, 6)), {SHAPE(2), .fixed = true}},
                               build_one_hot,
                               one_hot_reference});
}

/* ---- Resampling axis 1 of 3, with half-pixel centres ---- */

static struct value *build_resample(struct graph *graph, struct value *const *x,
                                    const void *context)
{
    return make_resample(graph, x[0], context);
}

static double weight_of(const struct resampling *how, double offset)
{
    double d = fabs(offset) / how->stretch, a = how->cubic_coefficient;
    if (how->filter == FILTER_HALF_UP)
        return offset > -0.5 && offset <= 0.5;
    if (how->filter == FILTER_LINEAR)
        return fmax(1 - d, 0);
    if (d < 1)
        return (a + 2) * pow(d, 3) - (a + 3) * d * d + 1;
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

static void resample_reference(const struct tensor *inputs, const struct tensor *output,
                               const void *context)
{
    const struct resampling *how = context;
    int64_t from = how->input_length, to = how->output_length, inner = output->shape.dims[2];
    for (int64_t i = 0; i < shape_elements(&output->shape); i++) {
        const float *x =
            (const float *)inputs[0].data + i / (to * inner) * from * inner + i % inner;
        int64_t row = i / inner % to;
        double position = ((double)row + 0.5) * (double)from / (double)to - 0.5, sum = 0, total = 0;
        for (int64_t tap = -from; tap < 2 * from; tap++) {
            double weight = weight_of(how, (double)tap - position);
            sum += weight * x[MIN(MAX(tap, 0), from - 1) * inner];
            total += weight;
        }
        ((float *)output->data)[i] = (float)(sum / total);
    }
}

static void resample(void)
{
    const struct {
        int64_t from, to, inner;
        double stretch;
    } cases[] = {{9, 18, 3, 1},        {13, 31, 1, 1}, {30, 7, 2, 1},
                 {30, 7, 2, 30.0 / 7}, {1, 4, 2, 1},   {4, 8, 1100, 1}};
    const int32_t filters[] = {FILTER_HALF_UP, FILTER_LINEAR, FILTER_CUBIC};
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        for (size_t f = 0; f < COUNT_OF(filters); f++) {
            struct resampling how = {
                .before = 0.5,
                .numerator = (double)cases[c].from,
                .denominator = (double)cases[c].to,
                .after = -0.5,
                .stretch = f == 0 ? 1 : cases[c].stretch,
                .input_length = cases[c].from,
                .output_length = cases[c].to,
                .cubic_coefficient = -0.75f,
                .axis = 1,
                .filter = filters[f],
            };
            check_op(&(struct op_case){"resample",
                                       1,
                                       {{SHAPE(2, cases[c].from, cases[c].inner)}},
                                       build_resample,
                                       resample_reference,
                                       &how});
        }
    }
}

TEST_MAIN(TEST(gather), TEST(index_out_of_range), TEST(scatter), TEST(flat_indices_and_one_hot),
          TEST(resample))
