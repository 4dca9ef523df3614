/* Models: open one, build one in code, see what is in it, and choose what to train. */
#ifndef EBBTRAIN_MODEL_H
#define EBBTRAIN_MODEL_H

#include <ebbtrain/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * An architecture, and where its first weights come from. It holds no weights itself. Do not change
 * or close a model while a trainer or a data set uses it.
 */
typedef struct ebb_model ebb_model;

#define EBB_MAX_RANK 8

/* How elements cross this interface, whatever their width in a file. */
enum ebb_type {
    EBB_FLOAT,   /* float */
    EBB_INTEGER, /* int64_t */
    EBB_BOOL,    /* uint8_t, 0 or 1 */
};

enum ebb_role {
    EBB_ROLE_INPUT,
    EBB_ROLE_OUTPUT,
    EBB_ROLE_TRAINED,
    EBB_ROLE_FROZEN,
    EBB_ROLE_STATISTIC, /* BatchNorm's running mean or variance */
    EBB_ROLE_CONSTANT,
};

struct ebb_tensor_info {
    size_t size; /* set to sizeof the struct */
    const char *name;
    enum ebb_type type;
    enum ebb_role role;
    const char *reason; /* for a weight, why it has that role */
    int rank;
    int64_t dims[EBB_MAX_RANK]; /* -1 where the model leaves one open */
    const char *torch_name;     /* PyTorch's name for it where that can be recovered, else `name` */
};

/*
 * `source` is a Hugging Face or timm folder, an ONNX file, or "zoo:NAME" for a built-in
 * architecture with fresh weights. "hf:ORG/NAME[/FILE]" is taken from the hub's cache, and is
 * downloaded first if that lacks it. So is an adapter of such a name.
 */
EBB_API ebb_status ebb_model_open(const char *source, ebb_model **model, ebb_error *error);
EBB_API void ebb_model_close(ebb_model *model);

/* What opens it again: the source that it was given, with any sizes that it took from data. */
EBB_API const char *ebb_model_source(const ebb_model *model);

/* ---- Building in code. Nodes are ONNX operators of opset 17, added inputs first. ---- */

EBB_API ebb_status ebb_model_create(ebb_model **model, ebb_error *error);

/* `dims` is the shape of one sample: the batch axis is put in front. */
EBB_API ebb_status ebb_model_add_input(ebb_model *model, const char *name, enum ebb_type type,
                                       int rank, const int64_t *dims, ebb_error *error);

/* A weight that starts uniform in mean ± spread, drawn from the trainer's seed. */
EBB_API ebb_status ebb_model_add_weight(ebb_model *model, const char *name, int rank,
                                        const int64_t *dims, float mean, float spread,
                                        ebb_error *error);

/* A constant, such as a Reshape's shape. The values are copied. */
EBB_API ebb_status ebb_model_add_constant(ebb_model *model, const char *name, enum ebb_type type,
                                          int rank, const int64_t *dims, const void *values,
                                          ebb_error *error);

/*
 * `inputs` and `outputs` are names separated by commas. `attributes` is NULL or like
 * "strides=[2,2] group=4 epsilon=1e-5 mode=nearest": a number with a point or exponent is a float.
 * An attribute that the operator lacks is refused. As in ONNX, a BatchNormalization only uses the
 * batch's statistics, and updates its running ones, with "training_mode=1"; and a Dropout only
 * drops if its third input is a constant true.
 */
EBB_API ebb_status ebb_model_add_node(ebb_model *model, const char *op_type, const char *inputs,
                                      const char *outputs, const char *attributes,
                                      ebb_error *error);

/*
 * The nodes that are added between these two calls form a subgraph, which may read every tensor in
 * sight and may hold subgraphs of its own. An If, Loop or Scan then names it, as in
 * "then_branch=NAME else_branch=OTHER" or "body=NAME". `inputs` are new names, and may be "".
 */
EBB_API ebb_status ebb_model_open_body(ebb_model *model, const char *name, const char *inputs,
                                       ebb_error *error);
EBB_API ebb_status ebb_model_close_body(ebb_model *model, const char *outputs, ebb_error *error);

/* Names an output, after the last node. See ebb_model_add_target() for which ones train. */
EBB_API ebb_status ebb_model_add_output(ebb_model *model, const char *name, ebb_error *error);

