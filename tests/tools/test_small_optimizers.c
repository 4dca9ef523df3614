/* Adafactor and 8-bit AdamW, whose state is not shaped like the weights, through whole runs. */
#include "tests/tools/runs.h"

#include <inttypes.h>
#include <stdio.h>

#define QUICKLY " --data synthetic --batch 2 --threads 1 --search off --json"

#define MODEL "zoo:mlp,width=512"

static const char *const optimizers[] = {"adafactor", "adamw8bit"};

static void the_budget_does_not_change_the_bits(void)
{
    static const char *const models[] = {MODEL " --accumulate 2 --clip-norm 0.5",
                                         "zoo:moe,experts=4,layers=1"};
    for (size_t i = 0; i < 2 * COUNT_OF(models); i++) {
        char job[256];
        snprintf(job, sizeof job, "train %s --optimizer %s --steps 3 --tile 64K" QUICKLY,
                 models[i / 2], optimizers[i % 2]);
        ebbtrain_ok("%s --out roomy.safetensors", job);
        uint64_t budget_bytes = named_least_budget(job);
        const struct outcome *run =
            ebbtrain_ok("%s --out tight.safetensors --budget %" PRIu64, job, budget_bytes);
        check_paged_within(run, budget_bytes);
        CHECK(same_contents("roomy.safetensors", "tight.safetensors"), "`%s` differs", run->line);
    }
}

static void a_tile_must_hold_a_block(void)
{
    CHECK_REFUSED(ebbtrain("train " MODEL " --optimizer adamw8bit --tile 1K" QUICKLY), EBB_INVALID,
                  "--tile 2K");
}

TEST_MAIN(TEST(the_budget_does_not_change_the_bits), TEST(a_tile_must_hold_a_block))
