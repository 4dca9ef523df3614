#include "tests/ops/small_model.h"

#include "base/random.h"
#include "base/sizes.h"
#include "model/build.h"
#include "ops/simd.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

#define TILE_BYTES 256
#define PROBES 4
#define PROBE_STEP 4e-3f

static void fill(float *values, const char *name, float low, float high)
{
    for (uint64_t i = 0; i < SMALL_ELEMENTS; i++)
        values[i] = low + (high - low) * random_uniform(fingerprint_text(name, 0), i);
}

static void add_tensor(struct small_model *small, const struct small_tensor *tensor)
{
    if (tensor->dtype) {
        REQUIRE_OK(model_add_constant(&small->model, tensor->name, tensor->dtype, &tensor->shape,
                                      tensor->values, &test_error));
        return;
    }
    REQUIRE_OK(model_add_weight(&small->model, tensor->name, &tensor->shape,
                                (struct payload){PAYLOAD_UNIFORM}, &test_error));
    fill(small->state[model_find(&small->model, tensor->name)->index], tensor->name, -1, 1);
}

struct small_model *small_model_create(const struct small_recipe *recipe, enum ebb_loss loss)
{
    struct small_model *small = calloc(1, sizeof *small);
    REQUIRE(small);
    struct model *model = &small->model;
    *model =
        (struct model){.source = "small", .opset = recipe->opset ? recipe->opset : BUILD_OPSET};
    struct shape input = {recipe->input.rank + 1, {OPEN_DIM}};
    memcpy(input.dims + 1, recipe->input.dims, (size_t)recipe->input.rank * sizeof *input.dims);
    REQUIRE_OK(model_add_input(model, "x", DTYPE_F32, &input, &(struct open_dims){0}, &test_error));
    for (const struct small_tensor *tensor = recipe->tensors; tensor->name; tensor++)
        add_tensor(small, tensor);
    for (const struct small_node *node = recipe->nodes; node->op_type; node++)
        REQUIRE_OK(model_add_node(model, node->op_type, node->inputs, node->outputs,
                                  node->attributes, &test_error));
    REQUIRE_OK(model_add_output(model, "y", &test_error));
    small->loss = loss;
    fill(small->x, "x", -1, 1);
    fill(small->targets, "targets", 0, 1);
    for (uint64_t i = 0; i < SMALL_ELEMENTS; i++)
        small->labels[i] = (int64_t)(random_bits(0, i) % 3);
    return small;
}

void small_model_free(struct small_model *small)
{
    graph_free(&small->graph);
    model_free(&small->model);
    free(small);
}

static ebb_status transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                           ebb_error *error)
{
    struct small_model *small = context;
    if (first + count > SMALL_ELEMENTS)
        return fail(error, EBB_FAILED, "port %d is too large for a small model", port);
    if (port == PORT_METRICS)
        memcpy(small->summary + first, elements, count * sizeof(double));
    else if (port == PORT_OUTPUT)
        memcpy(small->y + first, elements, count * sizeof(float));
    else if (port == PORT_TARGET && small->loss <= EBB_LOSS_CAUSAL_LM)
        memcpy(elements, small->labels + first, count * sizeof(int64_t));
    else
        memcpy(elements, (port == 0 ? small->x : small->targets) + first, count * sizeof(float));
    return EBB_OK;
}

ebb_status small_model_step(struct small_model *small, enum step_kind kind, double learning_rate)
{
    graph_free(&small->graph);
    small->graph = (struct graph){0};
    struct step_request request = {&small->model, kind, SMALL_BATCH, small->loss,
                                   .optimizer = {EBB_SGD, .accumulate = 1}};
    TRY(step_build(&request, &small->graph, &test_error));
    struct binding state[SMALL_TENSORS];
    struct step_context step = {1, 1, learning_rate, transfer, small};
    struct evaluation evaluation = {TILE_BYTES, 1, simd_best(), &step, state};
    FOR_EACH (value, &small->graph.values)
        if ((*value)->kind == VALUE_STATE)
            state[evaluation.state_count++] =
                (struct binding){*value, small->state[(*value)->key.tensor]};
    return evaluate_graph(&small->graph, &evaluation, &test_error);
}

static double loss_with(struct small_model *small, float *element, float shift)
{
    float original = *element;
    *element += shift;
    REQUIRE_OK(small_model_step(small, STEP_TRAIN, 0));
    *element = original;
    return small->summary[SUMMARY_LOSS] / small->summary[SUMMARY_LABELS];
}

void small_model_check_gradients(struct small_model *small)
{
    static float before[SMALL_TENSORS][SMALL_ELEMENTS], after[SMALL_TENSORS][SMALL_ELEMENTS];
    memcpy(before, small->state, sizeof before);
    REQUIRE_OK(small_model_step(small, STEP_TRAIN, 1));
    memcpy(after, small->state, sizeof after);
    memcpy(small->state, before, sizeof before);
    FOR_EACH (tensor, &small->model.tensors) {
        if (!model_tensor_is_trained(*tensor))
            continue;
        uint32_t t = (*tensor)->index;
        uint64_t count = (uint64_t)shape_elements(&(*tensor)->shape);
        double largest = 0;
        for (uint64_t i = 0; i < count; i++)
            largest = MAX(largest, fabsf(before[t][i] - after[t][i]));
        CHECK(largest > 0, "%s does not change", (*tensor)->name);
        for (uint64_t probe = 0; probe < PROBES && probe < count; probe++) {
            uint64_t i = random_shuffle(t, probe, count);
            double rise = loss_with(small, &small->state[t][i], PROBE_STEP);
            rise -= loss_with(small, &small->state[t][i], -PROBE_STEP);
            double claimed = before[t][i] - after[t][i], found = rise / (2 * PROBE_STEP);
            CHECK(fabs(claimed - found) < 0.01 * largest + 5e-5,
                  "%s moves by %g, and finite differences give %g", (*tensor)->name, claimed,
                  found);
        }
    }
}
