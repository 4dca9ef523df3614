/*
 * Small models written as text. Statements end with ';', and the last gives the model's output:
 *
 *     x input [1,4,6]; w weight [6,2]; h MatMul x w; a,b Split h axis=2; y Reshape a [1,-1];
 *
 * A list or a number is a constant, of floats if it has a point. "_" is an absent input.
 */
#ifndef TESTS_OPS_MODEL_TEXT_H
#define TESTS_OPS_MODEL_TEXT_H

#include "model/model.h"

/* The caller frees the model. */
struct model model_from_text(const char *text);

#endif
