/* `plan --boards`: predicting a cluster from saved profiles. */
#include "tests/tools/command.h"
#include "tests/tools/files.h"

#include <string.h>

#define JOB "zoo:smallcnn --batch 8"
#define PLAN "plan " JOB " --boards boards.json"
#define TOP "{'version':1,'profile':'pi.json','budget':'256M',"

/* Single quotes stand for double ones. */
static const struct outcome *plan(const char *boards, const char *flags)
{
    if (!exists("pi.json")) {
        ebbtrain_ok("profile " JOB " --threads 1 --budget 256M --no-paging --profile pi.json");
        copy_replacing("pi.json", "before.json", "version", "version");
    }
    char text[512];
    size_t length = (size_t)snprintf(text, sizeof text, "%s", boards);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    write_file("boards.json", text, length);
    return ebbtrain(PLAN " %s", flags);
}

static void a_fast_link_shares_the_work(void)
{
    const struct outcome *run =
        plan("\xef\xbb\xbf" TOP "\r\n'link_mbit':100000,'latency_ms':0,'speed':0.01,"
             "'boards':[{'name':'new'},{'speed':0.005}]}",
             "--json");
    REQUIRE(run->status == 0 && number_of(run->last, "boards_used") == 2);
    REQUIRE(number_of(run->last, "speedup") > 1 && number_of(run->last, "speedup") <= 1.5);
    const json_t *boards = json_object_get(run->last, "boards");
    REQUIRE(strcmp(text_of(json_array_get(boards, 0), "name"), "new") == 0);
    REQUIRE(number_of(json_array_get(boards, 1), "speed") == 0.5);
}

static void a_slow_link_is_explained(void)
{
    const struct outcome *run =
        plan(TOP "'link_mbit':0.01,'latency_ms':1000,'boards':[{'count':3}]}", "--explain");
    REQUIRE(run->status == 0 && strstr(run->out, "on 1 of 3 boards"));
    REQUIRE(strstr(run->out, "Board 2 (pi.json) is left out"));
}

static void a_profile_serves_other_budgets_and_is_not_changed(void)
{
    REQUIRE(plan(TOP "'boards':[{'budget':'40M'},{'budget':4e9}]}", "")->status == 0);
    CHECK_REFUSED(ebbtrain("plan zoo:smallcnn --batch 5 --boards boards.json"), 2,
                  "lacks this model's tasks");
    REQUIRE(same_contents("pi.json", "before.json"));
    CHECK_REFUSED(plan(TOP "'boards':[{'budget':'8M'}]}", ""), 3, "needs at least");
    CHECK_REFUSED(plan(TOP "'boards':[{}]}", "--no-remat"), 2, "no --no-remat");
}

#define PAGING_JOB "zoo:bert-base,layers=2,heads=4,vocabulary=300,width=384,length=8 --batch 1"

static double paging_step_seconds(int steps)
{
    return number_of(ebbtrain_ok("plan " PAGING_JOB
                                 " --boards paging.json --max-writes 1G --steps %d --json",
                                 steps)
                         ->last,
                     "predicted_step_seconds");
}

/* The weights and Adam's moments pass the budget, so each step writes megabytes. */
static void a_long_run_waits_for_its_write_allowance(void)
{
    static const char boards[] =
        "{\"version\":1,\"boards\":[{\"profile\":\"pager.json\",\"budget\":\"56M\"}]}";
    ebbtrain_ok("profile " PAGING_JOB
                " --threads 1 --budget 56M --search off --profile pager.json");
    write_file("paging.json", boards, sizeof boards - 1);
    CU_ASSERT(paging_step_seconds(100000) > 10 * paging_step_seconds(2));
}

static void bad_files_are_refused(void)
{
    static const char *const cases[][2] = {
        {TOP "\n'boards':[{},]}", "line 2"},
        {"{'version':2,'boards':[{}]}", "\"version\": 1"},
        {TOP "'boards':[]}", "one or more"},
        {TOP "'boards':[{},{'buget':'1G'}]}", "entry 2 of \"boards\": \"buget\""},
        {TOP "'boards':[{'budget':512}]}", "give a unit"},
        {TOP "'boards':[{'link_mbit':'1G'}]}", "without quotes"},
        {TOP "'boards':[{'count':64},{}]}", "at most 64"},
        {TOP "'boards':[{'profile':'gone.json'}]}", "no profile gone.json"},
        {TOP "'boards':[{'profile':'boards.json'}]}", "is not a profile"},
        {"{'version':1,'boards':[{'profile':'pi.json'}]}", "or give --budget"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_REFUSED(plan(cases[i][0], ""), 2, cases[i][1]);
    CHECK_REFUSED(ebbtrain(PLAN " --out plan.bin"), 2, "for one board");
    CHECK_REFUSED(ebbtrain(PLAN " --step-deadline 0.001"), 2, "fastest layout");
    CHECK_REFUSED(ebbtrain(PLAN " --objective energy"), 2, "fastest layout");
}

/* One board fuses these adapters into their layers, and a cluster does not. */
static void a_profile_has_the_tasks_of_a_cluster(void)
{
#define LORA_JOB "zoo:mlp --batch 8 --lora 2"
    static const char boards[] = "{\"version\":1,\"profile\":\"lora.json\",\"budget\":\"256M\","
                                 "\"boards\":[{},{}]}";
    ebbtrain_ok("profile " LORA_JOB " --threads 1 --budget 256M --no-paging --profile lora.json");
    write_file("boards.json", boards, strlen(boards));
    ebbtrain_ok("plan " LORA_JOB " --boards boards.json");
}

TEST_MAIN(TEST(a_profile_has_the_tasks_of_a_cluster), TEST(a_fast_link_shares_the_work),
          TEST(a_slow_link_is_explained), TEST(a_profile_serves_other_budgets_and_is_not_changed),
          TEST(a_long_run_waits_for_its_write_allowance), TEST(bad_files_are_refused))
