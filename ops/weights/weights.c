#include "ops/weights/weights.h"

#include "ops/basic/basic.h"

struct value *weight_behind_cast(struct value *value)
{
    struct value *stored = is_cast(value->producer) ? value->producer->inputs[0] : value;
    bool is_readable = stored->is_frozen && weight_is_narrow(stored->dtype);
    return is_readable && value->dtype == DTYPE_F32 ? stored : value;
}
