/* A tensor's role, and the second look that the file's producer calls for. */
#ifndef IO_MODEL_ROLES_VERDICT_H
#define IO_MODEL_ROLES_VERDICT_H

#include "io/model/roles/survey.h"

struct verdict {
    enum tensor_role role;
    const char *reason;
    bool is_guess;     /* the framework may as well have it the other way */
    bool is_held_back; /* it looks like a parameter, and is frozen until the user names it */
};

#define PARAMETER(reason) ((struct verdict){ROLE_PARAMETER, reason})
#define CONSTANT(reason) ((struct verdict){ROLE_CONSTANT, reason})
#define GUESS(role, reason) ((struct verdict){role, "a guess: " reason, true})
#define HELD_BACK(reason) ((struct verdict){ROLE_PARAMETER, reason, false, true})
#define IN_DOUBT(reason) ((struct verdict){ROLE_PARAMETER, "a guess: " reason, true, true})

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

#endif
