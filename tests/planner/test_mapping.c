/* The mapping search and its cost model, on made-up clusters. */
#include "base/sizes.h"
#include "tests/planner/clusters.h"
#include "tests/planner/given_layout.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct made_cluster made;
static struct mapping found;

/* Whatever the search gives is a well-formed layout, and costs the same when priced again. */
static void solve(void)
{
    REQUIRE_OK(mapping_solve(&made.problem, &found, &test_error));
    struct mapping again = {found.layout};
    REQUIRE_OK(price_given_layout(&made.problem, &again, &test_error));
    CHECK(again.seconds == found.seconds, "%g, then %g", found.seconds, again.seconds);
}

static bool says(const char *words)
{
    for (size_t i = 0; i < found.sentence_count; i++)
        if (strstr(found.sentences[i], words))
            return true;
    return false;
}

static void check_price(struct mapping_layout layout, double seconds)
{
    found.layout = layout;
    REQUIRE_OK(price_given_layout(&made.problem, &found, &test_error));
    CHECK(fabs(found.seconds - seconds) < 1e-6, "%.7g, not %.7g", found.seconds, seconds);
}

#define TWO_BOARDS                                                                                 \
    {                                                                                              \
        {0, 1, 1},                                                                                 \
        {                                                                                          \
            1, 1, 1                                                                                \
        }                                                                                          \
    }
static const struct mapping_layout alone = {1, 1, 1, {{0, 0, 1, 1}}, {{0, 1, 1}}};
static const struct mapping_layout two_rows = {1, 2, 1, {{0, 0, 2, 1}}, TWO_BOARDS};
static const struct mapping_layout two_columns = {1, 2, 1, {{0, 0, 1, 2}}, TWO_BOARDS};
static const struct mapping_layout two_stages = {2, 2, 4, {{0, 0, 1, 1}, {1, 1, 1, 1}}, TWO_BOARDS};

/* Two layers of 1 s forward and 2 s back, on two boards whose link moves 100 bytes a second. */
static void make_plain(void)
{
    cluster_uniform(&made, 2, 2, 8, 100);
    made.pieces[0] = made.pieces[1] =
        (struct mapping_piece){.forward_seconds = 1, .backward_seconds = 2};
    made.links[1] = made.links[2] = (struct mapping_link){100};
}

static void a_long_run_keeps_to_the_write_allowance(void)
{
    make_plain();
    made.pieces[0].activation_bytes = 1000;
    made.boards[0] = (struct mapping_board){NULL, 1, 500, 1e6, 1e6, .allowed_bytes_per_day = 86400};
    made.problem.steps = 10;
    check_price(alone, 6);
    made.problem.steps = 1000;
    check_price(alone, 6 + 1); /* it recomputes instead */
    made.pieces[0] = (struct mapping_piece){.state_bytes = 1500, .gradient_bytes = 500};
    check_price(alone, 1000); /* weights must be written, at a byte a second */
}

static void a_pipeline_fills_and_drains(void)
{
    make_plain();
    check_price(two_stages, (4 + 1) * 0.75);
    made.pieces[0].boundary_bytes = 40; /* only the first micro-batch's transfer shows */
    check_price(two_stages, (4 + 1) * 0.75 + 0.1);
    made.pieces[0].boundary_bytes = 4000; /* the link sets the pace */
    check_price(two_stages, 0.25 + 40 + 0.75 + 0.5);
}

static void a_gradient_sum_hides_behind_earlier_layers(void)
{
    make_plain();
    made.pieces[1].gradient_bytes = 100;
    check_price(two_rows, 3);
    made.pieces[0].gradient_bytes = 50;
    check_price(two_rows, 3.5);
}

static void exchanges_overlap_nothing(void)
{
    make_plain();
    made.links[1].latency_seconds = 0.01;
    made.pieces[0].split_share = 1;
    made.pieces[0].split_bytes = made.pieces[0].mixed_bytes = 100;
    made.pieces[0].split_exchanges = made.pieces[0].mixed_exchanges = 2;
    check_price(two_columns, 1.5 + 3 + 1 + 0.04);
    check_price(two_rows, 3 + 1 + 0.04);
}

static void what_does_not_fit_is_recomputed_or_paged(void)
{
    make_plain();
    made.pieces[0].activation_bytes = 1000;
    made.boards[0] = (struct mapping_board){NULL, 1, 500};
    check_price(alone, 6 + 1);
    made.boards[0].read_bytes_per_second = made.boards[0].write_bytes_per_second = 1000;
    check_price(alone, 6);
    made.pieces[0] = (struct mapping_piece){.state_bytes = 10500};
    check_price(alone, 20); /* frozen weights are read for each pass */
}

