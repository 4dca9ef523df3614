/*
 * What an architecture is written with: layers that add nodes and weights under PyTorch's names.
 * The first failure sticks and makes later calls do nothing, so an architecture checks none.
 */
#ifndef MODEL_ARCHITECTURES_NET_H
#define MODEL_ARCHITECTURES_NET_H

#include "model/model.h"

/* An architecture has those whose default is not 0. */
struct net_options {
    int64_t classes, channels, size, layers, width, heads, vocabulary, length, code;
    int64_t experts;
    int64_t dropout; /* 0 leaves the Dropout nodes out */
};

struct net {
    struct model *model;
    struct net_options options;
    const char *scope; /* in front of every name, such as "layer1.0." */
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
void net_resnet18(struct net *net);
void net_resnet50(struct net *net);
void net_vgg16(struct net *net);
void net_mobilenet_v2(struct net *net);
void net_unet(struct net *net);
void net_bert(struct net *net);
void net_gpt2(struct net *net);
void net_llama(struct net *net);
void net_skipnet(struct net *net);
void net_moe(struct net *net);
void net_looprnn(struct net *net);
void net_mlp(struct net *net);
void net_autoencoder(struct net *net);

/* ---- Tensors and nodes. Each returns the name of what it adds. ---- */

/* Lasts as long as the net. */
const char *net_text(struct net *net, const char *format, ...) PRINTF_LIKE(2);

/* Fails the net, unless `condition` holds. Returns whether the net is still good. */
bool net_require(struct net *net, bool condition, const char *message);

const char *net_input(struct net *net, const char *name, enum dtype dtype, struct shape shape,
                      const struct open_dims *open_dims);

/* Gives `x` the name "logits" and makes it the output. */
void net_output(struct net *net, struct flow x, struct shape shape,
                const struct open_dims *open_dims);

const char *net_weight(struct net *net, const char *module, const char *name, struct shape shape,
                       struct payload start);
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

/* ---- How weights start. A bias that starts as ABSENT is left out. ---- */

#define ABSENT ((struct payload){.kind = PAYLOAD_NONE})
#define FILLED(value) ((struct payload){.kind = PAYLOAD_UNIFORM, .mean = (value)})
#define UNIFORM(bound) ((struct payload){.kind = PAYLOAD_UNIFORM, .spread = (bound)})
#define NORMAL(deviation) ((struct payload){.kind = PAYLOAD_NORMAL, .spread = (deviation)})

/* ---- Layers ---- */

/* An operator of one input that keeps the width. */
struct flow net_apply(struct net *net, const char *op_type, const char *attributes, struct flow x);
struct flow net_add(struct net *net, struct flow x, struct flow y);
struct flow net_dropout(struct net *net, struct flow x, float ratio);
struct flow net_batch_norm(struct net *net, const char *module, struct flow x);

/* nn.Linear on a matrix. */
struct flow net_linear(struct net *net, const char *module, struct flow x, int64_t width,
                       struct payload weight, struct payload bias);

#endif
