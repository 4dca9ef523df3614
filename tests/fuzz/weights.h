/* A model that has opened must have all of its weights inside its files. */
#ifndef TESTS_FUZZ_WEIGHTS_H
#define TESTS_FUZZ_WEIGHTS_H

#include "model/payload.h"

#include <stdlib.h>

static inline void read_last_elements(const struct model *model)
{
    FOR_EACH (tensor, &model->stored) {
        int64_t elements = shape_elements(&(*tensor)->shape);
        if (elements > 0 && payload_read(model, *tensor, 0, (uint64_t)elements - 1, 1, DTYPE_F32,
                                         &(float){0}, NULL))
            abort();
    }
}

#endif
