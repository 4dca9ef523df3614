/*
 * What an architecture is written with: layers that add nodes and weights under PyTorch's names.
 * The first failure sticks and makes later calls do nothing, so an architecture checks none.
 */
#ifndef MODEL_ARCHITECTURES_NET_H
#define MODEL_ARCHITECTURES_NET_H

#include "model/formats/pretrained.h"

/* The zoo's. An architecture has those whose default is not 0. */
struct net_options {
    int64_t classes, channels, size, layers, width, heads, vocabulary, length, code;
    int64_t experts, kv_heads, head_width, inner;
    int64_t dropout; /* 0 leaves the Dropout nodes out */
};

struct net {
    struct model *model;
    struct net_options options;
    const char *scope;           /* in front of every name, such as "layer1.0." */
    const struct json_t *config; /* of a family; see config.h */
    struct pretrained *files;    /* where the weights are, or NULL if all start fresh */
    const char *base_prefix;     /* such as "bert.", which files without a head leave out */
    bool adds_head;              /* the next weights are a head that the files lack */
    struct region scratch;
    ebb_status status;
    ebb_error *error;
};

/* An activation, and how many channels or features it has. */
struct flow {
    const char *name;
    int64_t width;
};

void net_smallcnn(struct net *net);
void net_vgg16(struct net *net);
void net_unet(struct net *net);
void net_skipnet(struct net *net);
void net_moe(struct net *net);
void net_looprnn(struct net *net);
void net_mlp(struct net *net);
void net_autoencoder(struct net *net);

/* ---- Tensors and nodes. Each returns the name of what it adds. ---- */

/* Lasts as long as the net. */
const char *net_text(struct net *net, const char *format, ...) PRINTF_LIKE(2);

static inline bool net_is_good(const struct net *net)
{
    return net->status == EBB_OK;
}

/* Fails the net as EBB_INVALID, unless it has failed already. */
void net_fail(struct net *net, const char *format, ...) PRINTF_LIKE(2);

/* Fails the net, unless `condition` holds. Returns whether the net is still good. */
bool net_require(struct net *net, bool condition, const char *message);

const char *net_input(struct net *net, const char *name, enum dtype dtype, struct shape shape,
                      const struct open_dims *open_dims);

/* Gives `x` the name "logits" and makes it the output. */
void net_output(struct net *net, struct flow x, struct shape shape,
                const struct open_dims *open_dims);

const char *net_constant(struct net *net, enum dtype dtype, struct shape shape, const void *values);
const char *net_float(struct net *net, float value);
const char *net_int(struct net *net, int64_t value);

/* A vector of integers, such as a Reshape's shape. */
const char *net_ints(struct net *net, struct shape values);

/* `inputs` ends with NULL. */
const char *net_node(struct net *net, const char *op_type, const char *attributes,
                     const char *const *inputs);
#define NODE(net, op_type, attributes, ...)                                                        \
    net_node(net, op_type, attributes, (const char *[]){__VA_ARGS__, NULL})

/* The same with outputs that the caller names, separated by commas. */
void net_add_node(struct net *net, const char *op_type, const char *attributes,
                  const char *const *inputs, const char *outputs);

/* Makes `x` the output, with a score for each class. */
void net_class_output(struct net *net, struct flow x);

/* ---- How weights start. A bias that starts as ABSENT is left out. ---- */

#define ABSENT ((struct payload){.kind = PAYLOAD_NONE})
#define FILLED(value) ((struct payload){.kind = PAYLOAD_UNIFORM, .mean = (value)})
#define UNIFORM(bound) ((struct payload){.kind = PAYLOAD_UNIFORM, .spread = (bound)})
#define NORMAL(deviation) ((struct payload){.kind = PAYLOAD_NORMAL, .spread = (deviation)})

/* ---- Weights ---- */

/* Binds the files' tensor SCOPE MODULE.NAME, or else adds a fresh one that begins as `start`. */
const char *net_weight(struct net *net, const char *module, const char *name, struct shape shape,
                       struct payload start);

/* The files' tensor of that full name, under any of its older spellings too. NULL if none. */
struct pretrained_tensor *net_find(struct net *net, const char *path);

/* Lets the files have tensors that match, though no layer reads them. */
void net_ignore(struct net *net, const char *glob);

/* Whether two of the files' tensors have the same type, shape and elements. */
bool net_look_alike(struct net *net, const struct pretrained_tensor *a,
                    const struct pretrained_tensor *b);

/* All elements of a small vector of the files, which is then used. */
void net_read_vector(struct net *net, struct pretrained_tensor *tensor, int64_t count,
                     float *values);

/* What a head that the files lack has until the user sizes it. */
#define PLACEHOLDER_CLASSES 2

/* Makes the weights that follow a fresh head, which the user must still size. */
void net_begin_missing_head(struct net *net);

/* ---- Layers ---- */

/* An operator of one input that keeps the width. */
struct flow net_apply(struct net *net, const char *op_type, const char *attributes, struct flow x);
struct flow net_add(struct net *net, struct flow x, struct flow y);

/* A ratio of 0 adds no node. A dropout's numbers follow from its scope and the count of nodes
 * before it, so a stored run of the zoo resumes alike only while those stay. */
struct flow net_dropout(struct net *net, struct flow x, float ratio);

/* By its name in transformers or timm, such as "gelu_new" or "hard_swish". */
struct flow net_activate(struct net *net, const char *activation, struct flow x);
struct flow net_multiply(struct net *net, struct flow x, struct flow y);
struct flow net_batch_norm(struct net *net, const char *module, struct flow x);

/* nn.Linear on a matrix. */
struct flow net_linear(struct net *net, const char *module, struct flow x, int64_t width,
                       struct payload weight, struct payload bias);

#endif
