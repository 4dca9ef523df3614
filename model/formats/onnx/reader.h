/* What the parts of the ONNX reader share. Failures stick in the wire. */
#ifndef MODEL_FORMATS_ONNX_READER_H
#define MODEL_FORMATS_ONNX_READER_H

#include "model/formats/onnx/fields.h"
#include "model/formats/onnx/wire.h"
#include "model/roles/hints.h"

struct reader {
    struct model *model;
    struct wire wire;
    struct export_hints *hints;
    struct table data_files; /* location -> index in model->files */
    struct table op_types;   /* text -> index of a node that holds a copy */

    struct model_body *body;          /* being read; NULL in the main graph */
    VECTOR(struct field) body_fields; /* by body: where it is in the file */
    struct table local_names;         /* a body and a name -> index of the tensor */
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

/* Reads what defines tensors. Returns the stretch of the graph that declares values. */
struct field reader_definitions(struct reader *reader, const struct field *graph);

/* ---- read_body.c ---- */

/* Gives the attribute a body, which read_bodies() fills. */
void reader_defer_body(struct reader *reader, const struct field *graph,
                       struct attribute *attribute);
void read_bodies(struct reader *reader);

/* What the name means in the body being read, or in one around it. NULL if none defines it. */
struct model_tensor *reader_find_local(struct reader *reader, const char *name);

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
