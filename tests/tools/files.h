/* The files that the command reads and writes, by paths relative to the test's own folder. */
#ifndef TESTS_TOOLS_FILES_H
#define TESTS_TOOLS_FILES_H

#include <ebbtrain/ebbtrain.h>
#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

/* Makes it the current folder. Everything here does so by itself. */
void enter_test_folder(void);

bool exists(const char *path);

/* The number of paths that match, hidden ones included. */
size_t count_matches(const char *pattern);

/* The contents and a final zero, to be freed. `bytes` may be NULL. */
char *read_file(const char *path, size_t *bytes);
void write_file(const char *path, const void *contents, size_t bytes);
bool same_contents(const char *path, const char *other_path);

/* Copies a file with every `old` replaced by `replacement`, which has the same length. */
void copy_replacing(const char *from, const char *to, const char *old, const char *replacement);

/* `type` is like "<f4", and `shape` like "10, 3". */
void write_npy(const char *path, const char *type, const char *shape, const void *elements,
               size_t bytes);

/* With fresh weights. */
void save_model(const ebb_model *model, const char *path);

/* chain.onnx: few tasks, with nine activations of 8 KiB a sample that the backward pass needs. */
void save_chain(const char *first_activation);

/* To be freed. */
struct floats {
    float *values;
    size_t count;
};

struct floats read_npy(const char *path);
struct floats read_onnx_tensor(const char *path, const char *name);
struct floats read_safetensor(const char *path, const char *name);

/* An object with a member for each tensor. */
json_t *read_safetensors_header(const char *path);

#endif
