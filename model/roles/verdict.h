/* A tensor's role, and the second look that the file's producer calls for. */
#ifndef MODEL_ROLES_VERDICT_H
#define MODEL_ROLES_VERDICT_H

#include "model/roles/survey.h"

/* Why the framework may as well have a tensor's role the other way. Each has a note of its own. */
enum doubt {
    NO_DOUBT,
    DOUBT_UNMARKED,   /* the file does not mark its parameters */
    DOUBT_FOLDED,     /* PyTorch's older exporter computed it from the state_dict */
    DOUBT_BATCH_NORM, /* tf2onnx computed it from a BatchNormalization, which may be frozen */
    DOUBT_COUNT,
};

struct verdict {
    enum tensor_role role;
    const char *reason;
    enum doubt doubt;
    bool is_held_back; /* it looks like a parameter, and is frozen until the user names it */
};

#define PARAMETER(reason) ((struct verdict){ROLE_PARAMETER, reason})
#define CONSTANT(reason) ((struct verdict){ROLE_CONSTANT, reason})
#define GUESS(role, reason) ((struct verdict){role, "a guess: " reason, DOUBT_UNMARKED})
#define HELD_BACK(reason) ((struct verdict){ROLE_PARAMETER, reason, NO_DOUBT, true})
#define DOUBTED(doubt, reason) ((struct verdict){ROLE_PARAMETER, "a guess: " reason, doubt, true})
#define IN_DOUBT(reason) DOUBTED(DOUBT_UNMARKED, reason)

/* ---- doubts.c ---- */

/* The convolution or product that the tensor is added to, or NULL. */
const struct model_node *layer_before_bias(const struct use *use);

/* Whether it scales or shifts what a norm has just normalised. */
bool follows_norm(const struct use *use);

/* Holds back a parameter unless the file shows that it is one. For any producer but tf2onnx. */
ebb_status review(struct survey *survey, const struct model_tensor *tensor, bool is_older,
                  struct verdict *verdict);

/* ---- keras.c ---- */

/* What the names in a file from tf2onnx say. */
struct keras_names {
    bool has_variables;       /* without, as after jax2tf, names tell nothing */
    struct table norm_scopes; /* the layers that divide by a deviation of their own finding */
};

/* The caller frees `norm_scopes`. */
ebb_status keras_names_find(const struct survey *survey, struct keras_names *names);

struct verdict review_keras(const struct survey *survey, const struct keras_names *names,
                            const struct model_tensor *tensor, struct verdict verdict);

/* Calls the factor or the term of a folded BatchNorm "LAYER/folded_scale" or ".../folded_shift". */
ebb_status name_folded_norm(struct survey *survey, struct model_tensor *tensor);

#endif
