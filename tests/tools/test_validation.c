/* What is scored was not trained on, and a score that is not finite decides nothing. */
#include "tests/support/photo_files.h"
#include "tests/tools/daemon.h"
#include "tests/tools/runs.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TRAIN "train zoo:mlp,width=4 --steps 1 --out t.onnx" QUICKLY
#define PHOTOS TRAIN " --image-size 4"
#define LOG "a,y\n1,0\n2,1\n"

static void write_album(const char *folder)
{
    static int albums; /* so that no two share a photo */
    albums++;
    for (int shade = 0; shade < 4; shade++) {
        char name[64];
        snprintf(name, sizeof name, "%s/%c/%d.png", folder, "ab"[shade % 2], shade);
        write_shade(name, 4 * albums + shade);
    }
}

static void validation_inside_the_training_data_is_refused(void)
{
    enter_test_folder();
    write_album("album");
    write_album("album/held");
    write_album("linked");
    REQUIRE(!symlink("../../album/a/0.png", "linked/a/9.png"));
    CHECK_REFUSED(ebbtrain(PHOTOS " --data album --val album/held"), 2, "is inside both");
    CHECK_REFUSED(ebbtrain(PHOTOS " --data album/held --val album"), 2, "is inside both");
    CHECK_REFUSED(ebbtrain(PHOTOS " --data album --val linked"), 2, "linked/a/9.png is inside");

    write_bytes("logs/1.csv", LOG, strlen(LOG));
    write_bytes("logs/2.csv", LOG, strlen(LOG));
    REQUIRE(!link("logs/2.csv", "last.csv"));
    CHECK_REFUSED(ebbtrain(TRAIN " --label y --data logs --val logs/2.csv"), 2, "is inside both");
    CHECK_REFUSED(ebbtrain(TRAIN " --label y --data logs --val last.csv"), 2, "is inside both");

    write_noise("noise", 8, 2, 1);
    CHECK_REFUSED(ebbtrain(TRAIN " --data noise --val noise/x.npy"), 2, "is inside both");

    write_bytes("notes/a.txt", "some", 4);
    write_bytes("notes/held/b.txt", "more", 4);
    CHECK_REFUSED(ebbtrain("train zoo:gpt2,layers=1,width=8,heads=1 --tokenizer fixtures/text "
                           "--data notes --val notes/held --out t.onnx"),
                  2, "notes/held/b.txt is inside both");
}

static void what_training_does_not_read_may_lie_in_its_folder(void)
{
    enter_test_folder();
    write_album("splits/train");
    write_album("splits/test");
    ebbtrain_ok(PHOTOS " --data splits --val splits/test");
    CU_ASSERT(!strstr(ebbtrain_ok(PHOTOS " --data splits --val splits")->err, "are trained on"));
    REQUIRE(!symlink("../../train/a/0.png", "splits/test/a/9.png"));
    CHECK_REFUSED(ebbtrain(PHOTOS " --data splits"), 2, "splits/test/a/9.png is held out");

    write_noise("arrays", 8, 2, 1);
    write_noise("arrays/held", 8, 2, 2);
    ebbtrain_ok(TRAIN " --data arrays --val arrays/held");
    const struct outcome *run = ebbtrain_ok(TRAIN " --data arrays --val ./arrays/ --json");
    CU_ASSERT(strstr(run->err, "are trained on") && number_of(run->last, "validation_loss") > 0);
}

static void a_copy_of_a_training_file_is_refused(void)
{
    enter_test_folder();
    write_album("copied/train");
    write_album("copied/test");
    write_album("apart");
    copy_file("copied/train/a/2.png", "apart/b/9.png");
    CHECK_REFUSED(ebbtrain(PHOTOS " --data copied --val apart"), 2,
                  "apart/b/9.png is held out, and is a copy of copied/train/a/2.png");
    copy_file("copied/train/a/0.png", "copied/test/a/8.png");
    copy_file("copied/train/b/1.png", "copied/test/a/9.png");
    const struct outcome *run = ebbtrain(PHOTOS " --data copied");
    CHECK(run->status == 2 && strstr(run->err, "test/a/8.png is held out") &&
              strstr(run->err, "test/a/9.png is a copy"),
          "%s", run->err);

    write_bytes("days/1.csv", LOG, strlen(LOG));
    copy_file("days/1.csv", "day.csv");
    CHECK_REFUSED(ebbtrain(TRAIN " --label y --data days --val day.csv"), 2, "of days/1.csv");

    write_noise("once", 8, 2, 1);
    write_noise("twice", 8, 2, 1);
    CHECK_REFUSED(ebbtrain(TRAIN " --data once --val twice"), 2, "is a copy of once/x.npy");
}