/* EBB_MAPPING_CASES asks for a longer campaign. */
static void the_search_is_near_exhaustive_search(void)
{
    const char *asked = getenv("EBB_MAPPING_CASES");
    for (uint64_t seed = 0; seed < (asked ? strtoull(asked, NULL, 10) : 48); seed++) {
        cluster_random(&made, 3 + seed % 4, 2 + seed % 3, (uint32_t)(1 + seed / 3 % 8), seed);
        solve();
        double ratio = found.seconds / cluster_exhaustive_seconds(&made.problem);
        CHECK(ratio > 1 - 1e-9 && ratio <= 1.05, "case %d is at %.3f", (int)seed, ratio);
    }
}

static void a_slow_link_leaves_one_board(void)
{
    cluster_uniform(&made, 12, 2, 16, 1e6 / 8);
    made.boards[1].speed = 1.1;
    solve();
    REQUIRE(found.layout.member_count == 1 && found.layout.members[0].board == 1);
    REQUIRE(found.seconds == found.alone_seconds);
    REQUIRE(says("Board 0 is left out") && says("at 1.0 Mbit/s"));

    made.problem.steps = 5;
    solve();
    REQUIRE(found.layout.members[0].board == 0 && says("fetching the weights"));
    made.problem.steps = 1000000000;
    solve();
    REQUIRE(found.layout.members[0].board == 1);
}

static void a_half_speed_board_gets_a_smaller_share(void)
{
    for (int mixes = 0; mixes <= 1; mixes++) {
        cluster_uniform(&made, 12, 2, 32, GIGABIT);
        made.boards[1].speed = 0.5;
        made.pieces[3].mixes_samples = mixes;
        struct mapping equal = {two_rows};
        REQUIRE_OK(price_given_layout(&made.problem, &equal, &test_error));
        solve();
        CHECK(found.seconds * 1.2 < equal.seconds && found.seconds * 1.2 < found.alone_seconds,
              "%g against %g", found.seconds, equal.seconds);
        REQUIRE(says("needs the whole batch") == mixes);
    }
}

static void every_further_good_board_helps(void)
{
    double before = INFINITY;
    for (uint32_t count = 1; count <= 5; count++) {
        cluster_uniform(&made, 30, count, 30, GIGABIT);
        solve();
        CHECK(found.layout.member_count == count && found.seconds < before, "%u boards", count);
        before = found.seconds;
    }
}

static void a_very_slow_board_is_left_out(void)
{
    cluster_uniform(&made, 6, 3, 8, GIGABIT);
    made.boards[0].speed = 0.01;
    made.boards[0].name = "zero";
    solve();
    REQUIRE(found.layout.member_count == 2 && says("Board 0 (zero) is left out"));
    REQUIRE(says("too slow") && says("The pace is set by"));
}

static void boards_hold_together_what_none_holds_alone(void)
{
    cluster_uniform(&made, 100, 3, 4, GIGABIT);
    for (int i = 0; i < 3; i++)
        made.boards[i] = (struct mapping_board){NULL, 1, 3000 * MIB};
    solve();
    REQUIRE(isfinite(found.seconds) && isinf(found.alone_seconds));
    made.boards[2].room_bytes = 1000 * MIB;
    solve();
    REQUIRE(isinf(found.seconds) && says("may not page"));
}

static void bad_problems_and_layouts_are_refused(void)
{
    make_plain();
    found.layout = two_rows;
    found.layout.members[1].board = 0;
    CHECK_FAILS(price_given_layout(&made.problem, &found, &test_error), EBB_INVALID, "twice");
    found.layout = two_stages;
    made.pieces[1].mixes_samples = true;
    CHECK_FAILS(price_given_layout(&made.problem, &found, &test_error), EBB_INVALID,
                "micro-batches");
    made.links[1].bytes_per_second = NAN;
    CHECK_FAILS(mapping_solve(&made.problem, &found, &test_error), EBB_INVALID, "link");
}

TEST_MAIN(TEST(a_pipeline_fills_and_drains), TEST(a_gradient_sum_hides_behind_earlier_layers),
          TEST(exchanges_overlap_nothing), TEST(what_does_not_fit_is_recomputed_or_paged),
          TEST(a_long_run_keeps_to_the_write_allowance), TEST(the_search_is_near_exhaustive_search),
          TEST(a_slow_link_leaves_one_board), TEST(a_half_speed_board_gets_a_smaller_share),
          TEST(every_further_good_board_helps), TEST(a_very_slow_board_is_left_out),
          TEST(boards_hold_together_what_none_holds_alone),
          TEST(bad_problems_and_layouts_are_refused))
