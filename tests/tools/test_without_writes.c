/* A budget too small for a network's largest activation needs no writes, and changes no bit. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <inttypes.h>

/* Its largest activation is 15 MiB, and its weights are 9 MiB. */
#define FIXED_RUN                                                                                  \
    "train zoo:mobilenet-v2,size=64,classes=10 --data synthetic --batch 40 --steps 1 --threads 1 " \
    "--optimizer sgd --tile 512K --search off --json"

static void replays_cross_the_norms(void)
{
    const struct outcome *run = ebbtrain_ok(FIXED_RUN " --budget 2G --out roomy.safetensors");
    CU_ASSERT(number_of(run->last, "recomputed_tasks") == 0);
    uint64_t budget_bytes = named_least_budget(FIXED_RUN " --no-paging");
#ifndef EBB_SANITIZED /* its code is larger */
    CHECK(budget_bytes <= 34 * MIB, "the least budget is %s", format_bytes(budget_bytes).text);
#endif
    run = ebbtrain_ok(FIXED_RUN " --no-paging --out tight.safetensors --budget %" PRIu64,
                      budget_bytes);
    check_peak_rss(run, budget_bytes);
    CU_ASSERT(number_of(run->last, "recomputed_tasks") > 0);
    CHECK(same_contents("roomy.safetensors", "tight.safetensors"), "the weights differ");
}

TEST_MAIN(TEST(replays_cross_the_norms))
