/* The calls that tell and foretell the path of a dynamic model. */
#include "base/sizes.h"
#include "runtime/dynamic/dynamic.h"
#include "runtime/train/trainer.h"

size_t ebb_trainer_path(const ebb_trainer *trainer, uint8_t *has_run, size_t capacity)
{
    const struct dynamic *dynamic = dynamic_if_any(&trainer->engine);
    size_t count = dynamic ? dynamic->blocks.list.count : 0;
    for (size_t b = 0; b < MIN(count, capacity); b++)
        has_run[b] = dynamic->had_run[b];
    return count;
}

void ebb_trainer_foretell(ebb_trainer *trainer, const uint8_t *will_run, size_t count)
{
    struct dynamic *dynamic = dynamic_if_any(&trainer->engine);
    if (!dynamic)
        return;
    for (size_t b = 0; b < dynamic->blocks.list.count; b++)
        dynamic->foretold[b] = b < count && will_run[b];
    dynamic->is_foretold = true;
}
