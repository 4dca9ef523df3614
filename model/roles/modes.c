/*
 * Gives a switch to what differs between training and inference: stochastic depth, which is
 * exported without one, and the nodes that lost theirs when ebbtrain saved the model.
 */
#include "model/roles/survey.h"

#include "base/sizes.h"
#include "model/layers.h"

#include <math.h>

#define MAX_CASTS 4
#define DROPOUT_MODE_OPSET 12
#define BATCH_NORM_MODE_OPSET 14

static ebb_status add_true(struct survey *survey, struct model_tensor **constant)
{
    return add_constant(survey, DTYPE_BOOL, &(struct shape){0}, &(uint8_t){1}, constant);
}

static ebb_status set_inputs(struct survey *survey, struct model_node *node, size_t count,
                             struct model_tensor *const *inputs)
{
    node->inputs = region_copy(&survey->model->region, inputs, count * sizeof *inputs);
    node->input_count = node->inputs ? count : 0;
    return node->inputs ? EBB_OK : fail_memory(survey->error);
}

bool has_training_nodes(const struct model *model)
{
    FOR_EACH (node, &model->nodes)
        if (is_in_training_mode(model, *node))
            return true;
    return false;
}

/* ---- A model that ebbtrain saved ---- */

static ebb_status switch_on_dropout(struct survey *survey, struct model_node *node)
{
    struct model_tensor *inputs[3] = {model_node_input(node, 0), model_node_input(node, 1)};
    TRY(add_true(survey, &inputs[2]));
    return set_inputs(survey, node, COUNT_OF(inputs), inputs);
}

/* Its mode is an attribute, and in early opsets the number of its outputs. */
static ebb_status switch_on_batch_norm(struct survey *survey, struct model_node *node)
{
    static const int64_t on = 1;
    struct region *region = &survey->model->region;
    struct model_tensor *outputs[3] = {node->outputs[0]};
    struct model_tensor **copy = region_copy(region, outputs, sizeof outputs);
    struct attribute *attributes =
        region_alloc(region, node->attribute_count + 1, sizeof *attributes);
    if (!copy || !attributes)
        return fail_memory(survey->error);
    size_t count = 0;
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, "training_mode") != 0)
            attributes[count++] = node->attributes[i];
    if (survey->model->opset >= BATCH_NORM_MODE_OPSET)
        attributes[count++] = (struct attribute){"training_mode", ATTRIBUTE_INT, 1, &on};
    node->attributes = attributes;
    node->attribute_count = count;
    node->outputs = copy;
    node->output_count = COUNT_OF(outputs);
    return EBB_OK;
}

ebb_status restore_training_modes(struct survey *survey)
{
    FOR_EACH (item, &survey->model->nodes) {
        struct model_node *node = *item;
        if (!node->output_count || !node->outputs[0] ||
            !table_get(&survey->hints->training_nodes, fingerprint_text(node->outputs[0]->name, 0),
                       NULL))
            continue;
        if (model_node_is(node, "BatchNormalization") && node->output_count == 1)
            TRY(switch_on_batch_norm(survey, node));
        if (model_node_is(node, "Dropout") && !model_node_input(node, 2))
            TRY(switch_on_dropout(survey, node));
    }
    return EBB_OK;
}

/* ---- Stochastic depth: (uniform < keep) / keep is a Dropout of ones ---- */

struct coin {
    struct model_node *draw, *comparison; /* a Bernoulli needs no comparison */
    float chance;
};

/* The node that makes the first input, looking through casts, if nothing else reads what it makes.
 */
static struct model_node *sole_source(const struct survey *survey, const struct model_node *node)
{
    for (int step = 0; step < MAX_CASTS; step++) {
        const struct model_tensor *input = model_node_input(node, 0);
        if (!input || !input->producer || survey->uses[input->index].reader_count != 1)
            return NULL;
        if (!model_node_is_among(input->producer, "Cast CastLike Identity"))
            return input->producer->output_count == 1 ? input->producer : NULL;
        node = input->producer;
    }
    return NULL;
}

