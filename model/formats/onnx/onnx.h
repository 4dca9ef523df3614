/* ONNX files, in and out. Neither direction holds a weight in memory. */
#ifndef MODEL_FORMATS_ONNX_ONNX_H
#define MODEL_FORMATS_ONNX_ONNX_H

#include "model/model.h"

/*
 * Fills an empty model, with its nodes in order and its tensors' roles decided. The caller frees it
 * whatever happens. The file, and any data files, stay open with it.
 */
ebb_status onnx_import(const char *path, struct model *model, ebb_error *error);

/* The same by an earlier `enum roles_revision`, for a run that began with it. */
ebb_status onnx_import_by_rules(const char *path, uint32_t roles_revision, struct model *model,
                                ebb_error *error);

#endif
