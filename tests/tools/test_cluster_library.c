/* A cluster in a program that uses MPI itself: programs/mpi_host.c, on two ranks. */
#include "tests/tools/ranks.h"

#include <stdlib.h>
#include <string.h>

static void check_prints(const char *use, const char *words)
{
    if (!has_mpi())
        return;
    const struct outcome *run = finish_ok(
        start_ranks("--timeout 60 -n 2 %s/tests/mpi_host %s", getenv("EBB_BUILD_DIR"), use));
    CHECK(strstr(run->out, words), "`%s` did not print \"%s\":\n%s", run->line, words, run->out);
}

static void one_cluster_follows_another(void)
{
    check_prints("in-turn", "done\ndone\n");
}

static void a_second_cluster_is_refused_and_the_first_trains(void)
{
    check_prints("at-once", "done\n");
}

static void a_cluster_without_work_closes(void)
{
    check_prints("idle", "done\n");
}

static void a_rank_that_does_not_follow_is_named(void)
{
    check_prints("unfollowed", "did not call ebb_cluster_follow()");
}

static void transfers_may_arrive_after_a_failed_cluster_is_closed(void)
{
    check_prints("failure", "has not answered for 2 s");
}

static void only_the_first_output_is_predicted(void)
{
    check_prints("other-output", "another output than the first is for one board");
}

TEST_MAIN(TEST(one_cluster_follows_another), TEST(a_second_cluster_is_refused_and_the_first_trains),
          TEST(a_cluster_without_work_closes), TEST(a_rank_that_does_not_follow_is_named),
          TEST(transfers_may_arrive_after_a_failed_cluster_is_closed),
          TEST(only_the_first_output_is_predicted))
