/* The public model handle: opening one, building one, and looking inside. */
#include "model/handle.h"

#include "base/sizes.h"
#include "model/architectures/architecture.h"
#include "model/architectures/zoo.h"
#include "model/build.h"
#include "model/formats/formats.h"
#include "model/formats/gguf/gguf.h"
#include "model/formats/hub/hub.h"
#include "model/formats/hub/names.h"
#include "model/formats/hub/resolve.h"
#include "model/formats/onnx/onnx.h"
#include "model/lower/lower.h"

#include <ebbtrain/ebbtrain.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

/* An output's shape is found at this batch size, which no other axis is likely to have. */
#define PROBE_BATCH 7

ebb_status ebb_model_create(ebb_model **model, ebb_error *error)
{
    if (!model)
        return fail_null(error);
    *model = calloc(1, sizeof **model);
    if (!*model)
        return fail_memory(error);
    (*model)->model.source = "the model";
    (*model)->model.opset = BUILD_OPSET;
    return EBB_OK;
}

enum model_origin model_origin_of(const char *source)
{
    struct stat about;
    if (strncmp(source, ZOO_PREFIX, strlen(ZOO_PREFIX)) == 0)
        return ORIGIN_BUILT;
    if (is_hub_name(source) || (stat(source, &about) == 0 && S_ISDIR(about.st_mode)))
        return ORIGIN_FOLDER;
    return gguf_is_meant(source) ? ORIGIN_GGUF : ORIGIN_ONNX;
}

static ebb_status load_pretrained(const char *source, struct model *model, ebb_error *error)
{
    struct pretrained pretrained = {0};
    bool is_gguf = model->origin == ORIGIN_GGUF;
    ebb_status status = (is_gguf ? gguf_read : hub_folder_read)(source, model, &pretrained, error);
    bool names_source = is_gguf && status != EBB_OK;
    if (status == EBB_OK)
        status = architecture_build(&pretrained, model, error);
    if (status != EBB_OK && !names_source)
        error_prefix(error, "%s", source);
    pretrained_free(&pretrained);
    return status;
}

static ebb_status load(const char *source, struct model *model, ebb_error *error)
{
    model->source = region_string(&model->region, source);
    if (!model->source)
        return fail_memory(error);
    model->origin = model_origin_of(source);
    if (model->origin != ORIGIN_BUILT && hub_name_is_likely(source))
        return fail(
            error, EBB_INVALID,
            "cannot open %.200s: there is no such file. To take it from the hub, write " HUB_PREFIX
            "%.200s",
            source, hub_plain_name(source).text);
    if (model->origin == ORIGIN_ONNX)
        return onnx_import(source, model, error);
    if (model->origin != ORIGIN_BUILT)
        return load_pretrained(source, model, error);
    ebb_status status = zoo_build(source + strlen(ZOO_PREFIX), model, error);
    if (status != EBB_OK)
        error_prefix(error, "%s", source);
    return status;
}

ebb_status model_keep_hub_name(struct model *model, const char *given, ebb_error *error)
{
    if (!is_hub_name(given) || !model->location)
        return EBB_OK;
    const char *name = region_string(&model->region, given);
    if (!name)
        return fail_memory(error);
    model->source = name;
    return EBB_OK;
}

ebb_status ebb_model_open(const char *source, ebb_model **model, ebb_error *error)
{
    if (!source || !model)
        return fail_null(error);
    char *cached = NULL;
    *model = NULL;
    if (is_hub_name(source))
        TRY(hub_resolve(source, &(struct hub_request){HUB_MODEL}, &cached, error));
    ebb_status status = ebb_model_create(model, error);
    if (status == EBB_OK)
        status = load(cached ? cached : source, &(*model)->model, error);
    free(cached);
    if (status == EBB_OK)
        status = model_keep_hub_name(&(*model)->model, source, error);
    if (status == EBB_OK)
        status = lower_mark_refused(&(*model)->model, error);
    if (status != EBB_OK) {
        ebb_model_close(*model);
        *model = NULL;
    }
    return status;
}

