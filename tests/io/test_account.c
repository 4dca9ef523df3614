/* The account of writes, shared through a file. */
#include "base/clock.h"
#include "base/output.h"
#include "base/sizes.h"
#include "io/account.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define DAY_BYTES 86400 /* a byte a second */
#define SLACK_BYTES 600 /* what drains while a test runs, at the very worst */

static struct account opened(const char *name, uint64_t bytes_per_day)
{
    struct account account = {.bytes_per_day = bytes_per_day};
    REQUIRE_OK(account_open(&account, test_path(name), &test_error));
    return account;
}

static void check_spent(const char *name, uint64_t bytes_per_day, double wanted_bytes)
{
    struct account account = opened(name, bytes_per_day);
    CHECK(account.spent_bytes <= wanted_bytes && account.spent_bytes > wanted_bytes - SLACK_BYTES,
          "%s has %.0f spent, and not %.0f", name, account.spent_bytes, wanted_bytes);
    account_close(&account);
}

static void add(const char *name, uint64_t bytes_per_day, uint64_t bytes)
{
    struct account account = opened(name, bytes_per_day);
    REQUIRE_OK(account_add(&account, bytes, &test_error));
    account_close(&account);
}

static void put(const char *name, const char *text, size_t bytes)
{
    REQUIRE_OK(output_whole(test_path(name), text, bytes, &test_error));
}

static void processes_lose_none_of_each_others_writes(void)
{
    for (int child = 0; child < 4; child++) {
        if (fork() != 0)
            continue;
        struct account account = opened("shared", DAY_BYTES);
        for (int i = 0; i < 100; i++)
            account_add(&account, 100000, NULL);
        _exit(0);
    }
    while (wait(NULL) > 0)
        continue;
    check_spent("shared", DAY_BYTES, 4e7 + 400);
}

static void put_record(const char *boot_id, double seconds)
{
    char text[256];
    put("clock", text,
        (size_t)snprintf(text, sizeof text,
                         "ebbtrain write ledger 1\nboot %s\nmicroseconds %.0f\nbytes_per_day "
                         "86400\nspent_bytes 1000000000\n",
                         boot_id, 1e6 * seconds));
}

static void only_time_since_the_boot_is_credited(void)
{
    struct account account = opened("clock", DAY_BYTES);
    account_close(&account);
    double uptime = floor(clock_read_seconds(CLOCK_BOOTTIME));
    put_record(account.boot_id, uptime / 2);
    check_spent("clock", DAY_BYTES, 1e9 - uptime / 2);
    put_record(account.boot_id, uptime + 1e6);
    check_spent("clock", DAY_BYTES, 1e9);
    put_record("an-earlier-boot", 1e6);
    check_spent("clock", DAY_BYTES, 1e9 - uptime);
}

static void a_larger_allowance_costs_others_a_day_at_most(void)
{
    add("larger", 1000 * DAY_BYTES, 500 * DAY_BYTES);
    check_spent("larger", DAY_BYTES, DAY_BYTES);
    add("unlimited", DAY_BYTES, 10);
    add("unlimited", 0, GIB);
    check_spent("unlimited", DAY_BYTES, DAY_BYTES);
}

static void a_smaller_allowance_wipes_nothing(void)
{
    add("smaller", DAY_BYTES, 80000);
    struct account small = opened("smaller", 1000);
    REQUIRE_OK(account_add(&small, 2000, &test_error));
    REQUIRE_OK(account_add(&small, 3000, &test_error));
    CU_ASSERT(small.spent_bytes > 5900 && small.spent_bytes <= 6000);
    account_close(&small);
    check_spent("smaller", DAY_BYTES, 85000);
}

static void a_damaged_file_is_a_spent_day(void)
{
    static const char zeros[256], cut[] = "ebbtrain write ledger 1\nboot 12";
    put("zeros", zeros, sizeof zeros);
    put("cut", cut, strlen(cut));
    check_spent("zeros", DAY_BYTES, DAY_BYTES);
    struct account account = opened("cut", DAY_BYTES);
    CU_ASSERT(account.was_damaged && account_seconds_until(&account, 0) > DAY_BYTES - SLACK_BYTES);
    account_close(&account);
    account = opened("cut", DAY_BYTES);
    CU_ASSERT(!account.was_damaged && account.spent_bytes > DAY_BYTES - SLACK_BYTES);
    account_close(&account);
}

static void a_newer_file_is_left_alone(void)
{
    static const char text[] = "ebbtrain write ledger 2\n";
    put("newer", text, strlen(text));
    struct account account = {.bytes_per_day = DAY_BYTES};
    CHECK_FAILS(account_open(&account, test_path("newer"), &test_error), EBB_INVALID, "newer ebb");
    account_close(&account);
}

TEST_MAIN(TEST(processes_lose_none_of_each_others_writes),
          TEST(only_time_since_the_boot_is_credited),
          TEST(a_larger_allowance_costs_others_a_day_at_most),
          TEST(a_smaller_allowance_wipes_nothing), TEST(a_damaged_file_is_a_spent_day),
          TEST(a_newer_file_is_left_alone))
