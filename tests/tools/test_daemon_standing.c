/* Standing jobs, and the configuration file. */
#include "tests/tools/daemon.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SAMPLES 4
#define STANDING(more)                                                                             \
    "'standing': [{'name':'gauge', 'watch':'@incoming/day', 'deploy':'@live.onnx', "               \
    "'validation':'@held', 'settle_seconds':0.05, "                                                \
    "'args':['--steps=30','--lr=0.05','--threads=1','--search=off']" more "}]"
#define HOOK ", 'hook':['/bin/sh','-c','echo $EBBTRAIN_JOB $EBBTRAIN_NAME >> $EBBTRAIN_MODEL.log']"

static void write_inputs(const char *path)
{
    static const float zeros[SAMPLES * 11];
    write_npy(path, "<f4", "4, 11", zeros, sizeof zeros);
}

static void write_labels(const char *path, float label)
{
    float labels[SAMPLES * 3];
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        labels[i] = label;
    write_npy(path, "<f4", "4, 3", labels, sizeof labels);
}

static void prepare(void)
{
    enter_test_folder();
    mkdir("held", 0777);
    write_inputs("held/x.npy");
    write_labels("held/y.npy", 2);
}

static double standing_figure(const char *key)
{
    const json_t *daemon = json_object_get(daemon_ask(-1, "'op':'status'"), "daemon");
    return number_of(json_array_get(json_object_get(daemon, "standing"), 0), key);
}

static bool is_promoted(int id)
{
    EVENTUALLY(job_now(id));
    return json_is_true(json_object_get(ebbtrain_ok("job wait %d --json", id)->last, "promoted"));
}

static void a_better_model_is_promoted_and_a_worse_one_refused(void)
{
    prepare();
    copy_file(MODEL, "live.onnx");
    REQUIRE(chmod("live.onnx", 0640) == 0 && link("live.onnx", "in-use.onnx") == 0);
    daemon_start(STANDING(", 'new_files':2" HOOK));

    /* The folder is not there at first. Links and hidden files do not count. */
    REQUIRE(mkdir("incoming", 0777) == 0 && mkdir("incoming/day", 0777) == 0);
    REQUIRE(symlink("../../config.json", "incoming/day/link") == 0);
    write_text("incoming/day/.partial", "");
    write_inputs("incoming/day/x.npy");
    EVENTUALLY(standing_figure("new_files") == 1);
    CU_ASSERT(!job_now(1));
    daemon_freeze();
    write_labels("incoming/day/y.npy", 2);
    daemon_thaw();
    CU_ASSERT(is_promoted(1) && job_figure(1, "new_score") < job_figure(1, "deployed_score"));
    ebbtrain_ok("job fetch 1 --out first");
    struct stat about;
    CU_ASSERT(same_contents("live.onnx", "first/model.onnx") &&
              same_contents("in-use.onnx", MODEL));
    CU_ASSERT(stat("live.onnx", &about) == 0 && (about.st_mode & 0777) == 0640);
    CU_ASSERT(file_has("live.onnx.log", "1 gauge\n"));

    /* What arrives while the daemon is down counts, and what it has trained on does not. */
    daemon_stop(SIGKILL);
    write_labels("incoming/day/y.npy", -50);
    daemon_restart();
    EVENTUALLY(standing_figure("new_files") == 1);
    REQUIRE(mkdir("incoming/day/notes", 0777) == 0);
    write_text("incoming/day/notes/wrong.txt", "these labels are wrong");
    CU_ASSERT(!is_promoted(2) && job_has(2, "message", "refused"));
    CU_ASSERT(job_figure(2, "deployed_score") == job_figure(1, "new_score"));
    CU_ASSERT(same_contents("live.onnx", "first/model.onnx") && !file_has("live.onnx.log", "2 "));
    CU_ASSERT(strstr(ebbtrain_ok("job metrics")->out, "refused_total{name=\"gauge\"} 1") != NULL);
    daemon_stop(SIGTERM);
    CU_ASSERT(count_matches("state/jobs/[0-9]*") == 2);
}

