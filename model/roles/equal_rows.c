#include "model/roles/equal_rows.h"

#include "base/sizes.h"
#include "model/formats/formats.h"

#include <string.h>

#define CHUNK_ELEMENTS 512

ebb_status find_equal_rows(const struct model *model, struct model_tensor *tensor, ebb_error *error)
{
    int64_t rows = model->inputs.count ? model->inputs.items[0]->shape.dims[0] : OPEN_DIM;
    if (rows < 2 || tensor->shape.rank < 2 || tensor->shape.dims[0] != rows)
        return EBB_OK;
    uint64_t elements = (uint64_t)shape_elements(&tensor->shape), row = elements / (uint64_t)rows;
    uint64_t chunk[CHUNK_ELEMENTS], above[CHUNK_ELEMENTS];
    for (uint64_t first = row; first < elements; first += CHUNK_ELEMENTS) {
        size_t count = MIN(elements - first, CHUNK_ELEMENTS);
        TRY(payload_read(model, tensor, 0, first, count, tensor->dtype, chunk, error));
        TRY(payload_read(model, tensor, 0, first - row, count, tensor->dtype, above, error));
        if (memcmp(chunk, above, count * dtype_bytes(tensor->dtype)) != 0)
            return EBB_OK;
    }
    tensor->has_equal_rows = true;
    return EBB_OK;
}