static void files_that_are_only_alike_are_no_copies(void)
{
    enter_test_folder();
    write_bytes("old/1.csv", LOG, strlen(LOG));
    write_bytes("new/1.csv", "a,y\n3,0\n4,1\n", strlen(LOG));
    write_bytes("old/2.csv", "a,y\n", 4);
    write_bytes("new/2.csv", "a,y\n", 4);
    ebbtrain_ok(TRAIN " --label y --data old --val new");

    /* The masks are the same, and the ids differ in the middle alone. */
    static int64_t ids[64 * 64], mask[64 * 64], labels[64] = {1};
    for (size_t i = 0; i < COUNT_OF(mask); i++)
        mask[i] = 1;
    for (int side = 0; side < 2; side++) {
        const char *folder = side ? "second" : "first";
        ids[COUNT_OF(ids) / 2] = side;
        REQUIRE(!mkdir(folder, 0777) && !chdir(folder));
        write_npy("input_ids.npy", "<i8", "64, 64", ids, sizeof ids);
        write_npy("attention_mask.npy", "<i8", "64, 64", mask, sizeof mask);
        write_npy("labels.npy", "<i8", "64,", labels, sizeof labels);
        REQUIRE(!chdir(".."));
    }
    CU_ASSERT(ebb_data_check_held_out("first", "second", NULL, &test_error) == EBB_OK);
    copy_file("first/input_ids.npy", "second/input_ids.npy");
    CU_ASSERT(ebb_data_check_held_out("first", "second", NULL, &test_error) == EBB_INVALID);
}

static void a_class_that_is_held_back_whole_is_named(void)
{
    static const char log[] = "time,a,y\n1,1,idle\n2,2,run\n3,3,idle\n4,4,fault\n5,5,fault\n";
    enter_test_folder();
    write_bytes("states.csv", log, strlen(log));
    const char *train = TRAIN " --label y --data states.csv --val";
    CU_ASSERT(strstr(ebbtrain_ok("%s 0.4", train)->err, "these classes: fault\n") != NULL);
    CU_ASSERT(!strstr(ebbtrain_ok("%s 0.2", train)->err, "these classes"));
}

/* Four samples for MODEL, of which the third holds `value`. */
static void write_samples(const char *folder, float value)
{
    float inputs[4 * 11] = {[25] = value}, labels[4 * 3] = {1};
    char path[32];
    mkdir(folder, 0777);
    snprintf(path, sizeof path, "%s/x.npy", folder);
    write_npy(path, "<f4", "4, 11", inputs, sizeof inputs);
    snprintf(path, sizeof path, "%s/y.npy", folder);
    write_npy(path, "<f4", "4, 3", labels, sizeof labels);
}

static void a_score_that_is_not_finite_is_no_convergence(void)
{
#define PATIENT "train " SMALL_JOB " --val odd --epochs 9 --patience 2 --run-dir patient"
    enter_test_folder();
    write_samples("odd", NAN);
    CHECK_REFUSED(ebbtrain(PATIENT), 2, "odd/x.npy: sample 2 holds nan");
    write_samples("odd", -INFINITY);
    CHECK_REFUSED(ebbtrain(PATIENT), 2, "odd/x.npy: sample 2 holds -inf");

    /* Its square overflows. */
    write_samples("odd", 1);
    write_npy("odd/y.npy", "<f4", "4, 3", (float[12]){3e38f}, 12 * sizeof(float));
    const struct outcome *run = ebbtrain(PATIENT);
    CHECK(run->status == 1 && strstr(run->err, "validation loss after step 1 is not finite"), "%s",
          run->err);
    CU_ASSERT(!exists("patient/best.ckpt") && !exists("patient/model.onnx"));
}

/* Whether the configuration is refused for that reason; any other fails the test. */
static bool is_refused_as_inside(const char *paths)
{
    char settings[256];
    snprintf(settings, sizeof settings, "'standing': [{'name':'a', 'deploy':'@live.onnx', %s}]",
             paths);
    daemon_configure(settings);
    const struct outcome *run =
        launch_finish(launch_start(&(struct launch){"ebbtraind"}, "--check --config config.json"));
    CHECK(!run->status || strstr(run->err, "is inside"), "%s", run->err);
    return run->status == 2;
}

