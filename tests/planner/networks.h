/*
 * Cost graphs shaped like the training steps of well-known networks: tiles of the batch, a backward
 * pass with accumulated gradients, and SGD with momentum. Times come from counts of operations and
 * bytes. The planner's benchmark uses them too.
 */
#ifndef TESTS_PLANNER_NETWORKS_H
#define TESTS_PLANNER_NETWORKS_H

#include <ebbtrain/planner.h>

enum network { RESNET_18, RESNET_50, VGG_16, U_NET, BERT, NETWORK_COUNT };

extern const char *const network_names[NETWORK_COUNT];

/* Each tile is one sample. Aborts if memory runs out. */
ebb_problem *network_problem(enum network network, unsigned tiles);

#endif
