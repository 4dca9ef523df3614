/*
 * A model as its file has it: ONNX nodes on named tensors, in ONNX's layout, with open dimensions.
 * Import, the zoo and the public builder make one; lowering turns it into a graph for one batch
 * size; export writes it back. Large payloads stay where they are.
 */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "base/region.h"
#include "base/table.h"
#include "base/vector.h"
#include "graph/tensor.h"

#include <ebbtrain/data.h>
#include <string.h>

#define OPEN_DIM (-1)

#define MAX_MODEL_NODES 100000
#define MAX_MODEL_TENSORS 250000
#define MAX_NODE_OPERANDS 4096 /* inputs, outputs or attributes of one node */
#define MAX_NAME_BYTES 4096
#define MAX_METADATA_KEYS 256
#define MAX_METADATA_BYTES (1 << 20)
#define MAX_MODEL_BODIES 16384
#define MAX_BODY_DEPTH 16

enum tensor_role {
    ROLE_COMPUTED,
    ROLE_INPUT,
    ROLE_PARAMETER,
    ROLE_STATISTIC, /* BatchNorm's running mean or variance */
    ROLE_CONSTANT,
};

enum payload_kind {
    PAYLOAD_NONE,
    PAYLOAD_MEMORY,  /* `bytes`, of the tensor's own type. Small constants always arrive so */
    PAYLOAD_FILE,    /* little-endian elements at `offset` of the model's `file`-th file */
    PAYLOAD_VARINTS, /* protobuf varints in that file; `bytes` is an index of their offsets */
    PAYLOAD_UNIFORM, /* fresh, in mean ± spread */
    PAYLOAD_NORMAL,  /* fresh, with deviation `spread` */
};

struct payload {
    enum payload_kind kind;
    const void *bytes;
    uint32_t file;
    uint64_t offset;
    float mean, spread;
};

/* A list of pieces of the ONNX file that import does not interpret, and export copies. */
struct kept_bytes {
    uint64_t offset, length;
    struct kept_bytes *next;
};

/* What an input or output says of its open dimensions. */
struct open_dims {
    const char *names[MAX_RANK]; /* symbolic, or NULL. Axes of one name have one size */
    int64_t defaults[MAX_RANK];  /* the size to use if nothing else fixes it, or 0 */
};

struct model_tensor {
    uint32_t index; /* in model->tensors */
    const char *name;
    enum tensor_role role;
    const char *reason; /* for the role of a stored tensor */
    bool frozen;        /* a parameter that is not trained */
    enum dtype dtype;   /* DTYPE_NONE if not declared */
    /*
     * Known for stored tensors and inputs, and for outputs as declared. An input's axis 0 is the
     * batch: OPEN_DIM, or the size that it was exported with. Its other axes are OPEN_DIM until
     * data or the caller fixes them.
     */
    struct shape shape;
    struct open_dims *open_dims; /* may be NULL: use model_dim_name() and model_dim_or_default() */
    struct payload payload;
    bool has_equal_rows; /* a constant that is one row, repeated for each exported sample */
    struct model_node *producer;
    /*
     * A LoRA adapter on this matrix: lowering adds lora_scale * (B A) to it, and saving merges that
     * in. A is [rank, in] and B is [out, rank]; `out_axis` is the matrix's axis of length `out`. No
     * node names A or B.
     */
    struct model_tensor *lora_a, *lora_b;
    int out_axis;
    bool is_adapter;                /* it is an A or a B */
    bool is_cache;                  /* keys or values, which steps that generate update */
    bool is_new_head;               /* a fresh weight in place of the file's */
    bool is_from_adapter;           /* a saved adapter has replaced the model's own values */
    bool is_held_back;              /* frozen by import, and a constant to the user's globs */
    bool from_node;                 /* the value of a Constant node */
    bool transposed;                /* PyTorch holds the transpose of this matrix */
    bool flattened;                 /* PyTorch holds it as a vector */
    bool is_derived;                /* the exporter computed it, so PyTorch holds no such tensor */
    const char *recovered_name;     /* its name in PyTorch, where the exporter gave it another */
    const char *tied_name;          /* another that PyTorch has for it, or NULL */
    struct kept_bytes *declaration; /* its ValueInfoProto in the file, while that holds */
    const struct model_body *body;  /* the subgraph that defines it, or NULL */
    bool is_body_input;
    bool is_untargeted;   /* only outputs without a target need it, so no loss reaches it */
    int class_axis;       /* of an output, if its labels' shape has told it; else 0 */
    bool has_soft_labels; /* an output whose labels are a probability for each class */
};

struct body_value {
    struct model_tensor *tensor;
    struct kept_bytes *type; /* as the file declares it, or NULL */
};

/*
 * A subgraph of If, Loop or Scan. Its nodes and tensors are in the model's own lists, under names
 * that are unique there, and the nodes that its outputs need come before the node that owns it.
 */
