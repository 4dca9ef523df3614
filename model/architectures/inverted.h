/*
 * The stem and the inverted residual blocks of MobileNet and EfficientNet. A block widens its
 * input, filters each channel by itself, may weigh the channels, and narrows again.
 */
#ifndef MODEL_ARCHITECTURES_INVERTED_H
#define MODEL_ARCHITECTURES_INVERTED_H

#include "model/architectures/convolution.h"

/* Blocks that are alike but for the stride, which only the first has. */
struct block_run {
    int stage; /* its number in the weights' names; a stage may have several runs */
    int blocks, kernel, stride;
    double expansion; /* 1 leaves the widening out */
    int width;
    bool excites;           /* it has squeeze-and-excitation */
    const char *activation; /* NULL for the network's */
};

struct inverted_net {
    const struct block_run *runs;
    size_t run_count;
    int64_t stem_width;
    double width_factor, depth_factor;
    bool keeps_outer_depths; /* the first run and the last are not deepened */
    const char *activation;
    bool has_hard_excitation; /* MobileNetV3's, which is also wider */
    bool has_torchvision_names;
};

/* The multiple of 8 nearest to `width` times `factor`, or the next if that is a tenth too small. */
int64_t inverted_width(double width, double factor);

/* Adds the input, the stem and the blocks. Leaves the scope empty. */
struct flow inverted_features(struct net *net, const struct inverted_net *network);

/* A convolution, a BatchNorm and an activation, which may be NULL. */
struct flow inverted_unit(struct net *net, const char *conv, const char *norm, struct flow x,
                          struct conv layer, const char *activation);

#endif
