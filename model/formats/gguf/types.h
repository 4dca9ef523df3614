/* ggml's numbers for the types of tensors, and where a file's tensors may lie. */
#ifndef MODEL_FORMATS_GGUF_TYPES_H
#define MODEL_FORMATS_GGUF_TYPES_H

#include "model/formats/gguf/container.h"

/* DTYPE_NONE for a type that we cannot decode. */
enum dtype gguf_dtype(uint32_t type);

/* Of a type that gguf_dtype() gives. */
uint32_t gguf_type_number(enum dtype dtype);

/* Refuses a type that we cannot decode, and tensors that do not follow each other in the file. */
ebb_status gguf_check_tensors(const struct gguf *gguf, ebb_error *error);

#endif
