/* What a file's metadata says of where its tensors came from. All zeros knows nothing. */
#ifndef MODEL_ROLES_HINTS_H
#define MODEL_ROLES_HINTS_H

#include "model/model.h"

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

enum declared_kind hints_declared(const struct export_hints *hints, const char *name);

/* NULL if the tensor is not known to be computed. */
const struct origin *hints_origin(const struct export_hints *hints,
                                  const struct model_tensor *tensor);

/* False if memory ran out. */
bool hints_add_origin(struct export_hints *hints, const struct model_tensor *tensor,
                      struct origin origin);

/* The parameter that the tensor was made from, or else its own name. */
const char *hints_source(const struct export_hints *hints, const struct model_tensor *tensor);

/* NULL if the file does not record it. */
const struct call *hints_call(const struct export_hints *hints, const struct model_node *node);

/* PyTorch's name for an argument, or NULL. */
const char *hints_argument(const struct export_hints *hints, const struct call *call,
                           size_t argument);

void hints_free(struct export_hints *hints);

#endif
