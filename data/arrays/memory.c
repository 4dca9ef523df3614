#include "data/arrays/memory.h"

#include "base/sizes.h"
#include "base/table.h"
#include "data/formats.h"

#include <string.h>

static ebb_status read_memory(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error)
{
    (void)error;
    dtype_convert(dtype, elements, array->dtype,
                  (const char *)array->borrowed + first * dtype_bytes(array->dtype), count);
    return EBB_OK;
}

static void advise_nothing(const struct array *array, uint64_t first, uint64_t count,
                           file_advice advice)
{
    (void)array, (void)first, (void)count, (void)advice;
}

static enum dtype dtype_named(const char *name)
{
    static const enum dtype taken[] = {DTYPE_F16, DTYPE_F32, DTYPE_F64, DTYPE_I8,
                                       DTYPE_I16, DTYPE_I32, DTYPE_I64, DTYPE_U8,
                                       DTYPE_U16, DTYPE_U32, DTYPE_U64, DTYPE_BOOL};
    for (size_t i = 0; name && i < COUNT_OF(taken); i++)
        if (!strcmp(dtype_name(taken[i]), name))
            return taken[i];
    return DTYPE_NONE;
}

static ebb_status borrow(const struct ebb_array *given, struct array *array, ebb_error *error)
{
    if (!given->name || !given->elements)
        return fail(error, EBB_INVALID, "an array in memory needs a name and its elements");
    *array = (struct array){given->name, dtype_named(given->type), .read = read_memory,
                            .advise = advise_nothing, .borrowed = given->elements};
    if (array->dtype == DTYPE_NONE)
        return fail(error, EBB_INVALID,
                    "the array %s has the type %s. Data is float16 to float64, int8 to int64, "
                    "uint8 to uint64, or bool",
                    given->name, given->type ? given->type : "NULL");
    if (given->rank < 1 || given->rank > EBB_MAX_RANK)
        return fail(error, EBB_INVALID,
                    "the array %s has %d axes, and needs 1 to %d. The first counts its samples",
                    given->name, given->rank, EBB_MAX_RANK);
    array->shape.rank = given->rank;
    memcpy(array->shape.dims, given->dims, (size_t)given->rank * sizeof *given->dims);
    if (!shape_is_valid(&array->shape) || shape_elements(&array->shape) == 0)
        return fail(error, EBB_INVALID, "the array %s has the shape %s, which holds no samples",
                    given->name, format_shape(&array->shape).text);
    if ((uintptr_t)given->elements % dtype_bytes(array->dtype))
        return fail(error, EBB_INVALID, "the array %s is not aligned to its elements", given->name);
    array->fingerprint = fingerprint(given->elements, array_bytes(array), 0);
    return EBB_OK;
}

uint64_t memory_arrays_key(const struct ebb_array *arrays, size_t count, uint64_t key)
{
    for (size_t i = 0; i < count; i++) {
        struct array array = {0};
        borrow(&arrays[i], &array, NULL);
        key = fingerprint_text(arrays[i].name ? arrays[i].name : "", key ^ array.fingerprint);
    }
    return key;
}

static bool claims(const struct source_request *request)
{
    return request->options->array_count && !strcmp(request->path, EBB_ARRAYS_PATH);
}

static ebb_status open_arrays(const struct source_request *request, struct catalog *catalog,
                              ebb_error *error)
{
    for (size_t i = 0; i < request->options->array_count; i++) {
        struct array array;
        TRY(borrow(&request->options->arrays[i], &array, error));
        array.name = region_format(&catalog->region, "the array %s", array.name);
        if (!array.name)
            return fail_memory(error);
        TRY(catalog_offer(catalog, request->options->arrays[i].name, &array, error));
    }
    catalog_sort(catalog);
    return EBB_OK;
}

static ebb_status visit_no_files(const struct source_request *request, struct catalog *catalog,
                                 const struct file_visitor *visitor, ebb_error *error)
{
    (void)request, (void)catalog, (void)visitor, (void)error;
    return EBB_OK;
}

const struct source memory_source = {claims, open_arrays, .visit_files = visit_no_files,
                                     .kind = EBB_DATA_ARRAYS};