struct model_body {
    uint32_t index;                  /* in model->bodies */
    const char *name;                /* may be NULL */
    const struct model_body *parent; /* NULL in the main graph */
    size_t input_count, output_count;
    struct body_value *inputs, *outputs;
    bool is_owned; /* by a node, for which only the builder has to wait */
};

/* The numbers are ONNX's. A tensor attribute is a constant of the model. */
enum attribute_type {
    ATTRIBUTE_OTHER = 0,
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT = 2,
    ATTRIBUTE_STRING = 3,
    ATTRIBUTE_TENSOR = 4,
    ATTRIBUTE_GRAPH = 5,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS = 7,
};

struct attribute {
    const char *name;
    enum attribute_type type;
    size_t count; /* 1 for a single float or int */
    const int64_t *ints;
    const float *floats;
    const char *text;
    struct model_tensor *tensor;
    struct kept_bytes *kept; /* all of an ATTRIBUTE_OTHER */
    struct model_body *body;
};

/* Constant nodes do not appear: import turns them into stored tensors. */
struct model_node {
    const char *name;    /* never NULL or empty */
    const char *op_type; /* "domain.Type" outside ONNX's own domain */
    size_t input_count, output_count, attribute_count;
    struct model_tensor **inputs; /* NULL for an absent optional one */
    struct model_tensor **outputs;
    struct attribute *attributes;
    const char *module; /* the PyTorch module that made it, such as "layer1.0.conv1", or NULL */
    struct kept_bytes *kept;
    bool is_refused;              /* the first output needs it, and its operator is not supported */
    int32_t padding_row_plus_one; /* of a Gather: that row gets no gradient from it. Else 0 */
    const struct model_body *body; /* the subgraph that it is in, or NULL */
};

struct model_file {
    const char *path;
    int descriptor;
    uint64_t bytes;
    uint64_t stamp;       /* of its size and its time of writing, when it was opened */
    const char *location; /* of external data, as the model names it; else NULL */
};

struct metadata_entry {
    const char *key, *value;
};

/* A known way in which the file would train otherwise than the model that it was exported from. */
struct model_flaw {
    const char *parameter; /* PyTorch's name, or NULL if the flaw is the whole model's */
    bool frozen;           /* the user does not train that parameter, so the flaw does no harm */
    const char *message;
    struct model_flaw *next;
};

/* The outputs that are trained, and the loss of each. */
struct targets {
    size_t count;
    struct model_tensor *outputs[EBB_MAX_TARGETS];
    enum ebb_loss losses[EBB_MAX_TARGETS];
};

enum model_origin {
    ORIGIN_BUILT, /* by the zoo, or in code */
    ORIGIN_ONNX,
    ORIGIN_FOLDER, /* of Hugging Face or timm */
    ORIGIN_GGUF,
};

/* All zeros is an empty model. */
struct model {
    struct region region;
    const char *source; /* its name in messages */
    enum model_origin origin;
    const char *location;    /* the folder or the GGUF file that `source` leads to, or NULL */
    const char *tokenizer;   /* a source of its tokenizer other than `location`, or NULL */
    const char *config_text; /* of such a model: JSON, with the keys of config.json */
    bool rotary_interleaved; /* as in `struct pretrained` */
    bool lacks_head;         /* its files hold no classifier, and it has not been given one yet */
    int64_t most_positions;  /* in a sequence, if a table of positions limits them; else 0 */
    int64_t most_boxes;      /* rows in a sample's labels, once data with boxes is bound; else 0 */
    struct decoder_marks *decoder; /* of an architecture with causal attention; else NULL */
    int opset;
    bool norms_frozen;      /* BatchNorm uses its running statistics, whatever the node says */
    bool trained_by_name;   /* a choice of what to train has frozen the rest */
    bool has_met_labels;    /* a data set has settled which outputs have targets */
    struct targets targets; /* as given; see model_targets() */
    struct model_flaw *flaws;
    uint32_t roles_revision; /* the latest of import's rules that made a difference to this model */
    bool is_regrouped;       /* the first rules give it other weights, or fewer that train */
    bool is_of_version_1; /* it serves a run of that release, and gets the same head and adapters */
    float lora_scale;
    const char *wrapper; /* what names start with and an adapter leaves out, or NULL */
    int64_t ir_version;
    struct kept_bytes *kept, *graph_kept; /* operator sets, metadata and the like */
    VECTOR(struct model_tensor *) tensors;
    VECTOR(struct model_tensor *) stored; /* those of them that model_store() gave a payload */
    VECTOR(struct model_node *) nodes;    /* in a valid order */
    VECTOR(struct model_body *) bodies;
    struct model_body *open_body; /* where the builder is adding nodes, or NULL */
    VECTOR(struct model_tensor *) inputs;
    VECTOR(struct model_tensor *) outputs;
    VECTOR(struct model_file) files;
    VECTOR(const char *) notes;
    VECTOR(struct metadata_entry) metadata; /* but for entries past the limits, which are kept */
    struct table by_name;
};

