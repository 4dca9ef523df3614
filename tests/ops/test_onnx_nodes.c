/*
 * ONNX's own node tests, read where the package libonnx-testdata installs them, or from the folder
 * that EBB_ONNX_NODE_TESTS names. Each runs twice: with its inputs as constants, and sliced with
 * its larger inputs arriving channels-last.
 */
#include "base/sizes.h"
#include "model/build.h"
#include "model/formats/onnx/onnx.h"
#include "model/formats/onnx/reader.h"
#include "model/payload.h"
#include "tests/ops/model_run.h"
#include "tests/ops/model_text.h"
#include "tests/support/test.h"

#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define NODE_TESTS "/usr/share/libonnx-testdata/data/node"

/* Its expected result is one draw of NumPy's generator. */
static bool is_random(const char *name)
{
    return strstr(name, "bernoulli") ||
           (strstr(name, "training_dropout") && !strstr(name, "zero_ratio"));
}

/*
 * Later releases of ONNX corrected these, to what ONNX Runtime and PyTorch compute. The pool
 * divides a last, partial window by its whole size, though `pads` gives it no padding to count. The
 * two Resizes align a corner with the end of a length that is not rounded, and so with no element.
 */
static bool has_wrong_data(const char *name)
{
    return strstr(name,
                  "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True") ||
           (strstr(name, "resize_downsample_scales") && strstr(name, "align_corners"));
}

/* Reads a file of one TensorProto, in the type that it is computed in. */
static ebb_status read_case_tensor(const char *folder, const char *kind, size_t index,
                                   enum dtype declared, struct region *memory,
                                   struct tensor *result, ebb_error *error)
{
    struct model holder = {0};
    const char *path = region_format(memory, "%s/test_data_set_0/%s_%zu.pb", folder, kind, index);
    ebb_status status = model_open_file(&holder, path, error);
    struct tensor_record record = {0};
    if (status == EBB_OK) {
        struct reader reader = {&holder, wire_open(model_file_view(&holder, 0), error)};
        struct field whole = {.type = PB_WT_STRING, .end = reader.wire.file.bytes};
        read_tensor(&reader, &whole, path, &record);
        wire_close(&reader.wire);
        status = reader.wire.status;
    }
    /* NumPy has no bfloat16, and so the package holds its bits as integers. */
    if (declared == DTYPE_BF16)
        record.dtype = declared;
    if (status == EBB_OK) {
        struct model_tensor tensor = {
            .name = path, .dtype = record.dtype, .shape = record.shape, .payload = record.payload};
        *result = (struct tensor){.dtype = dtype_computed(record.dtype), .shape = record.shape};
        result->data = region_alloc(memory, tensor_bytes(result) + 1, 1);
        status = payload_read(&holder, &tensor, 0, 0, (size_t)shape_elements(&record.shape),
                              result->dtype, result->data, error);
    }
    model_free(&holder);
    return status;
}

/* The input now arrives channels-last, and a first node turns it back, which moves nothing. */
static ebb_status receive_channels_last(struct model *model, struct model_tensor *input,
                                        struct tensor *data, ebb_error *error)
{
    *data = tensor_channels_last(&model->region, data);
    const char *name = region_format(&model->region, "%s as declared", input->name);
    const char *order = region_format(&model->region, "perm=[0,%d%.*s]", data->shape.rank - 1,
                                      2 * (data->shape.rank - 2), ",1,2,3,4,5,6");
    TRY(model_add_node(model, "Transpose", input->name, name, order, error));
    struct model_node **nodes = model->nodes.items, *transpose = nodes[model->nodes.count - 1];
    memmove(nodes + 1, nodes, (model->nodes.count - 1) * sizeof *nodes);
    nodes[0] = transpose;
    for (size_t n = 1; n < model->nodes.count; n++)
        for (size_t i = 0; i < nodes[n]->input_count; i++)
            if (nodes[n]->inputs[i] == input)
                nodes[n]->inputs[i] = transpose->outputs[0];
    return EBB_OK;
}

