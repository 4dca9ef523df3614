/* The layers that convolutional networks share. Fresh weights start as torchvision's do. */
#ifndef MODEL_ARCHITECTURES_CONVOLUTION_H
#define MODEL_ARCHITECTURES_CONVOLUTION_H

#include "model/architectures/net.h"

/* Square, and padded to keep the size at stride 1. A stride or group count of 0 is 1. */
struct conv {
    int64_t width;
    int kernel, stride;
    int64_t groups;
    bool has_bias;
};

/* The input, of the net's `channels` and `size`. With `any_size` that size is only a default. */
struct flow net_images(struct net *net, bool any_size);

struct flow net_conv(struct net *net, const char *module, struct flow x, struct conv layer);

/* The modules "conv<number>" and "bn<number>". */
struct flow net_conv_norm(struct net *net, int number, struct flow x, struct conv layer);
struct flow net_relu(struct net *net, struct flow x);

/* Of a square map of that side. */
struct flow net_flatten(struct net *net, struct flow x, int64_t side);
struct flow net_global_average(struct net *net, struct flow x);

/* Starts as nn.Linear does. */
struct flow net_plain_linear(struct net *net, const char *module, struct flow x, int64_t width);

/* ---- What every model of timm begins and ends with ---- */

/* Checks the configuration, and adds the input. */
struct flow timm_images(struct net *net);

/* Dropout and the last layer, on [batch, features]. It starts as nn.Linear does without `start`. */
void timm_classifier(struct net *net, const char *module, struct flow x,
                     const struct payload *start);

#endif
