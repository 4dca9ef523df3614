/* A run keeps to the allowance of the disk that it writes to, whatever its plan was made for. */
#include "base/sizes.h"
#include "runtime/engine/ledger.h"
#include "tests/support/disks.h"

/* Of a card of 3,650 MiB, overwritten 500 times in five years. */
#define CARD_BYTES_PER_DAY (1000 * MIB)

static uint64_t kept_allowance(uint64_t planned_bytes_per_day, uint64_t max_writes_bytes)
{
    tree_start("card");
    tree_write("sys/devices/mmc0/block/mmcblk0", "device/type=SD,size=7475200");
    place_on_device(test_path(""), "mmc0/block/mmcblk0");
    struct board board = {.options = &(struct ebb_options){.page_dir = test_path(""),
                                                           .max_writes_bytes = max_writes_bytes}};
    struct ledger ledger = {0};
    REQUIRE_OK(ledger_follow_plan(&ledger, &(struct allowance){planned_bytes_per_day}, &board,
                                  &(struct ebb_plan_summary){.seconds = 1}, &test_error));
    uint64_t bytes_per_day = ledger.accounts.disks[ledger.page_disk].account.bytes_per_day;
    ledger_close(&ledger, &board);
    return bytes_per_day;
}

static void another_boards_profile_does_not_raise_it(void)
{
    CU_ASSERT(kept_allowance(80 * GIB, 0) == CARD_BYTES_PER_DAY);
    CU_ASSERT(kept_allowance(0, 0) == CARD_BYTES_PER_DAY);
    CU_ASSERT(kept_allowance(MIB, 0) == MIB);
}

static void max_writes_raises_it(void)
{
    CU_ASSERT(kept_allowance(80 * GIB, 80 * GIB) == 80 * GIB);
    CU_ASSERT(kept_allowance(0, EBB_UNLIMITED) == 0);
}

TEST_MAIN(TEST(another_boards_profile_does_not_raise_it), TEST(max_writes_raises_it))
