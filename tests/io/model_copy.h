/* Saving a model with its first weights, as a trainer would with the trained ones. */
#ifndef TESTS_IO_MODEL_COPY_H
#define TESTS_IO_MODEL_COPY_H

#include "base/sizes.h"
#include "model/formats/write/writer.h"
#include "tests/support/test.h"

#include <jansson.h>
#include <stdio.h>

/* Supplies each tensor from its end to its start, in pieces that cut across its rows. */
static inline void save_copy(const struct model *model, const char *path,
                             enum model_contents contents, uint64_t onnx_limit_bytes)
{
    struct model_writer *writer;
    REQUIRE_OK(
        model_writer_open_limited(model, path, contents, onnx_limit_bytes, &writer, &test_error));
    FOR_EACH (tensor, &model->stored) {
        float piece[997];
        uint64_t end = (uint64_t)shape_elements(&(*tensor)->shape);
        for (size_t count; end > 0 && model_writer_wants(writer, *tensor); end -= count) {
            count = MIN(end, COUNT_OF(piece));
            REQUIRE_OK(
                payload_read(model, *tensor, 0, end - count, count, DTYPE_F32, piece, &test_error));
            REQUIRE_OK(model_writer_put(writer, *tensor, end - count, count, DTYPE_F32, piece,
                                        &test_error));
        }
    }
    REQUIRE_OK(model_writer_commit(writer, &test_error));
    model_writer_close(writer);
}

/* The header of a safetensors file, and where its tensors start. */
static inline json_t *read_safetensors_header(const char *path, size_t *data_offset)
{
    FILE *in = fopen(path, "rb");
    uint64_t length;
    REQUIRE(in && fread(&length, sizeof length, 1, in) == 1);
    json_t *header = json_loadf(in, JSON_DISABLE_EOF_CHECK, NULL);
    fclose(in);
    REQUIRE(header);
    *data_offset = sizeof length + length;
    return header;
}

/* Element `index` of a list in a tensor's entry, such as its "shape". 0 if there is none. */
static inline int64_t entry_number(const json_t *header, const char *name, const char *list,
                                   size_t index)
{
    return json_integer_value(
        json_array_get(json_object_get(json_object_get(header, name), list), index));
}

#endif
