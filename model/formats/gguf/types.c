#include "model/formats/gguf/types.h"

#include <inttypes.h>

static const struct {
    const char *name;
    enum dtype dtype;
} types[] = {
    [0] = {"F32", DTYPE_F32},
    [1] = {"F16", DTYPE_F16},
    [2] = {"Q4_0", DTYPE_Q4_0},
    [3] = {"Q4_1", DTYPE_Q4_1},
    [6] = {"Q5_0", DTYPE_Q5_0},
    [7] = {"Q5_1", DTYPE_Q5_1},
    [8] = {"Q8_0", DTYPE_Q8_0},
    [9] = {"Q8_1"},
    [10] = {"Q2_K"},
    [11] = {"Q3_K"},
    [12] = {"Q4_K", DTYPE_Q4_K},
    [13] = {"Q5_K", DTYPE_Q5_K},
    [14] = {"Q6_K", DTYPE_Q6_K},
    [15] = {"Q8_K"},
    [16] = {"IQ2_XXS"},
    [17] = {"IQ2_XS"},
    [18] = {"IQ3_XXS"},
    [19] = {"IQ1_S"},
    [20] = {"IQ4_NL", DTYPE_IQ4_NL},
    [21] = {"IQ3_S"},
    [22] = {"IQ2_S"},
    [23] = {"IQ4_XS"},
    [24] = {"I8"},
    [25] = {"I16"},
    [26] = {"I32"},
    [27] = {"I64"},
    [28] = {"F64"},
    [29] = {"IQ1_M"},
    [30] = {"BF16", DTYPE_BF16},
    [34] = {"TQ1_0"},
    [35] = {"TQ2_0"},
    [39] = {"MXFP4"},
};

enum dtype gguf_dtype(uint32_t type)
{
    return type < COUNT_OF(types) ? types[type].dtype : DTYPE_NONE;
}

uint32_t gguf_type_number(enum dtype dtype)
{
    uint32_t type = 0;
    while (type < COUNT_OF(types) && types[type].dtype != dtype)
        type++;
    return type;
}

static ebb_status fail_type(const struct gguf *gguf, const struct gguf_tensor *tensor,
                            ebb_error *error)
{
    error_set(error, EBB_INVALID, "%s: '%s' has the type ", gguf->file.name, tensor->name);
    if (tensor->type < COUNT_OF(types) && types[tensor->type].name)
        error_append(error, "%s, which is not supported.", types[tensor->type].name);
    else
        error_append(error, "%" PRIu32 ", which is unknown.", tensor->type);
    error_append(error, " These work:");
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].dtype != DTYPE_NONE)
            error_append(error, "%s %s", i ? "," : "", types[i].name);
    error_append(error, ". Get the model's Q4_K_M or Q8_0 file");
    return EBB_INVALID;
}

static ebb_status check_type(const struct gguf *gguf, const struct gguf_tensor *tensor,
                             ebb_error *error)
{
    enum dtype dtype = gguf_dtype(tensor->type);
    if (dtype == DTYPE_NONE)
        return fail_type(gguf, tensor, error);
    int block = dtype_traits(dtype)->block_elements;
    if (block > 1 && (tensor->shape.rank != 2 || tensor->shape.dims[1] % block))
        return fail(error, EBB_INVALID,
                    "%s is damaged: '%s' is %s, and %s needs a matrix with rows of whole blocks of "
                    "%d",
                    gguf->file.name, tensor->name, format_shape(&tensor->shape).text,
                    types[tensor->type].name, block);
    return EBB_OK;
}

ebb_status gguf_check_tensors(const struct gguf *gguf, ebb_error *error)
{
    uint64_t end = gguf->data_offset;
    FOR_EACH (tensor, &gguf->tensors) {
        TRY(check_type(gguf, tensor, error));
        if (tensor->offset != round_up(end, gguf->alignment))
            return fail(error, EBB_INVALID,
                        "%s is damaged: '%s' does not start where the tensor before it ends",
                        gguf->file.name, tensor->name);
        end = tensor->offset +
              dtype_span_bytes(gguf_dtype(tensor->type), (uint64_t)shape_elements(&tensor->shape));
    }
    if (gguf->tensors.count && end > gguf->file.bytes)
        return fail(error, EBB_INVALID,
                    "%s is truncated: it has %" PRIu64 " bytes, and its tensors need %" PRIu64
                    ". Download it again",
                    gguf->file.name, gguf->file.bytes, end);
    return EBB_OK;
}
