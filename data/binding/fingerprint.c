/* A number that follows what a data set holds, wherever its files are and however they are packed.
 */
#include "data/binding/data.h"

#include "base/sizes.h"
#include "data/sources/cache.h"

static ebb_status write_sums(void *array, struct cache_writer *writer, ebb_error *error)
{
    struct array_sums sums;
    TRY(array_verify(array, &sums, error));
    return cache_append(writer, 0, &sums, sizeof sums, error);
}

/* A large array is read through once, and what that gives is kept until its file changes. */
static ebb_status find_sums(const struct source_request *request, const struct member *member,
                            struct array *array, struct array_sums *sums, ebb_error *error)
{
    if (array_bytes(array) <= QUICK_PASS_BYTES)
        return array_verify(array, sums, error);
    struct source_request of_file = *request;
    of_file.path = member->path;
    struct cache_key key = {"fingerprint2", member->index, array->stamp};
    struct cache cache;
    ebb_status status = cache_open(&of_file, &key, write_sums, array, &cache, error);
    if (status == EBB_OK)
        status = cache_read(&cache, 0, 0, sums, sizeof *sums, error);
    cache_close(&cache);
    return status;
}

ebb_status data_seal_array(ebb_data *data, const struct member *member, struct array *array,
                           ebb_error *error)
{
    if (member->offered)
        return EBB_OK;
    struct array_sums sums;
    TRY(find_sums(data->request, member, array, &sums, error));
    return catalog_seal_array(&data->catalog, array, &sums, error);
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
    const struct subset *subset = data->batch.order.subset;
    if (subset)
        value = fingerprint(subset->words, subset->word_count * sizeof *subset->words, value);
    for (size_t slot = 0; slot < data->input_count; slot++)
        value = mix_array(&data->inputs[slot].array, value);
    for (size_t i = 0; i < MAX(data->target_count, 1); i++)
        value = mix_array(&data->targets[i].own_labels.array, value);
    if (data->own_mask.array.read)
        value = mix_array(&data->own_mask.array, value);
    return data_mix_scaling(data, value);
}
