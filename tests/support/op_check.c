#include "tests/support/op_check.h"

#include "base/random.h"
#include "base/sizes.h"
#include "base/table.h"
#include "graph/autodiff.h"
#include "ops/basic/basic.h"
#include "ops/simd.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

#define PROBES 12        /* elements of each input that finite differences try */
#define PROBE_STEP 4e-3f /* of the input's range */
#define PROBE_TOLERANCE 1e-2

/* The last state is the output's gradient. The first result is the output, then the gradients. */
struct trial {
    const struct op_case *op_case;
    struct graph graph;
    struct region memory;
    size_t forward_nodes, result_count;
    struct binding state[MAX_INPUTS + 1], results[MAX_INPUTS + 1];
    const float *gradients[MAX_INPUTS];
};

static size_t elements_of(const struct value *value)
{
    return (size_t)shape_elements(&value->shape);
}

static struct binding bind(struct trial *trial, struct value *value)
{
    void *data = region_alloc(&trial->memory, 1, value_bytes(value));
    REQUIRE(data);
    return (struct binding){value, data};
}

static float range_of(const struct case_input *input)
{
    return input->low == input->high && input->low == 0 ? 2 : input->high - input->low;
}

/* Each block is drawn again until its largest element is of the order of 1. */
static void draw_blocks(const struct binding *state, uint64_t key)
{
    const struct dtype_traits *type = dtype_traits(state->value->dtype);
    uint8_t *block = state->data, *end = block + value_bytes(state->value);
    for (uint64_t draws = 0; block < end;) {
        float values[MAX_BLOCK_ELEMENTS], largest = 0;
        for (int i = 0; i < type->block_bytes; i++)
            block[i] = (uint8_t)random_bits(key, draws++);
        type->decode(block, values);
        for (int i = 0; i < type->block_elements; i++)
            largest = isfinite(values[i]) ? MAX(largest, fabsf(values[i])) : INFINITY;
        block += largest > 0.1f && largest <= 16 ? type->block_bytes : 0;
    }
}

static struct value *add_random_state(struct trial *trial, int index,
                                      const struct case_input *input)
{
    enum dtype dtype = input->dtype ? input->dtype : DTYPE_F32;
    struct value *value =
        graph_state(&trial->graph, (struct state_key){(uint32_t)index}, dtype, &input->shape,
                    dtype == DTYPE_F32 && !input->fixed && !input->frozen);
    value->is_frozen = input->frozen;
    trial->state[index] = bind(trial, value);
    float low = input->low == 0 && input->high == 0 ? -1 : input->low;
    uint64_t key = fingerprint_text(trial->op_case->name, (uint64_t)index);
    if (dtype_is_quantized(dtype)) {
        draw_blocks(&trial->state[index], key);
        return value;
    }
    for (size_t i = 0; i < elements_of(value); i++) {
        float number = low + range_of(input) * random_uniform(key, i);
        if (!dtype_is_float(dtype))
            number = floorf(number);
        dtype_convert(dtype, (char *)trial->state[index].data + i * dtype_bytes(dtype), DTYPE_F32,
                      &number, 1);
    }
    return value;
}

static void keep_gradient(struct graph *graph, struct value *weight, struct value *gradient,
                          void *context)
{
    (void)graph;
    struct trial *trial = context;
    trial->results[trial->result_count] = bind(trial, gradient);
    trial->gradients[weight->key.tensor] = trial->results[trial->result_count++].data;
}

static void build(struct trial *trial)
{
    const struct op_case *op_case = trial->op_case;
    struct value *inputs[MAX_INPUTS];
    for (int i = 0; i < op_case->input_count; i++)
        inputs[i] = add_random_state(trial, i, &op_case->inputs[i]);
    struct value *output = op_case->build(&trial->graph, inputs, op_case->context);
    trial->results[trial->result_count++] = bind(trial, output);
    trial->forward_nodes = trial->graph.nodes.count;
    struct case_input seed = {.shape = output->shape, .fixed = true};
    graph_differentiate(&trial->graph, output, add_random_state(trial, op_case->input_count, &seed),
                        &(struct autodiff){make_gradient_sum, keep_gradient, trial});
}

static bool run(struct trial *trial, struct evaluation evaluation)
{
    evaluation.state = trial->state;
    evaluation.state_count = (size_t)trial->op_case->input_count + 1;
    return CHECK(evaluate_graph(&trial->graph, &evaluation, &test_error) == EBB_OK, "%s: %s",
                 trial->op_case->name, test_error.message);
}

static void compare(struct trial *trial, const struct binding *got, const void *wanted,
                    const char *what)
{
    size_t count = elements_of(got->value);
    float *numbers = calloc(2 * count + 1, sizeof *numbers);
    REQUIRE(numbers);
    dtype_convert(DTYPE_F32, numbers, got->value->dtype, got->data, count);
    dtype_convert(DTYPE_F32, numbers + count, got->value->dtype, wanted, count);
    double difference = relative_difference(numbers, numbers + count, count);
    free(numbers);
    CHECK(difference <= (trial->op_case->tolerance ? trial->op_case->tolerance : 2e-5),
          "%s: %s differs by %g", trial->op_case->name, what, difference);
}

