/* Putting a tensor's elements in their file, in the type and the order that they have there. */
#include "model/formats/write/widen.h"

#include <assert.h>

#define CHUNK_ELEMENTS 8192

/* Elements [first, first + count) of a tensor. */
struct elements {
    uint64_t first;
    size_t count;
    enum dtype dtype;
    const void *data;
};

struct place {
    struct file *file;
    uint64_t offset; /* of the tensor */
    enum dtype dtype;
};

static ebb_status write_at(const struct place *place, uint64_t first, size_t count,
                           const void *data, ebb_error *error)
{
    return file_write(place->file, place->offset + dtype_span_bytes(place->dtype, first), data,
                      dtype_span_bytes(place->dtype, count), error);
}

static ebb_status put_converted(const struct place *place, const struct elements *given,
                                void *buffer, ebb_error *error)
{
    for (size_t done = 0; done < given->count; done += CHUNK_ELEMENTS) {
        size_t count = MIN(given->count - done, CHUNK_ELEMENTS);
        dtype_convert_range(place->dtype, buffer, given->dtype, given->data, done, count);
        TRY(write_at(place, given->first + done, count, buffer, error));
    }
    return EBB_OK;
}

/* A row of an adapter is a few bytes, so whole heads are rearranged in memory and written at once.
 */
static ebb_status put_rearranged(const struct place *place, const struct rearrangement *how,
                                 uint64_t columns, const struct elements *given, char *buffer,
                                 ebb_error *error)
{
    float *values = (float *)buffer;
    char *saved = buffer + CHUNK_ELEMENTS * sizeof(float);
    uint64_t head = (uint64_t)MAX(how->head_rows, 1) * columns;
    for (size_t done = 0, count; done < given->count; done += count) {
        uint64_t first = given->first + done, room = MIN(given->count - done, CHUNK_ELEMENTS);
        bool has_heads = first % head == 0 && room >= head;
        count = has_heads ? room / head * head : MIN(room, columns - first % columns);
        dtype_convert_range(DTYPE_F32, values, given->dtype, given->data, done, count);
        for (size_t i = 0; how->addend != 0 && i < count; i++)
            values[i] += how->addend;
        if (has_heads) {
            for (uint64_t row = 0; row < count / columns; row++)
                dtype_convert(place->dtype,
                              saved +
                                  rearranged_row(how, row) * columns * dtype_bytes(place->dtype),
                              DTYPE_F32, values + row * columns, columns);
        } else {
            dtype_convert(place->dtype, saved, DTYPE_F32, values, count);
            first = rearranged_row(how, first / columns) * columns + first % columns;
        }
        TRY(write_at(place, first, count, saved, error));
    }
    return EBB_OK;
}

ebb_status model_writer_put(struct model_writer *writer, const struct model_tensor *tensor,
                            uint64_t first, size_t count, enum dtype dtype, const void *elements,
                            ebb_error *error)
{
    const struct destination *destination = &writer->destinations[tensor->index];
    const struct rearrangement *how = &destination->rearrangement;
    assert(destination->is_wanted && first + count <= (uint64_t)shape_elements(&tensor->shape));
    const struct place place = {&writer->files[destination->file].output.file, destination->offset,
                                widened_dtype(writer, tensor)};
    if ((dtype == place.dtype && rearrangement_is_none(how)) || count == 0)
        return write_at(&place, first, count, elements, error);

    assert(!dtype_is_quantized(place.dtype));
    void *buffer = malloc(CHUNK_ELEMENTS * (sizeof(float) + sizeof(double)));
    if (!buffer)
        return fail_memory(error);
    const struct elements given = {first, count, dtype, elements};
    uint64_t columns = (uint64_t)shape_product(&tensor->shape, 1, tensor->shape.rank);
    ebb_status status = rearrangement_is_none(how)
                            ? put_converted(&place, &given, buffer, error)
                            : put_rearranged(&place, how, columns, &given, buffer, error);
    free(buffer);
    return status;
}
