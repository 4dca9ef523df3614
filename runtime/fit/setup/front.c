#include "runtime/fit/setup/front.h"

#include "data/sources/cache.h"
#include "runtime/fit/setup/forecast.h"
#include "runtime/train/trainer.h"

/* Beside the prepared data, so that it is cleared with that. Without it, the run keeps its own. */
static void locate_file(struct setup *setup)
{
    const struct ebb_data_options options = {.cache_dir = setup->arguments->cache_dir};
    const struct source_request request = {setup->arguments->data, &options};
    cache_locate(&request, &(struct cache_key){"front1"}, &setup->front_path, NULL);
}

void setup_offer_front(struct setup *setup, bool is_head_phase, struct ebb_options *options)
{
    options->repeated_samples = 0;
    if (!setup->arguments->data || setup_is_synthetic(setup) || setup->is_of_version_1 ||
        setup->saves_plan || setup->arguments->plan || options->inference_only ||
        (setup->arguments->augment && !is_head_phase) ||
        count_elements(setup->model, EBB_ROLE_FROZEN) == 0)
        return;
    if (!setup->front_path)
        locate_file(setup);
    options->front_cache_path = setup->front_path;
    options->repeated_samples = setup->data_info.samples +
                                (setup->validation ? data_samples(setup->validation) : 0) +
                                (setup->test ? data_samples(setup->test) : 0);
}

uint64_t setup_front_runs(const struct setup *setup)
{
    return setup->earlier_front_runs + (setup->trainer ? setup->trainer->front.runs : 0);
}