static void check_reference(struct trial *trial)
{
    struct tensor inputs[MAX_INPUTS];
    for (int i = 0; i < trial->op_case->input_count; i++) {
        const struct binding *input = &trial->state[i];
        inputs[i] = tensor_whole(input->value->dtype, &input->value->shape, input->data);
    }
    struct binding wanted = bind(trial, trial->results[0].value);
    struct tensor output = tensor_whole(wanted.value->dtype, &wanted.value->shape, wanted.data);
    trial->op_case->reference(inputs, &output, trial->op_case->context);
    compare(trial, &trial->results[0], wanted.data, "the output, against the reference,");
}

static void check_variant(struct trial *trial, uint64_t tile_bytes, int threads,
                          enum instruction_set isa)
{
    struct binding results[MAX_INPUTS + 1];
    for (size_t i = 0; i < trial->result_count; i++)
        results[i] = bind(trial, trial->results[i].value);
    struct evaluation evaluation = {tile_bytes, threads, isa, .results = results,
                                    .result_count = trial->result_count};
    if (!run(trial, evaluation))
        return;
    for (size_t i = 0; i < trial->result_count; i++)
        compare(trial, &results[i], trial->results[i].data,
                region_format(&trial->memory,
                              "result %zu (0 is the output) with tiles of %s, %d "
                              "threads and %s",
                              i, format_bytes(tile_bytes).text, threads, simd_name(isa)));
}

static void check_variants(struct trial *trial)
{
    uint64_t largest_bytes = 0;
    FOR_EACH (value, &trial->graph.values)
        largest_bytes = MAX(largest_bytes, value_bytes(*value));
    for (int isa = ISA_BASELINE; isa <= (int)simd_best(); isa++)
        check_variant(trial, 0, 3, (enum instruction_set)isa);
    static const uint64_t shares[] = {2, 7, 40};
    for (size_t i = 0; i < COUNT_OF(shares); i++)
        check_variant(trial, MAX(largest_bytes / shares[i], 8), 1 + (int)i % 2, simd_best());
}

/* The sum of the output times its gradient, with one element of an input moved. */
static double objective(struct trial *trial, const struct binding *output, float *element,
                        float shift)
{
    float original = *element;
    *element += shift;
    run(trial, (struct evaluation){.isa = simd_best(), .results = output, .result_count = 1});
    *element = original;
    const float *y = output->data, *dy = trial->state[trial->op_case->input_count].data;
    double sum = 0;
    for (size_t i = 0; i < elements_of(output->value); i++)
        sum += isfinite(y[i]) ? (double)y[i] * dy[i] : 0;
    return sum;
}

/*
 * Near a kink, as of Relu or a maximum, the slopes to the left and right differ, and the gradient
 * must only lie between them.
 */
static void check_gradient(struct trial *trial, int input, const struct binding *output)
{
    float *x = trial->state[input].data;
    const float *gradient = trial->gradients[input];
    size_t count = elements_of(trial->state[input].value);
    double largest = 1e-2, step = PROBE_STEP * range_of(&trial->op_case->inputs[input]);
    for (size_t i = 0; gradient && i < count; i++)
        largest = MAX(largest, fabsf(gradient[i]));
    double centre = count ? objective(trial, output, x, 0) : 0;
    for (size_t probe = 0; probe < MIN(count, PROBES); probe++) {
        size_t i = random_shuffle((uint64_t)input, probe, count);
        double right = (objective(trial, output, &x[i], (float)step) - centre) / step;
        double left = (centre - objective(trial, output, &x[i], (float)-step)) / step;
        double claimed = gradient ? gradient[i] : 0;
        double allowed = PROBE_TOLERANCE * largest + fabs(right - left) / 2;
        CHECK(fabs(claimed - (left + right) / 2) <= allowed,
              "%s: the gradient of input %d at %zu is %g, and finite differences give %g to %g",
              trial->op_case->name, input, i, claimed, left, right);
    }
}

static void check_gradients(struct trial *trial)
{
    struct binding output = bind(trial, trial->results[0].value);
    trial->graph.nodes.count = trial->forward_nodes;
    for (int i = 0; i < trial->op_case->input_count && output.value->dtype == DTYPE_F32; i++)
        if (trial->state[i].value->needs_gradient)
            check_gradient(trial, i, &output);
}

void check_op(const struct op_case *op_case)
{
    struct trial trial = {.op_case = op_case};
    build(&trial);
    struct evaluation whole = {
        .isa = simd_best(), .results = trial.results, .result_count = trial.result_count};
    if (run(&trial, whole)) {
        if (op_case->reference)
            check_reference(&trial);
        check_variants(&trial);
        check_gradients(&trial);
    }
    graph_free(&trial.graph);
    region_free(&trial.memory);
}
