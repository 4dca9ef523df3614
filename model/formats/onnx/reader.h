/* What the parts of the ONNX reader share. Failures stick in the wire. */
#ifndef MODEL_FORMATS_ONNX_READER_H
#define MODEL_FORMATS_ONNX_READER_H

#include "model/formats/onnx/fields.h"
#include "model/formats/onnx/wire.h"
#include "model/roles/hints.h"

/* A node that calls one of the model's own functions. */
struct function_call {
    uint32_t number; /* from 1 */
    const struct field *function;
    struct field node;
    const struct function_call *caller; /* whose function holds the node, or NULL */
    struct model_body *body;            /* that the node is in */
};

struct body_source {
    struct field graph;
    const struct function_call *call; /* whose names it sees, or NULL */
};

struct reader {
    struct model *model;
    struct wire wire;
    struct export_hints *hints;
    struct table data_files; /* location -> index in model->files */
    struct table op_types;   /* text -> index of a node that holds a copy */

    struct model_body *body;                 /* being read; NULL in the main graph */
    VECTOR(struct body_source) body_sources; /* by body */
    struct table local_names;                /* a call, a body and a name -> index of the tensor */

    const struct function_call *call; /* being inlined, or NULL */
    VECTOR(struct field) functions;   /* complete before any call points into it */
    struct table function_by_key;     /* a domain, a name and an overload -> index */
    VECTOR(struct function_call *) calls;
    uint64_t inlined_bytes;
    struct region scratch;
};

/* A TensorProto, read but for its elements. */
struct tensor_record {
    enum dtype dtype;
    struct shape shape;
    struct payload payload;
};

/* ---- read.c ---- */

/* Never NULL: "" after a failure. */
const char *reader_copy_text(struct reader *reader, const struct field *field);

/* Finds or adds the tensor that the field names. NULL for an empty name, and after a failure. */
struct model_tensor *reader_tensor(struct reader *reader, const struct field *name);

/* False, having failed, if something defines the tensor already. */
bool reader_claim(struct reader *reader, const struct model_tensor *tensor);

/* Adds the field to the front of a list, or to its first range if the two touch. */
void reader_keep(struct reader *reader, const struct field *field, struct kept_bytes **list);

/* The last field of that number in the message. Its number is 0 if there is none. */
struct field reader_find(struct reader *reader, const struct field *message, uint32_t number);

/* Reads a field of a repeated integer, packed or not. Counts past `room`, but stores no further. */
void reader_integers(struct reader *reader, const struct field *field, int64_t *values, size_t room,
                     size_t *count);

/* Leaves DTYPE_NONE where there is no type that we have. Returns whether there is a shape. */
bool reader_type(struct reader *reader, const struct field *value, struct model_tensor *tensor);

/* The version in an OperatorSetIdProto, or 0 if it is of another domain than ONNX's. */
int reader_opset(struct reader *reader, const struct field *message);

/* Reads what defines tensors. Returns the stretch of the graph that declares values. */
struct field reader_definitions(struct reader *reader, const struct field *graph);

/* ---- read_body.c ---- */

/* Gives the attribute a body, which read_bodies() fills. */
void reader_defer_body(struct reader *reader, const struct field *graph,
                       struct attribute *attribute);

/* Reads the bodies and the calls that have been put off, and those inside them. */
void read_bodies(struct reader *reader);

/*
 * Whether the body or the call being read, or a body around it, defines the name. It stands for
 * NULL if it is an input that the call leaves out.
 */
bool reader_find_local(struct reader *reader, const char *name, struct model_tensor **tensor);

/* Both give a name its meaning there, unless it has one, for which the second returns false. */
void reader_declare_local(struct reader *reader, const struct field *name);
bool reader_bind_local(struct reader *reader, const struct field *name,
                       const struct model_tensor *tensor);

/* ---- read_function.c ---- */

#define MAX_FUNCTIONS 16384
#define MAX_CALL_DEPTH 32
#define MAX_CALLS MAX_MODEL_NODES
#define MAX_INLINED_BYTES (256 * MIB)

/* Of a function, or of the one that a node names. */
uint64_t function_key(struct wire *wire, const struct field *message, bool is_call);

void reader_list_function(struct reader *reader, const struct field *function);

/* False unless the node calls a function, which read_bodies() then inlines. */
bool reader_defer_call(struct reader *reader, const struct field *node);
void read_call_of_function(struct reader *reader, const struct function_call *call);

/*
 * If the attribute refers to one of its function's, turns it into what the call gives, or else into
 * the default, and sets `reader->call` to where that stands. False if there is neither.
 */
bool reader_follow_reference(struct reader *reader, struct field *attribute);

/* ---- read_node.c and read_tensor.c ---- */

void read_node(struct reader *reader, const struct field *message);

/* `name` is for messages. */
bool read_tensor(struct reader *reader, const struct field *message, const char *name,
                 struct tensor_record *record);

/* ---- read_hints.c: the metadata of PyTorch's exporters ---- */

/* True for the entry that the writer makes anew. */
bool read_model_metadata(struct reader *reader, const struct field *entry);

void read_graph_metadata(struct reader *reader, const struct field *entry);
void read_node_metadata(struct reader *reader, const struct field *entry, struct model_node *node);
void read_value_metadata(struct reader *reader, const struct field *entry,
                         struct model_tensor *tensor);
void read_module_from_name(struct reader *reader, struct model_node *node);

#endif
