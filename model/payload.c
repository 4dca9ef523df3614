/* Elements of stored tensors, from memory, a file or the random generator. */
#include "model/payload.h"

#include "base/random.h"
#include "base/sizes.h"
#include "model/formats/onnx/wire.h"

#include <assert.h>
#include <string.h>
#include <sys/stat.h>

#define CONVERSION_ELEMENTS 16384 /* whole blocks of every type */
#define READ_BYTES MIB            /* the most that is in the page cache at once */

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are little-endian");

uint64_t model_file_stamp(const struct model_file *file, bool sees_all)
{
    struct stat about;
    if (fstat(file->descriptor, &about))
        return 0;
    struct timespec time = sees_all ? about.st_ctim : about.st_mtim;
    const int64_t figures[] = {about.st_size, time.tv_sec, time.tv_nsec};
    return fingerprint(figures, sizeof figures, 0);
}

static ebb_status read_uncached(const struct file *file, uint64_t offset, uint8_t *bytes,
                                uint64_t length, ebb_error *error)
{
    for (uint64_t done = 0; done < length; done += READ_BYTES) {
        size_t piece = MIN(length - done, READ_BYTES);
        TRY(file_read(file, offset + done, bytes + done, piece, error));
        file_drop_cache(file, offset + done, piece);
    }
    return EBB_OK;
}

/* An element is the low bytes of its varint, a 16-bit float's too. Of 4 bits, a pair is. */
static ebb_status read_varints(struct file file, const struct model_tensor *tensor, uint64_t first,
                               size_t count, uint8_t *bytes, ebb_error *error)
{
    const uint64_t *index = tensor->payload.bytes;
    size_t width = dtype_span_bytes(tensor->dtype, 1);
    first = dtype_span_bytes(tensor->dtype, first) / width;
    count = dtype_span_bytes(tensor->dtype, count) / width;
    uint64_t offset = index[first / VARINTS_PER_INDEX_ENTRY], value;
    struct wire wire = wire_open(file, error);
    for (uint64_t i = first - first % VARINTS_PER_INDEX_ENTRY;
         i < first + count && wire_varint(&wire, &offset, file.bytes, &value); i++)
        if (i >= first)
            memcpy(bytes + (i - first) * width, &value, width);
    wire_close(&wire);
    return wire.status;
}

static void draw(const struct model_tensor *tensor, uint64_t seed, uint64_t first, size_t count,
                 float *values)
{
    const struct payload *payload = &tensor->payload;
    uint64_t key = random_bits(seed, fingerprint_text(tensor->name, 0));
    if (payload->kind == PAYLOAD_NORMAL)
        random_normals(key, first, count, values);
    else
        for (size_t i = 0; i < count; i++)
            values[i] = 2 * random_uniform(key, first + i) - 1;
    for (size_t i = 0; i < count; i++)
        values[i] = payload->mean + payload->spread * values[i];
}

static bool is_fresh(const struct payload *payload)
{
    return payload->kind == PAYLOAD_UNIFORM || payload->kind == PAYLOAD_NORMAL;
}

/* Fresh elements come as F32, and the others in the tensor's type, from a block's start. */
static ebb_status fetch(const struct model *model, const struct model_tensor *tensor, uint64_t seed,
                        uint64_t first, size_t count, void *elements, ebb_error *error)
{
    const struct payload *payload = &tensor->payload;
    if (is_fresh(payload)) {
        draw(tensor, seed, first, count, elements);
        return EBB_OK;
    }
    struct file file = model_file_view(model, payload->file);
    if (payload->kind == PAYLOAD_VARINTS)
        return read_varints(file, tensor, first, count, elements, error);
    return read_uncached(&file, payload->offset + dtype_span_bytes(tensor->dtype, first), elements,
                         dtype_span_bytes(tensor->dtype, count), error);
}

ebb_status payload_read(const struct model *model, const struct model_tensor *tensor, uint64_t seed,
                        uint64_t first, size_t count, enum dtype dtype, void *elements,
                        ebb_error *error)
{
    assert(model_tensor_is_stored(tensor));
    assert(first + count <= (uint64_t)shape_elements(&tensor->shape));
    enum dtype held = is_fresh(&tensor->payload) ? DTYPE_F32 : tensor->dtype;
    if (count == 0)
        return EBB_OK;
    if (tensor->payload.kind == PAYLOAD_MEMORY) {
        dtype_convert_range(dtype, elements, held, tensor->payload.bytes, first, count);
        return EBB_OK;
    }
    if (dtype == held)
        return fetch(model, tensor, seed, first, count, elements, error);

    size_t skipped = first % (size_t)dtype_block_elements(held);
    size_t step = MIN(count, CONVERSION_ELEMENTS);
    void *buffer = malloc(dtype_span_bytes(held, skipped + step));
    ebb_status status = buffer ? EBB_OK : fail_memory(error);
    for (size_t done = 0; done < count && status == EBB_OK; done += step) {
        size_t piece = MIN(count - done, step);
        status = fetch(model, tensor, seed, first + done - skipped, skipped + piece, buffer, error);
        if (status == EBB_OK)
            dtype_convert_range(dtype, (char *)elements + dtype_span_bytes(dtype, done), held,
                                buffer, skipped, piece);
    }
    free(buffer);
    return status;
}

ebb_status payload_load(struct model *model, struct model_tensor *tensor, ebb_error *error)
{
    if (tensor->payload.kind == PAYLOAD_MEMORY)
        return EBB_OK;
    void *bytes = region_alloc(&model->region, payload_bytes(tensor), 1);
    if (!bytes)
        return fail_memory(error);
    TRY(payload_read(model, tensor, 0, 0, (size_t)shape_elements(&tensor->shape), tensor->dtype,
                     bytes, error));
    tensor->payload = (struct payload){.kind = PAYLOAD_MEMORY, .bytes = bytes};
    return EBB_OK;
}
