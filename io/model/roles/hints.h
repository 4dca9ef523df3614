/* What a file's metadata says of where its tensors came from. All zeros knows nothing. */
#ifndef IO_MODEL_ROLES_HINTS_H
#define IO_MODEL_ROLES_HINTS_H

#include "graph/model.h"

enum declared_kind { UNDECLARED, DECLARED_PARAMETER, DECLARED_BUFFER };

/* A tensor that the exporter computed in advance. */
struct origin {
    const char *parameter; /* the first among what went into it, or NULL */
    size_t parameter_count, source_count;
};

struct export_hints {
    struct table declared;   /* name -> enum declared_kind */
    size_t batch_norm_count; /* in the PyTorch model */
    struct table origin_by_tensor;
    VECTOR(struct origin) origins;
    VECTOR(const char *) norm_weights; /* the declared parameters that are named so */
    struct table training_nodes;       /* by first output: saving took them out of training mode */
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

static inline void hints_free(struct export_hints *hints)
{
    table_free(&hints->declared);
    table_free(&hints->origin_by_tensor);
    vector_free(&hints->origins);
    vector_free(&hints->norm_weights);
    table_free(&hints->training_nodes);
}

#endif