static void the_daemon_refuses_validation_inside_the_training_data(void)
{
    enter_test_folder();
    write_samples("watched", 1);
    write_samples("watched/held", 2);
    REQUIRE(!symlink("watched/held", "elsewhere"));
    CU_ASSERT(is_refused_as_inside("'watch':'@watched', 'validation':'@elsewhere'"));
    CU_ASSERT(is_refused_as_inside("'watch':'@watched/held', 'validation':'@watched'"));
    CU_ASSERT(
        !is_refused_as_inside("'watch':'@watched', 'data':'x.npy', 'validation':'@elsewhere'"));

    REQUIRE(!mkdir("held", 0777) && !link("watched/x.npy", "held/x.npy"));
    daemon_start("'standing': [{'name':'a', 'deploy':'@live.onnx', 'watch':'@watched', "
                 "'validation':'@held', 'settle_seconds':0.05}]");
    const json_t *standing;
    EVENTUALLY((standing = json_object_get(
                    json_object_get(daemon_ask(-1, "'op':'status'"), "daemon"), "standing"),
                number_of(json_array_get(standing, 0), "failed") > 0));
    CHECK_REFUSED(ebbtrain("job submit " MODEL " --data watched --val watched/x.npy"), 2,
                  "is inside both");
    CU_ASSERT(!job_now(1));
    daemon_stop(SIGTERM);
}

static void a_model_without_a_finite_loss_is_not_promoted(void)
{
    enter_test_folder();
    write_noise("arrived", 8, 3, 1);
    mkdir("extreme", 0777);
    float inputs[2 * 11];
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = 3e38f;
    write_npy("extreme/x.npy", "<f4", "2, 11", inputs, sizeof inputs);
    write_npy("extreme/y.npy", "<i8", "2,", (int64_t[]){0, 1}, 2 * sizeof(int64_t));
    daemon_start(
        "'standing': [{'name':'a', 'deploy':'@first.onnx', 'watch':'@arrived', "
        "'model':'zoo:mlp,width=4', 'validation':'@extreme', 'metric':'accuracy', "
        "'settle_seconds':0.05, 'args':['--threads=1','--search=off','--lr=10','--epochs=1']}]");
    EVENTUALLY(job_now(1));
    ebbtrain_ok("job wait 1");
    CU_ASSERT(job_has(1, "message", "refused") && !exists("first.onnx"));
    daemon_stop(SIGTERM);
}

/* A checkpoint holds the fingerprints of both parts, so it resumes with no other split. */
static void a_run_of_version_1_keeps_its_split(void)
{
    copy_fixture("stored_v1/in/. .");
    copy_fixture("stored_v1_splits stored");
    char *list = read_file("stored/runs.txt", NULL), *rest = list;
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *name = strsep(&line, " ");
        for (int done = 2; done <= 3; done++) {
            const struct outcome *run = ebbtrain_ok(
                "train %s" QUICKLY " --steps %d --json --run-dir stored/%s", line, done + 1, name);
            CHECK(number_of(run->last, "resumed_steps") == done, "%s started over", name);
        }
    }
    free(list);
}

static void a_run_of_version_1_goes_on_though_it_validates_on_a_copy(void)
{
#define ON_A_COPY                                                                                  \
    "train regressor.onnx --data regressor.npz --val copy.npz --batch 4 --lr 0.01 --freeze 2.* "   \
    "--steps 50 --json" QUICKLY " --run-dir "
    copy_fixture("stored_v1/in/. .");
    copy_fixture("stored_v1/runs/arrays begun");
    copy_file("regressor.npz", "copy.npz");
    const struct outcome *run = ebbtrain_ok(ON_A_COPY "begun");
    CU_ASSERT(number_of(run->last, "resumed_steps") > 0 && strstr(run->err, "is a copy of"));
    CHECK_REFUSED(ebbtrain(ON_A_COPY "fresh"), 2, "is a copy of");
}

TEST_MAIN(TEST(validation_inside_the_training_data_is_refused),
          TEST(what_training_does_not_read_may_lie_in_its_folder),
          TEST(a_copy_of_a_training_file_is_refused), TEST(files_that_are_only_alike_are_no_copies),
          TEST(a_class_that_is_held_back_whole_is_named),
          TEST(a_score_that_is_not_finite_is_no_convergence),
          TEST(the_daemon_refuses_validation_inside_the_training_data),
          TEST(a_model_without_a_finite_loss_is_not_promoted),
          TEST(a_run_of_version_1_keeps_its_split),
          TEST(a_run_of_version_1_goes_on_though_it_validates_on_a_copy))
