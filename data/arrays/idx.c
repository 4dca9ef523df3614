/* IDX, the format of MNIST: two zeros, a type, a rank, then sizes and elements, all big-endian. */
#include "data/formats.h"

#include "base/sizes.h"

#include <endian.h>
#include <string.h>

enum { TYPE_AT = 2, RANK_AT = 3, SIZES_AT = 4 };

static const enum dtype types[] = {[0x08] = DTYPE_U8,  [0x09] = DTYPE_I8,  [0x0b] = DTYPE_I16,
                                   [0x0c] = DTYPE_I32, [0x0d] = DTYPE_F32, [0x0e] = DTYPE_F64};

static ebb_status parse_idx(const uint8_t *head, size_t bytes, struct array *array,
                            ebb_error *error)
{
    if (bytes < SIZES_AT || head[TYPE_AT] >= COUNT_OF(types) || !types[head[TYPE_AT]])
        return fail(error, EBB_INVALID, "it starts like an IDX file, but names no known type");
    if (head[RANK_AT] > MAX_RANK)
        return fail(error, EBB_INVALID, "it has more than %d axes", MAX_RANK);
    array->dtype = types[head[TYPE_AT]];
    array->is_big_endian = dtype_bytes(array->dtype) > 1;
    array->shape.rank = head[RANK_AT];
    array->offset = SIZES_AT;
    for (int axis = 0; axis < array->shape.rank; axis++) {
        uint32_t size;
        if (array->offset + sizeof size > bytes)
            return fail(error, EBB_INVALID, "the IDX header is cut short");
        memcpy(&size, head + array->offset, sizeof size);
        array->shape.dims[axis] = be32toh(size);
        array->offset += sizeof size;
    }
    return EBB_OK;
}

const struct array_format idx_format = {"\0\0", 2, parse_idx};
