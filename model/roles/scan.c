#include "model/roles/scan.h"

#include "base/sizes.h"
#include "model/formats/formats.h"

bool scan_next(struct scan *scan)
{
    scan->first += scan->count;
    uint64_t left = (uint64_t)shape_elements(&scan->tensor->shape) - scan->first;
    scan->count = MIN(left, COUNT_OF(scan->values));
    scan->status = payload_read(scan->model, scan->tensor, 0, scan->first, scan->count, DTYPE_F32,
                                scan->values, scan->error);
    return scan->count > 0 && scan->status == EBB_OK;
}

ebb_status scan_is_filled(const struct model *model, const struct model_tensor *tensor,
                          bool *is_filled, ebb_error *error)
{
    struct scan scan = {model, tensor, error};
    float first = 0;
    *is_filled = true;
    while (*is_filled && scan_next(&scan)) {
        first = scan.first ? first : scan.values[0];
        for (size_t i = 0; i < scan.count; i++)
            *is_filled &= scan.values[i] == first;
    }
    return scan.status;
}
