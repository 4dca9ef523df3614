/* What a file's metadata says of where its tensors came from. All zeros knows nothing. */
#ifndef IO_MODEL_ROLES_HINTS_H
#define IO_MODEL_ROLES_HINTS_H

#include "graph/model.h"

#define MAX_CALL_ARGUMENTS 4 /* as many as BatchNorm has */

enum producer { OTHER_PRODUCER, PRODUCER_PYTORCH, PRODUCER_TF2ONNX };

enum declared_kind { UNDECLARED, DECLARED_PARAMETER, DECLARED_BUFFER };

/* What the exporter did to a parameter. Moving its elements about is none of these. */
enum folding {
    FOLDING_PICKS = 1 << 0,   /* takes some of its rows */
    FOLDING_REPEATS = 1 << 1, /* may hold a row several times */
    FOLDING_COMPUTES = 1 << 2,
};

/* A tensor that the exporter computed in advance. */
struct origin {
    const char *parameter; /* the first among what went into it, or NULL */
    size_t parameter_count, source_count;
    uint32_t foldings;
};

/* The PyTorch call that a node was made from. */
struct call {
    uint64_t arguments[MAX_CALL_ARGUMENTS]; /* its parameters and buffers, for hints_argument() */
    size_t argument_count;
    int64_t padding_row; /* of an embedding, or -1 */
};

struct export_hints {
    struct region region;
    enum producer producer;
    struct table declared;       /* name -> enum declared_kind */
    VECTOR(const char *) names;  /* of what is declared */
    struct table by_placeholder; /* the graph's name for it, such as "p_fc_weight" -> in `names` */
    size_t batch_norm_count;     /* in the PyTorch model */
    struct table origin_by_tensor, call_by_output;
    VECTOR(struct origin) origins;
    VECTOR(struct call) calls;
    struct table training_nodes; /* by first output: saving took them out of training mode */
};

static inline enum declared_kind hints_declared(const struct export_hints *hints, const char *name)
{
    uint64_t kind;
    return table_get(&hints->declared, fingerprint_text(name, 0), &kind) ? (enum declared_kind)kind
                                                                         : UNDECLARED;
}

/* NULL if the tensor is not known to be computed. */
static inline const struct origin *hints_origin(const struct export_hints *hints,
                                                const struct model_tensor *tensor)
{
    uint64_t index;
    return table_get(&hints->origin_by_tensor, fingerprint_text(tensor->name, 0), &index)
               ? &hints->origins.items[index]
               : NULL;
}

/* False if memory ran out. */
static inline bool hints_add_origin(struct export_hints *hints, const struct model_tensor *tensor,
                                    struct origin origin)
{
    return vector_push(&hints->origins, origin) &&
           table_put(&hints->origin_by_tensor, fingerprint_text(tensor->name, 0),
                     hints->origins.count - 1);
}

/* The parameter that the tensor was made from, or else its own name. */
static inline const char *hints_source(const struct export_hints *hints,
                                       const struct model_tensor *tensor)
{
    const struct origin *origin = hints_origin(hints, tensor);
    return origin && origin->parameter ? origin->parameter : tensor->name;
}

/* NULL if the file does not record it. */
static inline const struct call *hints_call(const struct export_hints *hints,
                                            const struct model_node *node)
{
    uint64_t index;
    return node->output_count && node->outputs[0] &&
                   table_get(&hints->call_by_output, fingerprint_text(node->outputs[0]->name, 0),
                             &index)
               ? &hints->calls.items[index]
               : NULL;
}

/* PyTorch's name for an argument, or NULL. */
static inline const char *hints_argument(const struct export_hints *hints, const struct call *call,
                                         size_t argument)
{
    uint64_t index;
    return table_get(&hints->by_placeholder, call->arguments[argument], &index)
               ? hints->names.items[index]
               : NULL;
}

static inline void hints_free(struct export_hints *hints)
{
    region_free(&hints->region);
    table_free(&hints->declared);
    vector_free(&hints->names);
    table_free(&hints->by_placeholder);
    table_free(&hints->origin_by_tensor);
    table_free(&hints->call_by_output);
    vector_free(&hints->origins);
    vector_free(&hints->calls);
    table_free(&hints->training_nodes);
}

#endif