/* ---- Looking inside. Each returns false or NULL past the last. Strings live with the model. ----
 */

EBB_API bool ebb_model_input(const ebb_model *model, size_t index, struct ebb_tensor_info *info);
EBB_API bool ebb_model_output(const ebb_model *model, size_t index, struct ebb_tensor_info *info);

/* Every stored tensor: parameters, running statistics and constants. */
EBB_API bool ebb_model_weight(const ebb_model *model, size_t index, struct ebb_tensor_info *info);

struct ebb_node_info {
    size_t size;
    const char *name;
    const char *op_type;
    bool supported; /* false only if the first output needs the node, and it is refused */
};
EBB_API bool ebb_model_node(const ebb_model *model, size_t index, struct ebb_node_info *info);

/* The files of external data that must be copied with an ONNX file, by their paths from its folder.
 */
EBB_API const char *ebb_model_data_file(const ebb_model *model, size_t index);

/* What a user should know before training, such as that BatchNorm was folded by the exporter. */
EBB_API const char *ebb_model_note(const ebb_model *model, size_t index);

/* Fixes the shape of one sample of an input, where the model leaves dimensions open. */
EBB_API ebb_status ebb_model_set_input_shape(ebb_model *model, const char *name, int rank,
                                             const int64_t *dims, ebb_error *error);

/* ---- Metadata: ONNX's metadata_props. It is saved with the model. ---- */

/* A JSON list of the classes' names, by label. Opening data sets it, and a new head removes it. */
#define EBB_CLASSES_KEY "ebbtrain.classes.v1"

/* NULL if there is no such key. */
EBB_API const char *ebb_model_metadata(const ebb_model *model, const char *key);

/* A NULL value removes the key. A model holds up to 256 keys, and 1 MiB in all. */
EBB_API ebb_status ebb_model_set_metadata(ebb_model *model, const char *key, const char *value,
                                          ebb_error *error);

/* ---- Choosing what to train ---- */

/*
 * The first ebb_model_train() freezes everything but its matches; later calls add theirs, and
 * ebb_model_freeze() takes some away. A new head and adapters stay trained. A glob matches a
 * weight's `name` or `torch_name`; one that matches no weight is an error. If it matches float
 * constants and no parameter, ebb_model_train() makes parameters of those.
 */
EBB_API ebb_status ebb_model_train(ebb_model *model, const char *glob, ebb_error *error);
EBB_API ebb_status ebb_model_freeze(ebb_model *model, const char *glob, ebb_error *error);

/* Freezes the scales and shifts of norms, and makes BatchNorm use its running statistics. */
EBB_API ebb_status ebb_model_freeze_norm(ebb_model *model, ebb_error *error);

/* Replaces the last layer by a fresh, trained one with `classes` outputs. */
EBB_API ebb_status ebb_model_new_head(ebb_model *model, int64_t classes, ebb_error *error);

/*
 * For a regression: multiplies the first output by `deviations` and adds `means`, along its last
 * axis, with nodes that are saved with the model. Its layers then learn standardized labels, while
 * labels, predictions and the reported loss keep their own unit.
 */
EBB_API ebb_status ebb_model_scale_output(ebb_model *model, const double *means,
                                          const double *deviations, size_t count, ebb_error *error);

/*
 * Freezes the model and adds trained adapters of `rank`, scaled by alpha / rank, to the linear
 * layers whose weights match `targets`: globs or module names separated by commas, or NULL for all
 * but the head. A new head, and what ebb_model_train() chose, stay trained.
 */
EBB_API ebb_status ebb_model_add_lora(ebb_model *model, int rank, double alpha, const char *targets,
                                      ebb_error *error);

/*
 * As ebb_model_add_lora(), but the adapters start as a PEFT folder or a GGUF adapter has them, and
 * so does whatever else that holds, such as a head. All of those train. After a failure the model
 * can only be closed.
 */
EBB_API ebb_status ebb_model_load_adapter(ebb_model *model, const char *path, ebb_error *error);

/* Whether ebb_save_adapter() could write `path` now, and its reader would load every part. */
EBB_API ebb_status ebb_check_adapter_output(const ebb_model *model, const char *path,
                                            ebb_error *error);

#ifdef __cplusplus
}
#endif
#endif
