/* The thread count: measured where it is left open, kept in the profile, and never with a tile. */
#include "base/sizes.h"
#include "runtime/engine/profile/measure_threads.h"
#include "tests/support/test.h"

#include <jansson.h>
#include <stdio.h>

static void fewer_threads_must_clearly_win(void)
{
    struct thread_trial trials[] = {{4, 1, 0.95}, {3, 0.95, 1}, {2, 1.4, 1}};
    CHECK(threads_choose(trials, COUNT_OF(trials)) == 4, "a gain of 5%% is noise");
    trials[1].seconds = 0.8;
    trials[2].seconds = 0.85;
    CHECK(threads_choose(trials, COUNT_OF(trials)) == 3, "the fastest count lost");
    trials[0].busy_fraction = 0.5;
    CHECK(threads_choose(trials, COUNT_OF(trials)) == 4, "other work lowered the count");
}

static char kept_path[4096];

static int settled_threads(const struct ebb_options *options, bool afresh)
{
    struct board board;
    struct profile profile = {0};
    REQUIRE_OK(board_open(&board, options, 0, &test_error));
    REQUIRE_OK(profile_open(&profile, &board, afresh, &test_error));
    REQUIRE_OK(profile_save(&profile, &board, &test_error));
    int threads = board.threads;
    CHECK(pool_threads(board.pool) == threads && !profile.is_foreign, "the parts disagree");
    (void)snprintf(kept_path, sizeof kept_path, "%s", profile.path);
    profile_free(&profile);
    board_close(&board);
    return threads;
}

/* Sets a key of a profile, or removes it for 0. Returns what it was. */
static int replace_count(const char *path, const char *key, int count)
{
    json_t *root = json_load_file(path, 0, NULL);
    REQUIRE(root);
    int before = (int)json_integer_value(json_object_get(root, key));
    json_object_del(root, key);
    if (count)
        json_object_set_new(root, key, json_integer(count));
    REQUIRE(json_dump_file(root, path, 0) == 0);
    json_decref(root);
    return before;
}

static bool has_cores(void)
{
    if (pool_available_cores() == 1)
        test_skip("there is one core");
    return pool_available_cores() > 1;
}

static void the_cache_keeps_the_count(void)
{
    if (!has_cores())
        return;
    (void)test_path("cache");
    int cores = pool_available_cores();
    struct ebb_options open = ebb_default_options(), fixed = open, tiled = open;
    fixed.threads = cores;
    tiled.tile_bytes = MIB;
    int measured = settled_threads(&open, false);
    CHECK(settled_threads(&fixed, false) == cores, "a given count changed");
    char path[sizeof kept_path];
    (void)snprintf(path, sizeof path, "%s", kept_path);
    CHECK(replace_count(path, "best_threads", 1) == measured, "the count is not kept");

    CHECK(settled_threads(&open, false) == 1, "the kept count is not used");
    CHECK(settled_threads(&fixed, false) == cores, "the kept count beats a given one");
    CHECK(settled_threads(&tiled, false) == cores, "with a tile size, bits depend on the profile");
    replace_count(path, "best_threads", cores + 1);
    CHECK(settled_threads(&open, false) == cores, "there are more threads than cores");
    measured = settled_threads(&open, true);
    CHECK(replace_count(path, "best_threads", 0) == measured, "the count is not measured again");
}

static void a_named_profile_keeps_the_count(void)
{
    if (!has_cores())
        return;
    int cores = pool_available_cores();
    struct ebb_options options = ebb_default_options();
    const char *path = options.profile_path = test_path("named.json");
    int measured = settled_threads(&options, false);
    CHECK(replace_count(path, "best_threads", 1) == measured, "the count is not kept");
    replace_count(path, "threads", 1);
    CHECK(settled_threads(&options, false) == 1, "the kept count is not used");

    replace_count(path, "threads", cores);
    replace_count(path, "best_threads", 0);
    CHECK(settled_threads(&options, false) == cores, "a file without a count does not open");
    CHECK(replace_count(path, "best_threads", 0) == 0, "a file without a count was changed");
}

TEST_MAIN(TEST(fewer_threads_must_clearly_win), TEST(the_cache_keeps_the_count),
          TEST(a_named_profile_keeps_the_count))
