#include "runtime/fit/setup/refusal.h"

#include "base/sizes.h"
#include "base/status.h"
#include "options/settings.h"

#include <ebbtrain/budget.h>
#include <inttypes.h>
#include <string.h>

/* A refusal's last sentence says what budget would do for the stage that failed. */
static void drop_advice(ebb_error *error)
{
    char *last = NULL;
    for (char *stop = error->message; (stop = strstr(stop, ". ")); stop++)
        last = stop;
    if (last && (strstr(last, SPELLED("--budget")) || strstr(last, "budget=")))
        *last = '\0';
}

ebb_status refusal_cover_job(const struct setup *setup, ebb_model *model,
                             const struct ebb_data_options *options, ebb_status status,
                             ebb_error *error)
{
    if (status != EBB_NO_PLAN)
        return status;
    const struct arguments *arguments = setup->arguments;
    const char *paths[2];
    struct ebb_job whole = {sizeof whole,
                            arguments->model,
                            model,
                            paths,
                            .data_options = options,
                            .options = &setup->options,
                            .adds_adapters = arguments->lora_rank > 0 || arguments->adapter};
    double share;
    if (!setup_is_synthetic(setup))
        paths[whole.data_count++] = setup_data_path(setup);
    if (arguments->val && !parse_share(arguments->val, &share))
        paths[whole.data_count++] = arguments->val;
    uint64_t bytes;
    ebb_error cause;
    if (ebb_sufficient_budget(&whole, &bytes, &cause) != EBB_OK)
        return fail(error, cause.status, "%s", cause.message);
    drop_advice(error);
    error_append(error, ". The whole job needs up to %" PRIu64 " MiB. Try --budget %" PRIu64 "M",
                 bytes / MIB, bytes / MIB);
    return status;
}
