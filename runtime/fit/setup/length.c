/* How long a run is, in batches, steps and checkpoints. */
#include "runtime/fit/setup/setup.h"

#include "base/sizes.h"

static uint64_t saturating_product(uint64_t a, uint64_t b)
{
    uint64_t product;
    return checked_multiply(a, b, &product) ? product : UINT64_MAX;
}

/* The two limits on a run's length. Each is 0 where it does not apply, and both for an endless run.
 */
static uint64_t most_steps(const struct setup *setup)
{
    const struct arguments *arguments = setup->arguments;
    bool by_default = arguments->data && setup_is_synthetic(setup) && !arguments->epochs;
    return !arguments->steps && by_default ? SYNTHETIC_STEPS : arguments->steps;
}

static uint64_t most_epochs(const struct setup *setup)
{
    bool by_default = setup->arguments->data && !most_steps(setup);
    return MAX(setup->arguments->epochs, by_default);
}

/*
 * An epoch's last step may have fewer batches than the others. Version 1 filled that step up from
 * the next epoch.
 */
uint64_t setup_steps(const struct setup *setup)
{
    uint64_t limit = most_steps(setup), epochs = most_epochs(setup);
    if (!epochs)
        return limit;
    uint64_t batches = setup_batches(setup, setup->data_info.samples);
    uint64_t accumulate = setup->arguments->accumulate;
    uint64_t steps = setup->is_of_version_1
                         ? (saturating_product(batches, epochs) - 1) / accumulate + 1
                         : saturating_product((batches - 1) / accumulate + 1, epochs);
    return limit ? MIN(limit, steps) : steps;
}

uint64_t setup_head_steps(const struct setup *setup)
{
    uint64_t batches = setup_batches(setup, setup->data_info.samples);
    uint64_t epoch_steps = (batches - 1) / setup->arguments->accumulate + 1;
    return MIN(saturating_product(epoch_steps, setup->arguments->head_epochs), setup_steps(setup));
}

void setup_set_length(struct setup *setup)
{
    setup->options.planned_batches =
        saturating_product(most_steps(setup), setup->arguments->accumulate);
    setup->options.planned_samples =
        saturating_product(most_epochs(setup), setup->data_info.samples);
    /* Each validation may be the best so far, and the run ends with one more. */
    uint64_t batch = setup->arguments->batch ? setup->arguments->batch : setup_default_batch(setup);
    uint64_t samples = MAX(setup->data_info.samples, 1), epochs = most_epochs(setup);
    if (most_steps(setup)) {
        uint64_t by_steps =
            saturating_product(setup->options.planned_batches, MAX(batch, 1)) / samples + 1;
        epochs = epochs ? MIN(epochs, by_steps) : by_steps;
    }
    uint64_t every = setup->arguments->checkpoint_every.steps;
    uint64_t steps = most_steps(setup) ? most_steps(setup)
                                       : setup->options.planned_samples / MAX(batch, 1) /
                                             setup->arguments->accumulate;
    setup->options.planned_checkpoints =
        !setup_is_synthetic(setup) + (setup->validation ? epochs : 0) + (every ? steps / every : 0);
}

uint64_t setup_default_batch(const struct setup *setup)
{
    struct ebb_tensor_info input = {.size = sizeof input};
    if (setup->arguments->plan)
        return 0;
    ebb_model_input(setup->model, 0, &input);
    return input.rank > 0 && input.dims[0] > 0 ? (uint64_t)input.dims[0] : EBB_DEFAULT_BATCH;
}

uint64_t setup_batches(const struct setup *setup, uint64_t samples)
{
    return samples / setup->forecast.batch + (samples % setup->forecast.batch > 0);
}

uint64_t setup_inference_samples(const struct setup *setup)
{
    uint64_t batches = setup->arguments->steps, samples;
    if (!batches && setup_is_synthetic(setup))
        batches = SYNTHETIC_STEPS;
    if (!batches || !checked_multiply(batches, setup->forecast.batch, &samples))
        return setup->data_info.samples;
    return MIN(samples, setup->data_info.samples);
}
