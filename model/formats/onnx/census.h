/* Counting what an ONNX file holds, for one that is too large to import. */
#ifndef MODEL_FORMATS_ONNX_CENSUS_H
#define MODEL_FORMATS_ONNX_CENSUS_H

#include "model/census.h"

/* Takes no more memory than a small buffer. */
ebb_status onnx_take_census(const char *path, struct census *census, ebb_error *error);

#endif