ebb_status model_check_has_head(const struct model *model, ebb_error *error)
{
    if (!model->lacks_head)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s was saved without a classifier. Train it with --new-head, which adds one for "
                "the data's classes",
                model->source);
}

ebb_status model_reopen(struct model *model, uint32_t roles_revision, ebb_error *error)
{
    struct model other = {.origin = ORIGIN_ONNX, .opset = BUILD_OPSET};
    other.source = region_string(&other.region, model->source);
    ebb_status status = other.source
                            ? onnx_import_by_rules(other.source, roles_revision, &other, error)
                            : fail_memory(error);
    if (status == EBB_OK)
        status = lower_mark_refused(&other, error);
    model_free(status == EBB_OK ? model : &other);
    if (status == EBB_OK)
        *model = other;
    return status;
}

void ebb_model_close(ebb_model *model)
{
    if (model)
        model_free(&model->model);
    free(model);
}

ebb_status ebb_check_output(const ebb_model *model, const char *path, ebb_error *error)
{
    if (!model || !path)
        return fail_null(error);
    return model_writer_check(&model->model, path, CONTENTS_MODEL, NULL, error);
}

ebb_status ebb_check_adapter_output(const ebb_model *model, const char *path, ebb_error *error)
{
    if (!model || !path)
        return fail_null(error);
    return model_writer_check(&model->model, path, CONTENTS_ADAPTER, NULL, error);
}

/* ---- Building ---- */

static ebb_status dtype_of(enum ebb_type type, enum dtype *dtype, ebb_error *error)
{
    static const enum dtype dtypes[] = {
        [EBB_FLOAT] = DTYPE_F32, [EBB_INTEGER] = DTYPE_I64, [EBB_BOOL] = DTYPE_BOOL};
    if ((size_t)type >= COUNT_OF(dtypes))
        return fail(error, EBB_INVALID, "%d is not an ebb_type", (int)type);
    *dtype = dtypes[type];
    return EBB_OK;
}

/* Adds the caller's dimensions to those that `shape` has. */
static ebb_status append_dims(const char *name, int rank, const int64_t *dims, struct shape *shape,
                              ebb_error *error)
{
    if (rank < 0 || rank > MAX_RANK - shape->rank || (rank > 0 && !dims))
        return fail(error, EBB_INVALID, "'%s' needs a list of 0 to %d dimensions, and has %d", name,
                    MAX_RANK - shape->rank, dims ? rank : 0);
    for (int axis = 0; axis < rank; axis++)
        shape->dims[shape->rank++] = dims[axis];
    return EBB_OK;
}

ebb_status ebb_model_add_input(ebb_model *model, const char *name, enum ebb_type type, int rank,
                               const int64_t *dims, ebb_error *error)
{
    if (!model || !name)
        return fail_null(error);
    enum dtype dtype;
    struct shape shape = SHAPE(OPEN_DIM);
    TRY(dtype_of(type, &dtype, error));
    TRY(append_dims(name, rank, dims, &shape, error));
    struct open_dims open = {.names = {"batch"}};
    return model_add_input(&model->model, name, dtype, &shape, &open, error);
}

ebb_status ebb_model_add_weight(ebb_model *model, const char *name, int rank, const int64_t *dims,
                                float mean, float spread, ebb_error *error)
{
    if (!model || !name)
        return fail_null(error);
    if (!isfinite(mean) || !isfinite(spread))
        return fail(error, EBB_INVALID, "the mean and spread of '%s' must be finite", name);
    struct shape shape = {0};
    TRY(append_dims(name, rank, dims, &shape, error));
    struct payload start = {.kind = PAYLOAD_UNIFORM, .mean = mean, .spread = spread};
    return model_add_weight(&model->model, name, &shape, start, error);
}

