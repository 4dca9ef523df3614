/* The values that options may have. The library checks these where it uses them, and so does
 * flags_check(). */
#ifndef OPTIONS_RANGES_H
#define OPTIONS_RANGES_H

#include "base/status.h"

#include <ebbtrain/ebbtrain.h>

#define MAX_BATCH 1048576
#define MIN_TILE_BYTES 256
#define MAX_TILE_BYTES (INT64_C(1) << 40)

/* Refuses an option that is negative or not finite. */
ebb_status check_amount(const char *name, double amount, ebb_error *error);

/* The same for a power, which also has a limit. */
#define MAX_WATTS 100000
ebb_status check_watts(const char *name, double watts, ebb_error *error);

/* The weight decay must have been given its default. */
ebb_status check_trainer_options(const struct ebb_options *options, ebb_error *error);

ebb_status check_lora_alpha(double alpha, ebb_error *error);

/* Refuses a name for a trained model that tells no format. */
ebb_status check_model_format(const char *path, ebb_error *error);

static inline double default_weight_decay(enum ebb_optimizer optimizer)
{
    return optimizer == EBB_ADAMW || optimizer == EBB_ADAMW_8BIT ? EBB_ADAMW_WEIGHT_DECAY : 0;
}

#endif
