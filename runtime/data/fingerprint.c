/* A number that follows what a data set holds, wherever its files are and however they are packed.
 */
#include "runtime/data/data.h"

#include "base/sizes.h"
#include "io/data/sources/cache.h"

/* A larger array is read through once, and its fingerprint is kept until its file changes. */
#define REMEMBERED_BYTES (16 * MIB)

static ebb_status write_fingerprint(void *array, struct cache_writer *writer, ebb_error *error)
{
    uint64_t value;
    TRY(array_fingerprint(array, &value, error));
    return cache_append(writer, 0, &value, sizeof value, error);
}

ebb_status data_fingerprint_array(const struct source_request *request, const struct member *member,
                                  struct array *array, ebb_error *error)
{
    if (member->offered || request->options->unlabelled)
        return EBB_OK;
    if (array_bytes(array) <= REMEMBERED_BYTES)
        return array_fingerprint(array, &array->fingerprint, error);
    struct source_request of_file = *request;
    of_file.path = member->path;
    struct cache_key key = {"fingerprint1", .settings = member->index};
    TRY(cache_stamp(member->path, &key.stamp, error));
    struct cache cache;
    ebb_status status = cache_open(&of_file, &key, write_fingerprint, array, &cache, error);
    if (status == EBB_OK)
        status = cache_read(&cache, 0, 0, &array->fingerprint, sizeof array->fingerprint, error);
    cache_close(&cache);
    return status;
}

static uint64_t mix_array(const struct array *array, uint64_t seed)
{
    uint64_t facts[] = {array->fingerprint, array->key, array->dtype, array->sample_stride};
    seed = fingerprint(array->shape.dims, (size_t)array->shape.rank * sizeof(int64_t), seed);
    return fingerprint(facts, sizeof facts, seed);
}

uint64_t data_fingerprint(const ebb_data *data)
{
    uint64_t part[] = {data->batch.order.first, data->batch.order.count};
    uint64_t value = fingerprint(part, sizeof part, 0);
    for (size_t slot = 0; slot < data->input_count; slot++)
        value = mix_array(&data->inputs[slot].array, value);
    return mix_array(&data->own_labels.array, value);
}