ebb_status ebb_model_add_constant(ebb_model *model, const char *name, enum ebb_type type, int rank,
                                  const int64_t *dims, const void *values, ebb_error *error)
{
    if (!model || !name || !values)
        return fail_null(error);
    enum dtype dtype;
    struct shape shape = {0};
    TRY(dtype_of(type, &dtype, error));
    TRY(append_dims(name, rank, dims, &shape, error));
    return model_add_constant(&model->model, name, dtype, &shape, values, error);
}

ebb_status ebb_model_add_node(ebb_model *model, const char *op_type, const char *inputs,
                              const char *outputs, const char *attributes, ebb_error *error)
{
    if (!model || !op_type || !inputs || !outputs)
        return fail_null(error);
    TRY(model_check_attribute_names(op_type, attributes, error));
    return model_add_node(&model->model, op_type, inputs, outputs, attributes, error);
}

ebb_status ebb_model_open_body(ebb_model *model, const char *name, const char *inputs,
                               ebb_error *error)
{
    if (!model || !name || !inputs)
        return fail_null(error);
    return model_open_body(&model->model, name, inputs, error);
}

ebb_status ebb_model_close_body(ebb_model *model, const char *outputs, ebb_error *error)
{
    if (!model || !outputs)
        return fail_null(error);
    return model_close_body(&model->model, outputs, error);
}

/*
 * Declares the last output's type and shape, as a file would. A model that cannot be lowered yet,
 * as with an open dimension, keeps them undeclared: the trainer reports what is wrong with it.
 */
static ebb_status declare_last_output(struct model *model, ebb_error *error)
{
    size_t count = model->outputs.count;
    struct model_tensor *output = model->outputs.items[count - 1];
    if (output->dtype != DTYPE_NONE)
        return EBB_OK;
    struct lowered *lowered = calloc(count, sizeof *lowered);
    if (!lowered)
        return fail_memory(error);
    struct graph graph = {0};
    struct lower_request request = {.model = model, .batch = PROBE_BATCH, .guess = GUESS_MOST};
    ebb_status status = lower_model(&request, &graph, lowered, count, NULL);
    if (status == EBB_OK) {
        const struct value *value = lowered[count - 1].value;
        output->dtype = value->dtype;
        output->shape.rank = value->shape.rank;
        for (int axis = 0; axis < value->shape.rank; axis++) {
            int64_t size = value->shape.dims[axis];
            int onnx_axis = lowered[count - 1].order[axis];
            bool follows_batch = onnx_axis == 0 && size % PROBE_BATCH == 0;
            output->shape.dims[onnx_axis] = follows_batch ? OPEN_DIM : size;
        }
    }
    graph_free(&graph);
    free(lowered);
    return status == EBB_NO_MEMORY ? fail_memory(error) : EBB_OK;
}

ebb_status ebb_model_add_output(ebb_model *model, const char *name, ebb_error *error)
{
    if (!model || !name)
        return fail_null(error);
    TRY(model_add_output(&model->model, name, error));
    TRY(lower_mark_refused(&model->model, error));
    return declare_last_output(&model->model, error);
}

/* ---- Looking inside ---- */

static bool describe(const struct model_tensor *tensor, enum ebb_role role,
                     struct ebb_tensor_info *info)
{
    enum dtype computed = dtype_computed(tensor->dtype == DTYPE_NONE ? DTYPE_F32 : tensor->dtype);
    struct ebb_tensor_info ours = {
        .size = sizeof ours,
        .name = tensor->name,
        .type = computed == DTYPE_F32    ? EBB_FLOAT
                : computed == DTYPE_BOOL ? EBB_BOOL
                                         : EBB_INTEGER,
        .role = role,
        .reason = tensor->reason ? tensor->reason : "",
        .rank = tensor->shape.rank,
        .torch_name = model_torch_name(tensor),
    };
    memcpy(ours.dims, tensor->shape.dims, sizeof ours.dims);
    sized_struct_write(info, &ours, sizeof ours);
    return true;
}