/* Shapes, axes and the like have one axis at most, and must be constants. */
static ebb_status bind_inputs(const char *folder, struct model *model, bool sliced,
                              struct model_run *run, ebb_error *error)
{
    const void **inputs = region_alloc(&model->region, model->inputs.count + 1, sizeof *inputs);
    run->inputs = inputs;
    /* One graph has no decisions, so a mask whose count is a size must be a constant too. */
    FOR_EACH (node, &model->nodes)
        sliced &= !model_node_is(*node, "NonZero");
    for (size_t i = 0; i < model->inputs.count; i++) {
        struct model_tensor *input = model->inputs.items[i];
        struct tensor data;
        TRY(read_case_tensor(folder, "input", i, input->dtype, &model->region, &data, error));
        if (sliced && data.shape.rank > 1) {
            TRY(receive_channels_last(model, input, &data, error));
            run->tile_bytes = MAX(run->tile_bytes, MAX(tensor_bytes(&data) / 6, 16));
        } else {
            input->role = ROLE_CONSTANT;
            size_t count = (size_t)shape_elements(&data.shape);
            void *elements = region_alloc(&model->region, count + 1, dtype_bytes(input->dtype));
            dtype_convert(input->dtype, elements, data.dtype, data.data, count);
            input->payload = (struct payload){PAYLOAD_MEMORY, elements};
        }
        input->shape = data.shape;
        inputs[i] = data.data;
    }
    return EBB_OK;
}

/* ONNX's own relative tolerance, or the rounding of an output that is declared narrower. */
static ebb_status compare(const struct tensor *got, const struct tensor *wanted,
                          enum dtype declared, ebb_error *error)
{
    if (got->dtype != wanted->dtype || !shape_equal(&got->shape, &wanted->shape))
        return fail(error, EBB_FAILED, "got %s %s, and wanted %s %s", dtype_name(got->dtype),
                    format_shape(&got->shape).text, dtype_name(wanted->dtype),
                    format_shape(&wanted->shape).text);
    double tolerance = declared == DTYPE_BF16 ? 1.0 / 128 : dtype_is_float(declared) ? 1e-3 : 0;
    for (int64_t i = 0; i < shape_elements(&got->shape); i++) {
        size_t offset = (size_t)i * dtype_bytes(got->dtype);
        double a, b;
        dtype_convert(DTYPE_F64, &a, got->dtype, (char *)got->data + offset, 1);
        dtype_convert(DTYPE_F64, &b, got->dtype, (char *)wanted->data + offset, 1);
        bool is_near = isfinite(b) && fabs(a - b) <= 1e-6 + tolerance * fabs(b);
        if (a != b && !is_near && !(isnan(a) && isnan(b)))
            return fail(error, EBB_FAILED, "element %lld is %g, and must be %g", (long long)i, a,
                        b);
    }
    return EBB_OK;
}

static ebb_status run_model(const char *folder, struct model *model, bool sliced,
                            struct model_run *run, ebb_error *error)
{
    TRY(bind_inputs(folder, model, sliced, run, error));
    TRY(model_run(model, run, error));
    for (size_t i = 0; i < model->outputs.count; i++) {
        struct tensor wanted;
        enum dtype declared = model->outputs.items[i]->dtype;
        TRY(read_case_tensor(folder, "output", i, declared, &model->region, &wanted, error));
        TRY(compare(&run->outputs[i], &wanted, declared, error));
    }
    return EBB_OK;
}

enum outcome { PASSED, FAILED, OTHER_OPERATOR, OTHER_TYPE, RANDOM, WRONG_DATA, OUTCOME_COUNT };

static const char *const reasons_to_leave_out[OUTCOME_COUNT] = {
    [OTHER_TYPE] = "an input or output is not a tensor of numbers or bools",
    [RANDOM] = "it is random",
    [WRONG_DATA] = "its data contradicts the specification",
};

/* PASSED stands for a case that should run. */
static enum outcome classify(const struct model *model, const char *name)
{
    if (model->opset == 0 && model->ir_version > 0) /* it imports only another domain */
        return OTHER_OPERATOR;
    FOR_EACH (node, &model->nodes)
        if (!lower_supports((*node)->op_type) ||
            (model_node_is(*node, "Scan") && model->opset < 9)) /* another operator by that name */
            return OTHER_OPERATOR;
    FOR_EACH (input, &model->inputs)
        if (dtype_bytes((*input)->dtype) == 0)
            return OTHER_TYPE;
    FOR_EACH (output, &model->outputs)
        if (dtype_bytes((*output)->dtype) == 0)
            return OTHER_TYPE;
    return is_random(name) ? RANDOM : has_wrong_data(name) ? WRONG_DATA : PASSED;
}