static bool has_bound(const struct model_node *draw, const char *name, float usual)
{
    const struct attribute *bound = model_attribute(draw, name);
    return !bound || (bound->type == ATTRIBUTE_FLOAT && bound->floats[0] == usual);
}

static bool find_coin(const struct survey *survey, const struct model_node *reader,
                      struct coin *coin)
{
    struct model_node *source = sole_source(survey, reader);
    *coin = (struct coin){source};
    if (model_node_is(source, "Bernoulli"))
        return !model_attribute(source, "dtype") &&
               is_repeated_number(survey->model, model_node_input(source, 0), &coin->chance);
    if (!model_node_is(source, "Less"))
        return false;
    *coin = (struct coin){sole_source(survey, source), source};
    const struct model_node *draw = coin->draw;
    const struct attribute *shape = draw ? model_attribute(draw, "shape") : NULL;
    bool is_uniform = model_node_is(draw, "RandomUniform")
                          ? shape && shape->type == ATTRIBUTE_INTS && shape->count
                          : model_node_is(draw, "RandomUniformLike") && draw->input_count == 1;
    return is_uniform && source->inputs[0] == draw->outputs[0] && has_bound(draw, "low", 0) &&
           has_bound(draw, "high", 1) &&
           is_repeated_number(survey->model, model_node_input(source, 1), &coin->chance);
}

static ebb_status become(struct survey *survey, struct model_node *node, const char *op_type,
                         size_t count, struct model_tensor *const *inputs)
{
    node->op_type = op_type;
    node->attribute_count = 0;
    node->kept = NULL;
    return set_inputs(survey, node, count, inputs);
}

/* Makes the draw a fixed tensor of the same shape and type. */
static ebb_status fix_draw(struct survey *survey, struct model_node *draw)
{
    struct model_tensor *source = model_node_input(draw, 0);
    if (model_node_is(draw, "RandomUniform")) {
        const struct attribute *dims = model_attribute(draw, "shape");
        TRY(add_constant(survey, DTYPE_I64, &SHAPE((int64_t)dims->count), dims->ints, &source));
        draw->outputs[0]->declaration = NULL;
        return become(survey, draw, "ConstantOfShape", 1, &source);
    }
    const struct attribute *dtype = model_attribute(draw, "dtype");
    TRY(become(survey, draw, dtype ? "Cast" : "Identity", 1, &source));
    if (dtype) {
        draw->attributes[draw->attribute_count++] = *dtype;
        draw->attributes[0].name = "to";
    }
    return EBB_OK;
}

/* Makes the coin come up 1 every time: as x == x, or as chance / chance. */
static ebb_status fix_coin(struct survey *survey, const struct coin *coin)
{
    struct model_node *last = coin->comparison ? coin->comparison : coin->draw;
    struct model_tensor *twice[2] = {last->inputs[0], last->inputs[0]};
    if (coin->comparison)
        TRY(fix_draw(survey, coin->draw));
    return become(survey, last, coin->comparison ? "Equal" : "Div", COUNT_OF(twice), twice);
}

ebb_status rewrite_stochastic_depth(struct survey *survey)
{
    FOR_EACH (item, &survey->model->nodes) {
        struct model_node *node = *item;
        struct coin coin;
        float keep;
        if (survey->model->opset < DROPOUT_MODE_OPSET || !model_node_is(node, "Div") ||
            !is_repeated_number(survey->model, model_node_input(node, 1), &keep) ||
            !(keep > 0 && keep <= 1) || !find_coin(survey, node, &coin) ||
            !(fabsf(coin.chance - keep) <= 1e-3f * keep))
            continue;
        struct model_tensor *inputs[3] = {node->inputs[0]};
        TRY(fix_coin(survey, &coin));
        TRY(add_constant(survey, DTYPE_F32, &(struct shape){0}, &(float){1 - keep}, &inputs[1]));
        TRY(add_true(survey, &inputs[2]));
        TRY(become(survey, node, "Dropout", COUNT_OF(inputs), inputs));
    }
    return EBB_OK;
}