void model_free(struct model *model);

/* What it holds of the heap. */
size_t model_bytes(const struct model *model);

/* NULL if there is none. */
struct model_tensor *model_find(const struct model *model, const char *name);

/* Finds it, or adds it as a computed tensor. NULL if memory ran out. */
struct model_tensor *model_tensor_named(struct model *model, const char *name);

/* Gives a computed tensor its contents. False if memory ran out. */
bool model_store(struct model *model, struct model_tensor *tensor, enum tensor_role role,
                 enum dtype dtype, const struct shape *shape, struct payload payload);

/* Takes a stored tensor's contents away. */
void model_unstore(struct model *model, struct model_tensor *tensor);

/* Adds an empty subgraph inside `parent`, or inside the main graph if that is NULL. */
ebb_status model_new_body(struct model *model, const struct model_body *parent,
                          struct model_body **body, ebb_error *error);

/* NULL if the node has no subgraph of that name. */
const struct model_body *model_node_body(const struct model_node *node, const char *name);

/* NULL if the node has none of that name. */
const struct attribute *model_attribute(const struct model_node *node, const char *name);

/* An integer attribute, or the first of a list; `absent` if the node has neither. */
int64_t model_node_integer(const struct model_node *node, const char *name, int64_t absent);

/* The input, [batch, positions], that is 0 where a sequence is padding; or -1. */
int model_padding_mask(const struct model *model);

/* Like shape_is_valid(), but that dimensions may be open. */
bool model_shape_is_valid(const struct shape *shape);

/* Adds a sentence for the user. False if memory ran out. */
bool model_note(struct model *model, const char *format, ...) PRINTF_LIKE(2);

/* Fails with the first flaw that is not frozen, or if nobody has chosen what to train of a
 * quantized model. */
ebb_status model_check_flaws(const struct model *model, ebb_error *error);

/* NULL if there is no such key. */
const char *model_metadata(const struct model *model, const char *key);

/* Whether the limits leave room for `key` to have a value of that length. */
bool model_metadata_fits(const struct model *model, const char *key, uint64_t value_bytes);

/* Copies both. A NULL value removes the key. False if memory ran out. */
bool model_set_metadata(struct model *model, const char *key, const char *value);

bool model_name_ends_with(const char *name, const char *suffix);

/* False for NULL. */
static inline bool model_node_is(const struct model_node *node, const char *op_type)
{
    return node && strcmp(node->op_type, op_type) == 0;
}

/* The same for any of several types, separated by spaces. */
bool model_node_is_among(const struct model_node *node, const char *op_types);

/* NULL if there is no node, or it has no such input. */
static inline struct model_tensor *model_node_input(const struct model_node *node, size_t index)
{
    return node && index < node->input_count ? node->inputs[index] : NULL;
}

static inline bool model_tensor_is_stored(const struct model_tensor *tensor)
{
    return tensor->payload.kind != PAYLOAD_NONE;
}

/* Its key in PyTorch's state_dict, as far as that is known. */
static inline const char *model_torch_name(const struct model_tensor *tensor)
{
    return tensor->recovered_name ? tensor->recovered_name : tensor->name;
}

/* The symbolic name of an axis, such as "sequence_length", or NULL. */
static inline const char *model_dim_name(const struct model_tensor *tensor, int axis)
{
    return tensor->open_dims ? tensor->open_dims->names[axis] : NULL;
}

/* The axis's size, else its default, else OPEN_DIM. */
static inline int64_t model_dim_or_default(const struct model_tensor *tensor, int axis)
{
    int64_t fallback = tensor->open_dims ? tensor->open_dims->defaults[axis] : 0;
    return tensor->shape.dims[axis] == OPEN_DIM && fallback ? fallback : tensor->shape.dims[axis];
}

/* The batch size that the model declares, or OPEN_DIM. */
static inline int64_t model_exported_batch(const struct model *model)
{
    const struct shape *shape = model->inputs.count ? &model->inputs.items[0]->shape : NULL;
    return shape && shape->rank > 0 ? shape->dims[0] : OPEN_DIM;
}

static inline bool model_tensor_is_trained(const struct model_tensor *tensor)
{
    return tensor->role == ROLE_PARAMETER && !tensor->frozen;
}

/* Whether a trainer holds it in tiles. The other stored tensors are constants of the graph. */
static inline bool model_tensor_is_state(const struct model_tensor *tensor)
{
    return tensor->role == ROLE_PARAMETER || tensor->role == ROLE_STATISTIC ||
           (tensor->role == ROLE_CONSTANT && tensor->payload.kind != PAYLOAD_MEMORY);
}

#endif
