/* A model of a few ONNX nodes, with random weights and one random batch, that a test can step. */
#ifndef TESTS_OPS_SMALL_MODEL_H
#define TESTS_OPS_SMALL_MODEL_H

#include "model/step/step.h"
#include "ops/training/loss.h"

#define SMALL_BATCH 3
#define SMALL_TENSORS 48
#define SMALL_ELEMENTS 1024 /* the most in a weight, the input, the output or the labels */

/* Each list ends with a row of zeros. The input is "x", and the output "y". */
struct small_recipe {
    int opset;
    struct shape input; /* of one sample */
    struct small_tensor {
        const char *name;
        struct shape shape;
        enum dtype dtype; /* DTYPE_NONE for a weight; else it is a constant */
        const void *values;
    } tensors[8];
    struct small_node {
        const char *op_type, *inputs, *outputs, *attributes;
    } nodes[16];
};

struct small_model {
    struct model model;
    struct graph graph; /* of the latest step */
    float state[SMALL_TENSORS][SMALL_ELEMENTS];
    float x[SMALL_ELEMENTS], y[SMALL_ELEMENTS];
    float targets[SMALL_ELEMENTS]; /* also the gradient of a caller's own loss */
    int64_t labels[SMALL_ELEMENTS];
    double summary[SUMMARY_LENGTH];
    enum ebb_loss loss;
};

/* Weights of the same name get the same values. Labels are 0, 1 or 2. */
struct small_model *small_model_create(const struct small_recipe *recipe, enum ebb_loss loss);
void small_model_free(struct small_model *small);

/* Builds a step of plain SGD and runs it in small tiles. */
ebb_status small_model_step(struct small_model *small, enum step_kind kind, double learning_rate);

/* Checks what a step does to each weight against finite differences of the loss. */
void small_model_check_gradients(struct small_model *small);

#endif