bool ebb_model_input(const ebb_model *model, size_t index, struct ebb_tensor_info *info)
{
    return model && index < model->model.inputs.count &&
           describe(model->model.inputs.items[index], EBB_ROLE_INPUT, info);
}

bool ebb_model_output(const ebb_model *model, size_t index, struct ebb_tensor_info *info)
{
    return model && index < model->model.outputs.count &&
           describe(model->model.outputs.items[index], EBB_ROLE_OUTPUT, info);
}

bool ebb_model_weight(const ebb_model *model, size_t index, struct ebb_tensor_info *info)
{
    if (!model || index >= model->model.stored.count)
        return false;
    const struct model_tensor *tensor = model->model.stored.items[index];
    if (tensor->role == ROLE_PARAMETER)
        return describe(
            tensor, tensor->frozen || tensor->is_untargeted ? EBB_ROLE_FROZEN : EBB_ROLE_TRAINED,
            info);
    return describe(tensor, tensor->role == ROLE_STATISTIC ? EBB_ROLE_STATISTIC : EBB_ROLE_CONSTANT,
                    info);
}

bool ebb_model_node(const ebb_model *model, size_t index, struct ebb_node_info *info)
{
    if (!model || index >= model->model.nodes.count)
        return false;
    const struct model_node *node = model->model.nodes.items[index];
    struct ebb_node_info ours = {sizeof ours, node->name, node->op_type, !node->is_refused};
    sized_struct_write(info, &ours, sizeof ours);
    return true;
}

const char *ebb_model_data_file(const ebb_model *model, size_t index)
{
    for (size_t i = 0; model && i < model->model.files.count; i++)
        if (model->model.files.items[i].location && index-- == 0)
            return model->model.files.items[i].location;
    return NULL;
}

const char *ebb_model_source(const ebb_model *model)
{
    return model ? model->model.source : NULL;
}

const char *ebb_model_note(const ebb_model *model, size_t index)
{
    return model && index < model->model.notes.count ? model->model.notes.items[index] : NULL;
}

ebb_status ebb_model_set_input_shape(ebb_model *model, const char *name, int rank,
                                     const int64_t *dims, ebb_error *error)
{
    if (!model || !name)
        return fail_null(error);
    struct model_tensor *input = model_find(&model->model, name);
    if (!input || input->role != ROLE_INPUT) {
        error_set(error, EBB_INVALID, "%s has no input '%s'. It has", model->model.source, name);
        FOR_EACH (other, &model->model.inputs)
            error_append(error, " '%s'", (*other)->name);
        return EBB_INVALID;
    }
    struct shape shape = SHAPE(input->shape.dims[0]);
    TRY(append_dims(name, rank, dims, &shape, error));
    bool fits = shape.rank == input->shape.rank && model_shape_is_valid(&shape);
    for (int axis = 1; fits && axis < shape.rank; axis++) {
        bool is_open = input->shape.dims[axis] == OPEN_DIM || model_dim_name(input, axis);
        fits = shape.dims[axis] >= 0 && (is_open || shape.dims[axis] == input->shape.dims[axis]);
    }
    if (!fits)
        return fail(error, EBB_INVALID, "input '%s' of %s has shape %s, which cannot become %s",
                    name, model->model.source, format_shape(&input->shape).text,
                    format_shape(&shape).text);
    int64_t most = model->model.most_positions;
    if (most && shape.dims[1] > most)
        return fail(error, EBB_INVALID,
                    "%s has positions for %lld tokens, and a sequence has %lld. Cut them shorter, "
                    "as --seq-len does for text",
                    model->model.source, (long long)most, (long long)shape.dims[1]);
    input->shape = shape;
    return EBB_OK;
}
