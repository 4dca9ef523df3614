/*
 * tf2onnx turns variables and constants alike into initializers, and merges those that are equal.
 * What is left to go by are TensorFlow's names, such as "net/dense/BiasAdd/ReadVariableOp:0": the
 * layer, the operation, and where its operand came from.
 */
#include "model/roles/verdict.h"

#include "base/sizes.h"
#include "model/build.h"
#include "model/payload.h"
#include "model/roles/scan.h"

#include <fnmatch.h>
#include <string.h>

#define MAX_BIAS_BYTES (256 * KIB)

static bool matches_any(const char *name, const char *const *globs)
{
    for (; *globs; globs++)
        if (fnmatch(*globs, name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

#define MATCHES(name, ...) matches_any(name, (const char *const[]){__VA_ARGS__, NULL})

static bool is_variable(const char *name)
{
    const char *slash = strrchr(name, '/');
    return !MATCHES(name, "*moving_*") &&
           (MATCHES(name, "*ReadVariableOp*") ||
            MATCHES(slash ? slash + 1 : name, "read:*", "resource:*", "Variable*", "*kernel:*",
                    "bias:*", "biases:*", "weights:*", "gamma:*", "beta:*", "embeddings:*"));
}

/* TensorFlow names a value from Python after the argument that it was given as. */
static bool is_literal(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash ? MATCHES(slash + 1, "Const*", "[abxy]:*", "ones*", "zeros*", "Fill*", "eye*",
                           "filter:*", "params:*", "*_recip:*")
                 : MATCHES(name, "Const:*", "Const_[0-9]*");
}

static size_t scope_length(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash ? (size_t)(slash - name) : 0;
}

static uint64_t scope_key(const char *name)
{
    return fingerprint(name, scope_length(name), 0);
}

ebb_status keras_names_find(const struct survey *survey, struct keras_names *names)
{
    FOR_EACH (tensor, &survey->model->stored)
        names->has_variables |= is_variable((*tensor)->name);
    FOR_EACH (node, &survey->model->nodes) {
        const char *name = (*node)->name;
        if (MATCHES(name + scope_length(name), "/Rsqrt*") &&
            !MATCHES(name, "*batch_norm*", "*BatchNorm/batchnorm*") &&
            !table_put(&names->norm_scopes, scope_key(name), 0))
            return fail_memory(survey->error);
    }
    return EBB_OK;
}

/* ---- The role for one use ---- */

/* Keras has LayerNormalization run a BatchNorm on ones and zeros, with statistics that it finds. */
static bool is_norms_own(const struct model_tensor *tensor, const struct use *use)
{
    if (!model_node_is(use->first, "BatchNormalization"))
        return !is_literal(tensor->name) && !name_is_generated(tensor->name);
    const struct model_tensor *mean = model_node_input(use->first, 3);
    return tensor->shape.rank == 1 && mean && model_tensor_is_stored(mean) &&
           !MATCHES(use->first->name, "*layer_norm*");
}

/* The name that says best which layer and operation read the tensor. */
static const char *site_of(const struct model_tensor *tensor, const struct use *use)
{
    return scope_length(use->first->name) ? use->first->name : tensor->name;
}

/* For a tensor that no layer takes as its weight. */
static struct verdict judge_operand(const struct keras_names *names,
                                    const struct model_tensor *tensor, const struct use *use,
                                    bool is_own_variable)
{
    const char *site = site_of(tensor, use);
    bool is_in_norm = table_get(&names->norm_scopes, scope_key(site), NULL);
    bool is_scalar = shape_elements(&tensor->shape) == 1;
    if (MATCHES(site, "normalization[/_]*", "*/normalization/*", "*/normalization_[0-9]*",
                "rescaling[/_]*", "*/rescaling/*", "*/rescaling_[0-9]*"))
        return HELD_BACK("part of a Normalization or Rescaling layer");
    if (!is_in_norm && MATCHES(site, "*/batchnorm/*", "*/batchnorm_[0-9]*"))
        return DOUBTED(DOUBT_BATCH_NORM,
                       "a BatchNorm that the exporter folded with its statistics");
    if (is_own_variable)
        return PARAMETER("a variable in TensorFlow");
    bool may_be_variable = !names->has_variables || !is_literal(tensor->name);
    /* One number after a layer may be hard swish's 3, to which the exporter gives a shape. */
    if (MATCHES(site + scope_length(site), "/BiasAdd*") ||
        (layer_before_bias(use) && may_be_variable && !is_scalar && is_vector_like(&tensor->shape)))
        return PARAMETER("the bias of a layer");
    if (!is_scalar && (is_in_norm || (follows_norm(use) && may_be_variable)))
        return PARAMETER("the scale or shift of a norm");
    if (!is_scalar && MATCHES(site, "*p_re_lu*", "*prelu*"))
        return PARAMETER("the slope of a PReLU");
    return IN_DOUBT("TensorFlow's names do not show it to be a variable");
}

static struct verdict judge_use(const struct keras_names *names, const struct model_tensor *tensor,
                                const struct use *use, bool is_own_variable)
{
    if (use->kinds & (USE_LAYER_BIAS | USE_RECURRENT) && tensor->shape.rank > 0)
        return PARAMETER("part of a layer");
    if (use->kinds & (USE_LAYER | USE_MATRIX | USE_TABLE) && tensor->shape.rank > 1)
        return names->has_variables && is_literal(tensor->name)
                   ? IN_DOUBT("named as a constant in TensorFlow")
                   : PARAMETER("the weight of a layer");
    if (use->kinds & USE_NORM)
        return is_norms_own(tensor, use)
                   ? PARAMETER("the scale or shift of a norm")
                   : HELD_BACK("stands in for the scale or shift that a norm lacks");
    if (!(use->kinds & ~USE_SETTING))
        return HELD_BACK("a setting of an operator");
    return judge_operand(names, tensor, use, is_own_variable);
}

struct verdict review_keras(const struct survey *survey, const struct keras_names *names,
                            const struct model_tensor *tensor, struct verdict verdict)
{
    const struct use *use = &survey->uses[tensor->index];
    if (verdict.role == ROLE_STATISTIC || !use->first || !dtype_is_float(tensor->dtype) ||
        shape_elements(&tensor->shape) == 0)
        return verdict;
    struct verdict second = judge_use(names, tensor, use, is_variable(tensor->name));
    if (verdict.role == ROLE_PARAMETER)
        return second.is_held_back ? second : verdict;
    return second.is_held_back || tensor->from_node ? verdict : second;
}

/* One that was merged with an equal one belongs to no single layer, and keeps its name. */
ebb_status name_folded_norm(struct survey *survey, struct model_tensor *tensor)
{
    const struct use *use = &survey->uses[tensor->index];
    if (use->reader_count != 1)
        return EBB_OK;
    const char *site = site_of(tensor, use);
    tensor->recovered_name =
        region_format(&survey->model->region, "%.*s/folded_%s", (int)scope_length(site), site,
                      use->kinds & USE_MULTIPLIED ? "scale" : "shift");
    return tensor->recovered_name ? EBB_OK : fail_memory(survey->error);
}

/* ---- Fresh variables, and the constants that they were merged with ---- */

struct splitting {
    struct survey *survey;
    struct keras_names names;
    struct table readers; /* by payload: how many nodes read it, if it is filled */
    struct table owned;   /* by payload and layer: that layer's tensor */
    struct table taken;   /* by tensor */
};

static uint64_t payload_key(const struct model_tensor *tensor)
{
    uint64_t place[] = {tensor->payload.file, tensor->payload.offset,
                        (uint64_t)(uintptr_t)tensor->payload.bytes};
    return fingerprint(place, sizeof place, 0);
}

static ebb_status count_readers(struct splitting *splitting)
{
    struct survey *survey = splitting->survey;
    FOR_EACH (tensor, &survey->model->stored) {
        const struct use *use = &survey->uses[(*tensor)->index];
        bool is_filled = false;
        if (dtype_is_float((*tensor)->dtype) && use->first && !(use->kinds & USE_TABLE) &&
            shape_elements(&(*tensor)->shape) > 0)
            TRY(scan_is_filled(survey->model, *tensor, &is_filled, survey->error));
        uint64_t count = 0;
        table_get(&splitting->readers, payload_key(*tensor), &count);
        if (is_filled &&
            !table_put(&splitting->readers, payload_key(*tensor), count + use->reader_count))
            return fail_memory(survey->error);
    }
    return EBB_OK;
}

/*
 * A merged tensor keeps only one of its names. That name is evidence for another reader only in a
 * layer of the same kind, and for a value as common as 0 or 1 only in the same operation.
 */
static ebb_status is_variable_of(const struct survey *survey, const struct model_tensor *tensor,
                                 const struct model_node *reader, bool *result)
{
    float value;
    TRY(payload_read(survey->model, tensor, 0, 0, 1, DTYPE_F32, &value, survey->error));
    bool is_scalar = shape_elements(&tensor->shape) == 1;
    bool is_common = is_scalar && value >= -1 && value <= 2 && (float)(int)(2 * value) == 2 * value;
    size_t length = is_common ? strlen(reader->name) : scope_length(reader->name);
    *result = is_variable(tensor->name) && starts_alike(tensor->name, reader->name, length);
    return EBB_OK;
}

/* Calls of one layer share its bias, as they do its kernel. */
static uint64_t layer_key(const struct survey *survey, const struct model_tensor *tensor,
                          const struct use *use)
{
    const struct model_tensor *kernel = use->kinds & USE_LAYER_BIAS
                                            ? partner(survey, use)
                                            : model_node_input(layer_before_bias(use), 1);
    uint64_t key = payload_key(tensor);
    if (kernel && model_tensor_is_stored(kernel))
        return fingerprint_text(kernel->name, key);
    if (shape_elements(&tensor->shape) == 1 && scope_length(use->first->name))
        return fingerprint(use->first->name, scope_length(use->first->name), key);
    return fingerprint_text(use->first->name, key + use->first_slot);
}

static ebb_status give_own(struct splitting *splitting, struct model_tensor **input,
                           const struct use *use)
{
    struct survey *survey = splitting->survey;
    const struct model_tensor *before = *input;
    uint64_t key = layer_key(survey, before, use), index;
    if (table_get(&splitting->owned, key, &index))
        *input = survey->model->tensors.items[index];
    else if (table_get(&splitting->taken, before->index, NULL))
        TRY(use_copy(survey, input, NULL, before->name));
    if (*input != before)
        mark_revised(survey, true);
    bool is_listed = table_put(&splitting->owned, key, (*input)->index) &&
                     table_put(&splitting->taken, (*input)->index, 0);
    return is_listed ? EBB_OK : fail_memory(survey->error);
}

static ebb_status split_input(struct splitting *splitting, struct model_node *node, size_t slot,
                              bool serves_owners)
{
    struct survey *survey = splitting->survey;
    struct model_tensor *tensor = node->inputs[slot];
    uint64_t readers = 0;
    if (tensor && model_tensor_is_stored(tensor))
        table_get(&splitting->readers, payload_key(tensor), &readers);
    struct use use = use_through(survey->uses, node, slot);
    if (readers < 2 || !use.first || (use.kinds & USE_STATISTIC))
        return EBB_OK;
    bool is_own;
    TRY(is_variable_of(survey, tensor, use.first, &is_own));
    if (!judge_use(&splitting->names, tensor, &use, is_own).is_held_back)
        return serves_owners ? give_own(splitting, &node->inputs[slot], &use) : EBB_OK;
    if (serves_owners ||
        !(is_variable(tensor->name) || table_get(&splitting->taken, tensor->index, NULL)))
        return EBB_OK;
    mark_revised(survey, true);
    return use_copy(survey, &node->inputs[slot], NULL, "Constant/y:0");
}

static ebb_status split_all(struct splitting *splitting)
{
    TRY(keras_names_find(splitting->survey, &splitting->names));
    TRY(count_readers(splitting));
    for (int pass = 0; pass < 2; pass++)
        FOR_EACH (node, &splitting->survey->model->nodes)
            for (size_t slot = 0; slot < (*node)->input_count; slot++)
                TRY(split_input(splitting, *node, slot, pass == 0));
    return EBB_OK;
}

/* Each layer gets a tensor of its own, and then the other readers get a constant. */
ebb_status split_keras_variables(struct survey *survey)
{
    struct splitting splitting = {survey};
    ebb_status status =
        survey->hints->producer == PRODUCER_TF2ONNX ? split_all(&splitting) : EBB_OK;
    table_free(&splitting.names.norm_scopes);
    table_free(&splitting.readers);
    table_free(&splitting.owned);
    table_free(&splitting.taken);
    return status;
}

/* ---- ONNX's LSTM and RNN add two biases, and Keras's have one: tf2onnx writes zeros after it ----
 */

static ebb_status halve_bias(struct survey *survey, struct model_tensor *both)
{
    static const int64_t last_axis = 1;
    struct model *model = survey->model;
    struct shape shape = SHAPE(both->shape.dims[0], both->shape.dims[1] / 2);
    size_t length = (size_t)shape.dims[1];
    float *values =
        region_alloc(&survey->scratch, (size_t)shape_elements(&both->shape), sizeof *values);
    if (!values)
        return fail_memory(survey->error);
    TRY(payload_read(model, both, 0, 0, (size_t)shape_elements(&both->shape), DTYPE_F32, values,
                     survey->error));
    for (size_t i = 0; i < (size_t)shape_elements(&shape); i++) {
        size_t place = i / length * 2 * length + i % length;
        if (values[place + length] != 0)
            return EBB_OK;
        values[i] = values[place];
    }
    mark_revised(survey, true);
    const char *name = region_format(&survey->scratch, "%s/bias", both->name);
    struct model_tensor *bias, *sizes, *zeros;
    if (!name)
        return fail_memory(survey->error);
    TRY(model_add_constant(model, name, DTYPE_F32, &shape, values, survey->error));
    bias = model_find(model, name);
    TRY(add_constant(survey, DTYPE_I64, &SHAPE(2), shape.dims, &sizes));
    TRY(add_constant(survey, DTYPE_F32, &SHAPE(1), &(float){0}, &zeros));
    TRY(compute_from(survey, both, "Concat", bias, zeros));
    struct attribute axis = {"axis", ATTRIBUTE_INT, 1, &last_axis};
    both->producer->attributes = region_copy(&model->region, &axis, sizeof axis);
    both->producer->attribute_count = both->producer->attributes != NULL;
    return both->producer->attributes ? compute_from(survey, zeros, "ConstantOfShape", sizes, NULL)
                                      : fail_memory(survey->error);
}

ebb_status halve_keras_biases(struct survey *survey)
{
    size_t count = survey->hints->producer == PRODUCER_TF2ONNX ? survey->model->tensors.count : 0;
    for (size_t i = 0; i < count; i++) {
        struct model_tensor *tensor = survey->model->tensors.items[i];
        const struct model_node *reader = survey->uses[i].first;
        if (model_node_is_among(reader, "LSTM RNN") && model_node_input(reader, 3) == tensor &&
            is_float_initializer(tensor) && tensor->dtype == DTYPE_F32 && !tensor->body &&
            tensor->shape.rank == 2 && tensor->shape.dims[1] % 2 == 0 &&
            payload_bytes(tensor) <= MAX_BIAS_BYTES)
            TRY(halve_bias(survey, tensor));
    }
    return EBB_OK;
}