static enum outcome run_case(const char *folder, bool sliced)
{
    const char *name = strrchr(folder, '/') + 1;
    struct model model = {0};
    struct model_run run = {.training = strstr(name, "training") != NULL};
    ebb_status status =
        onnx_import(region_format(&run.graph.region, "%s/model.onnx", folder), &model, &test_error);
    enum outcome outcome = classify(&model, name);
    if (outcome == PASSED && status == EBB_OK)
        status = run_model(folder, &model, sliced, &run, &test_error);
    if (outcome == PASSED &&
        !CHECK(status == EBB_OK, "%s%s: %s", name, sliced ? ", sliced" : "", test_error.message))
        outcome = FAILED;
    if (reasons_to_leave_out[outcome])
        printf("\n    left out %s: %s", name, reasons_to_leave_out[outcome]);
    graph_free(&run.graph);
    model_free(&model);
    return outcome;
}

static void every_case_of_a_supported_operator(void)
{
    const char *root = getenv("EBB_ONNX_NODE_TESTS");
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/test_*", root ? root : NODE_TESTS);
    glob_t folders;
    if (glob(pattern, 0, NULL, &folders) != 0) {
        test_skip("the package libonnx-testdata is not installed");
        return;
    }
    size_t counts[OUTCOME_COUNT] = {0};
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        enum outcome outcome = run_case(folders.gl_pathv[i], false);
        counts[outcome == PASSED ? run_case(folders.gl_pathv[i], true) : outcome]++;
    }
    printf("\n    ONNX node tests: %zu passed, %zu failed, %zu left out, %zu of other operators\n",
           counts[PASSED], counts[FAILED], counts[OTHER_TYPE] + counts[RANDOM] + counts[WRONG_DATA],
           counts[OTHER_OPERATOR]);
    CHECK(counts[PASSED] > folders.gl_pathc / 2, "too few cases ran");
    globfree(&folders);
}

static void check_output(const char *text, const double *wanted, size_t count)
{
    struct model model = model_from_text(text);
    struct model_run run = {0};
    REQUIRE_OK(model_run(&model, &run, &test_error));
    const struct tensor *y = &run.outputs[0];
    REQUIRE(shape_elements(&y->shape) == (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        double got;
        dtype_convert(DTYPE_F64, &got, y->dtype, (char *)y->data + i * dtype_bytes(y->dtype), 1);
        CHECK(fabs(got - wanted[i]) < 1e-5, "%s gives %g, and not %g", text, got, wanted[i]);
    }
    graph_free(&run.graph);
    model_free(&model);
}

/* In place of the cases whose data is wrong. */
static void aligned_corners_are_elements(void)
{
    check_output("y Resize [1.,2.,3.,4.] _ [0.6] mode=linear "
                 "coordinate_transformation_mode=align_corners;",
                 (double[]){1, 4}, 2);
}

/* With `pads`, a tap in the padding counts as a 0. */
static void a_partial_window_counts_only_real_padding(void)
{
#define VOLUME                                                                                     \
    "a Reshape [1.,2.,3.,4.,5.,6.] [1,1,6,1,1]; x Expand a [1,1,6,6,6]; "                          \
    "y AveragePool x kernel_shape=[2,2,2] dilations=[2,2,2] strides=[4,4,4] ceil_mode=1 "          \
    "count_include_pad=1"
    check_output(VOLUME ";", (double[]){2, 2, 2, 2, 5, 5, 5, 5}, 8);
    check_output(VOLUME " pads=[0,0,0,1,0,0];", (double[]){2, 2, 2, 2, 2.5, 2.5, 2.5, 2.5}, 8);
}

static void narrow_integers_wrap_around(void)
{
    check_output("a Cast [1,200] to=2; b Identity a; y BitwiseNot b;", (double[]){254, 55}, 2);
    check_output("a Cast [1,200] to=2; y Add a a;", (double[]){2, 144}, 2);
    check_output("a Cast [1] to=3; y CastLike [1,200] a;", (double[]){1, -56}, 2);
    check_output("a Cast [1,200] to=2; n Size a; y BitwiseNot n;", (double[]){-3}, 1);
}

TEST_MAIN(TEST(every_case_of_a_supported_operator), TEST(a_partial_window_counts_only_real_padding),
          TEST(aligned_corners_are_elements), TEST(narrow_integers_wrap_around))
