#include "options/ranges.h"

#include "base/sizes.h"
#include "options/paths.h"

#include <math.h>

ebb_status check_amount(const char *name, double amount, ebb_error *error)
{
    if (isfinite(amount) && amount >= 0)
        return EBB_OK;
    return fail(error, EBB_INVALID, "%s is %g, and must be a finite number, 0 or more", name,
                amount);
}

ebb_status check_watts(const char *name, double watts, ebb_error *error)
{
    if (watts >= 0 && watts <= MAX_WATTS)
        return EBB_OK;
    return fail(error, EBB_INVALID, "%s is %g, and must be from 0 to %d W", name, watts, MAX_WATTS);
}

#define LEAST_8BIT_TILE_BYTES 2048

static ebb_status check_power(const struct ebb_options *options, ebb_error *error)
{
    TRY(check_watts("the idle power", options->idle_watts, error));
    TRY(check_watts("the power under load", options->load_watts, error));
    TRY(check_watts("the storage's power", options->storage_watts, error));
    if (options->load_watts == 0 && (options->idle_watts > 0 || options->storage_watts > 0))
        return fail(error, EBB_INVALID,
                    "the idle or storage power is given: give the power under load too");
    if (options->load_watts < options->idle_watts)
        return fail(
            error, EBB_INVALID,
            "the power under load, %g W, is below the idle power, %g W: give the board's total",
            options->load_watts, options->idle_watts);
    return EBB_OK;
}

static ebb_status check_class_weights(const struct ebb_options *options, ebb_error *error)
{
    if (options->class_weight_count > EBB_MOST_SCORED_CLASSES)
        return fail(error, EBB_INVALID, "there are %zu class weights, and the limit is %d",
                    options->class_weight_count, EBB_MOST_SCORED_CLASSES);
    if (options->class_weight_count && !options->class_weights)
        return fail(error, EBB_INVALID, "the class weights have a count, and are NULL");
    for (size_t i = 0; i < options->class_weight_count; i++)
        TRY(check_amount("a class weight", options->class_weights[i], error));
    return EBB_OK;
}

ebb_status check_trainer_options(const struct ebb_options *options, ebb_error *error)
{
    TRY(check_class_weights(options, error));
    TRY(check_power(options, error));
    TRY(check_amount("the learning rate", options->learning_rate, error));
    TRY(check_amount("the momentum", options->momentum, error));
    TRY(check_amount("the weight decay", options->weight_decay, error));
    TRY(check_amount("the clipping norm", options->clip_norm, error));
    TRY(check_amount("the step deadline", options->step_deadline_seconds, error));
    TRY(check_amount("the search time", options->search_seconds, error));
    TRY(check_amount("the I/O timeout", options->io_timeout_seconds, error));
    TRY(check_amount("the I/O limit", options->io_limit_bytes_per_second, error));
    if ((unsigned)options->optimizer > EBB_ADAFACTOR ||
        (unsigned)options->loss > EBB_LOSS_DETECTION ||
        (unsigned)options->io_backend > EBB_IO_THREADS ||
        (unsigned)options->search > EBB_SEARCH_OFF)
        return fail(error, EBB_INVALID,
                    "the optimizer, loss, search or I/O back end is not a known one");
    if ((unsigned)options->precision > EBB_PRECISION_INT8)
        return fail(error, EBB_INVALID, "the precision is not a known one");
    if ((unsigned)options->prefetch > EBB_PREFETCH_ALL)
        return fail(error, EBB_INVALID, "the policy of fetching ahead is not a known one");
    if (options->momentum > 0 && options->optimizer != EBB_SGD)
        return fail(error, EBB_INVALID,
                    "momentum is a setting of SGD, and the optimizer is not SGD");
    if (options->optimizer == EBB_ADAMW_8BIT && options->tile_bytes &&
        options->tile_bytes < LEAST_8BIT_TILE_BYTES)
        return fail(error, EBB_INVALID,
                    "a tile must hold whole blocks of 8-bit moments: use --tile 2K or more");
    if (options->batch > MAX_BATCH)
        return fail(error, EBB_INVALID, "the batch is %zu, and the limit is %d", options->batch,
                    MAX_BATCH);
    if (options->tile_bytes &&
        (options->tile_bytes < MIN_TILE_BYTES || options->tile_bytes > MAX_TILE_BYTES))
        return fail(error, EBB_INVALID, "the tile size is %s, and must be from %d B to %s",
                    format_bytes(options->tile_bytes).text, MIN_TILE_BYTES,
                    format_bytes(MAX_TILE_BYTES).text);
    return EBB_OK;
}

ebb_status check_lora_alpha(double alpha, ebb_error *error)
{
    if (!(alpha >= 1e-6 && alpha <= 1e6))
        return fail(error, EBB_INVALID, "LoRA's alpha is 1e-6 to 1e6, not %g", alpha);
    return EBB_OK;
}

ebb_status check_model_format(const char *path, ebb_error *error)
{
    if (has_suffix(path, ".onnx") || has_suffix(path, ".safetensors") ||
        has_suffix(path, ".gguf") || has_suffix(path, "/"))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "cannot tell the format of %s: end its name in .onnx or .safetensors, in "
                ".gguf, or in / for a folder",
                path);
}