static void a_first_model_needs_no_rival_and_a_failed_hook_is_told(void)
{
    prepare();
    daemon_start("'standing': [{'name':'first', 'watch':'@held', 'data':'x.npy', 'model':'@" MODEL
                 "', 'deploy':'@new.onnx', 'validation':'@" DATA "', 'settle_seconds':0.05, "
                 "'args':['--threads=1','--search=off'], 'hook':['/bin/sh','-c','exit 7']}]");
    EVENTUALLY(job_now(1));
    CHECK_REFUSED(ebbtrain("job wait 1"), 1, "deployed, but the hook exited with 7");
    CU_ASSERT(exists("new.onnx"));
    daemon_stop(SIGTERM);
}

static void a_failed_copy_is_tried_again_and_a_small_gain_refused(void)
{
    prepare();
    REQUIRE(mkdir("arrived", 0777) == 0);
    copy_file(MODEL, "rival.onnx");
    daemon_start("'standing': [{'name':'late', 'watch':'@arrived', 'deploy':'@rival.onnx', "
                 "'validation':'@late', 'settle_seconds':0.05, 'new_bytes':400, "
                 "'min_improvement':1000, 'args':['--lr=0.01','--threads=1','--search=off']}]");
    write_inputs("arrived/x.npy");
    EVENTUALLY(standing_figure("new_files") == 1);
    CU_ASSERT(standing_figure("failed") == 0);
    daemon_freeze();
    write_labels("arrived/y.npy", 2);
    daemon_thaw();
    EVENTUALLY(standing_figure("failed") > 0);

    /* Nothing more happens in the watched folder. */
    REQUIRE(symlink("held", "late") == 0);
    CU_ASSERT(!is_promoted(1) && job_has(1, "message", "the margin to win by is 1000"));
    CU_ASSERT(job_figure(1, "new_score") < job_figure(1, "deployed_score"));
    CU_ASSERT(same_contents("rival.onnx", MODEL));
    daemon_stop(SIGTERM);
}

static void a_bad_configuration_is_refused_with_its_cause(void)
{
    static const char *const cases[][2] = {
        {"'bugdet': '1G'", "unknown key \"bugdet\""},
        {"'budget': 'lots'", "\"budget\": expected a size"},
        {"'parallel_jobs': '2'", "\"parallel_jobs\""},
        {"'parallel_jobs': 0", "from 1 to"},
        {"'budget': '1G',\n", "line 2"},
        {"'metrics_file': 'here'", "absolute"},
        {"'standing': [{'name':'a'}]", "standing job 1: \"watch\""},
        {STANDING(", 'metric':'luck'"), "\"metric\""},
        {STANDING(", 'hook':'ls'"), "\"hook\""},
        {STANDING(", 'hook':['ls']"), "absolute"},
        {STANDING(", 'data':'../x'"), "inside"},
        {STANDING(", 'data':'data.yaml'"), "the folder that holds it"},
        {"'standing': [{'name':'a','watch':'/a','deploy':'/a/m','validation':'/v'}]", "inside"},
        {"'standing': [{'name':'a','watch':'/a','deploy':'/m','validation':'/v','args':['--lr']}]",
         "--lr needs a value"},
        {"'standing': [{'name':'a','watch':'/a','deploy':'/m','validation':'/v',"
         "'metric':'accuracy','args':['--tokenizer','/t']}]",
         "has an accuracy"},
    };
    for (size_t i = 0; i <= COUNT_OF(cases); i++) {
        bool is_sound = i == COUNT_OF(cases);
        daemon_configure(is_sound ? "'budget': 1000000, " STANDING(HOOK) : cases[i][0]);
        const struct outcome *run = launch_finish(
            launch_start(&(struct launch){"ebbtraind"}, "--check --config config.json"));
        CHECK(is_sound ? run->status == 0 : run->status == 2 && strstr(run->err, cases[i][1]),
              "case %zu gave %d: %s", i, run->status, run->err);
    }
}

TEST_MAIN(TEST(a_better_model_is_promoted_and_a_worse_one_refused),
          TEST(a_first_model_needs_no_rival_and_a_failed_hook_is_told),
          TEST(a_failed_copy_is_tried_again_and_a_small_gain_refused),
          TEST(a_bad_configuration_is_refused_with_its_cause))
