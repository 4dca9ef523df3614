/* A run damages no file that it did not make, opens none to others, and loses no work. */
#include "tests/tools/runs.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MODEL "fixtures/regressor/model.onnx"
#define FLAGS " --data noise --new-head --batch 8 --threads 1 --tile 1M"
#define TRAIN "train " MODEL FLAGS
#define ENDLESS FLAGS " --json --steps 1000000000"

static void prepare(const char *folder)
{
    enter_test_folder();
    umask(0022);
    write_noise("noise", 20, 3, 1);
    REQUIRE(mkdir(folder, 0777) == 0);
}

static void copy_as_it_is(const char *from, const char *to)
{
    size_t bytes;
    char *contents = read_file(from, &bytes);
    write_file(to, contents, bytes);
    free(contents);
}

static mode_t mode_of(const char *path)
{
    struct stat about;
    REQUIRE(stat(path, &about) == 0);
    return about.st_mode & ACCESSPERMS;
}

static void a_run_folder_spares_what_it_did_not_make(void)
{
    static const char *const names[] = {
        "own/model.onnx",    "own/model.onnx.data", "own/labels.txt", "own/report.html",
        "own/metrics.jsonl", "own/last.ckpt",       "own/best.ckpt",  "own/last.ckpt.previous"};
    prepare("own");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        write_file(names[i], "mine\n", 5);
        const struct outcome *run = ebbtrain(TRAIN " --steps 1 --run-dir own");
        CHECK_REFUSED(run, 2, names[i]);
        CU_ASSERT(!strstr(run->err, "remove"));
        CU_ASSERT(file_holds(names[i], "mine") && count_matches("own/[!.]*") == 1);
        REQUIRE(unlink(names[i]) == 0);
    }
    write_file("own/model.onnx.partial", "mine\n", 5);
    ebbtrain_ok(TRAIN " --steps 1 --run-dir own");
    CU_ASSERT(exists("own/model.onnx.partial"));
    CU_ASSERT(!strstr(ebbtrain(TRAIN " --steps 1 --lr 1 --run-dir own")->err, "remove"));
}

static void a_run_folder_spares_its_input(void)
{
    prepare("home");
    copy_as_it_is(MODEL, "home/model.onnx");
    CHECK_REFUSED(ebbtrain("train home/model.onnx" FLAGS " --steps 1 --run-dir home"), 2,
                  "did not make");
    CU_ASSERT(same_contents("home/model.onnx", MODEL));
    ebbtrain_ok("train home/model.onnx" FLAGS " --steps 1 --run-dir home --out ./home/model.onnx");
    CU_ASSERT(!same_contents("home/model.onnx", MODEL));
}

static void a_resumed_run_spares_what_the_user_put_there(void)
{
    prepare("again");
    ebbtrain_ok(TRAIN " --steps 1 --run-dir again --out first.onnx");
    write_file("again/labels.txt", "cat\ndog\nfox\n", 12);
    REQUIRE(utimensat(AT_FDCWD, "again/model.onnx", (struct timespec[]){{1}, {1}}, 0) == 0);
    ebbtrain_ok(TRAIN " --steps 2 --run-dir again");
    CU_ASSERT(file_holds("again/labels.txt", "dog"));
    CU_ASSERT(!same_contents("again/model.onnx", "first.onnx"));

    copy_as_it_is("first.onnx", "again/model.onnx");
    CHECK_REFUSED(ebbtrain(TRAIN " --steps 3 --run-dir again"), 2, "again/model.onnx");
    CU_ASSERT(same_contents("again/model.onnx", "first.onnx"));

    /* As a run leaves it that is killed while it replaces its model. */
    REQUIRE(unlink("again/.ebbtrain-result") == 0);
    ebbtrain_ok(TRAIN " --steps 3 --run-dir again");
}

static void no_output_replaces_an_input(void)
{
    prepare("parts");
    copy_as_it_is("fixtures/llama/model.onnx", "parts/base.onnx");
    copy_as_it_is("fixtures/llama/model.onnx.data", "parts/model.onnx.data");
    const char *given = "parts/base.onnx --data fixtures/llama/data.npz";
    CHECK_REFUSED(ebbtrain("train %s --html parts/model.onnx.data", given), 2, "holds the weights");
    CHECK_REFUSED(ebbtrain("plan %s --out parts/model.onnx.data", given), 2, "holds the weights");
    CHECK_REFUSED(ebbtrain("train %s --lora 2 --adapter-out parts --out "
                           "./parts/adapter_model.safetensors",
                           given),
                  2, "another use");
    CU_ASSERT(same_contents("parts/model.onnx.data", "fixtures/llama/model.onnx.data"));
    CHECK_REFUSED(ebbtrain("predict " MODEL " --data noise --out noise/y.npy"), 2, "data's folder");
    CHECK_REFUSED(ebbtrain(TRAIN " --run-dir noise --trace noise/last.ckpt"), 2, "own files");
}

static void replacing_a_file_keeps_its_mode(void)
{
    prepare("modes");
    static const mode_t modes[] = {0600, 0664, 0440};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        ebbtrain_ok(TRAIN " --steps 1 --out modes/m.onnx");
        CU_ASSERT(mode_of("modes/m.onnx") == (i ? modes[i - 1] : 0644));
        REQUIRE(chmod("modes/m.onnx", modes[i]) == 0);
    }
    copy_as_it_is("modes/m.onnx", "before.onnx");
    REQUIRE(symlink("m.onnx", "modes/link.onnx") == 0);
    ebbtrain_ok(TRAIN " --steps 2 --out modes/link.onnx");
    CU_ASSERT(mode_of("modes/link.onnx") == 0440 && same_contents("modes/m.onnx", "before.onnx"));
}

static void the_files_of_a_run_are_private(void)
{
    static const char *const names[] = {
        "kept/model.onnx", "kept/labels.txt", "kept/report.html",       "kept/metrics.jsonl",
        "kept/last.ckpt",  "kept/best.ckpt",  "kept/last.ckpt.previous"};
    prepare("kept");
    write_noise("other", 8, 3, 2);
    const char *train = TRAIN " --val other --checkpoint-every 1 --run-dir kept --steps";
    ebbtrain_ok("%s 2", train);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        CHECK(mode_of(names[i]) == 0600, "%s is open to others", names[i]);
    REQUIRE(chmod("kept/model.onnx", 0644) == 0 && chmod("kept/last.ckpt", 0644) == 0);
    ebbtrain_ok("%s 3", train);
    CU_ASSERT(mode_of("kept/model.onnx") == 0644 && mode_of("kept/last.ckpt") == 0600);
}

static void a_hangup_saves_unless_it_is_ignored(void)
{
    prepare("hung");
    int out;
    void (*before)(int) = signal(SIGHUP, SIG_DFL);
    pid_t child = launch_until("train " MODEL ENDLESS " --run-dir hung", "\"step\":3", &out);
    close(out);
    kill(child, SIGHUP);
    CU_ASSERT(launch_finish(child)->status == 1);
    CU_ASSERT(exists("hung/last.ckpt") && exists("hung/model.onnx"));

    signal(SIGHUP, SIG_IGN);
    child = launch_until(TRAIN " --json --steps 200 --run-dir nohup", "\"step\":3", &out);
    signal(SIGHUP, before);
    kill(child, SIGHUP);
    CU_ASSERT(launch_drain(child, out)->status == 0);
}

/* Writes over the file where it lies, and puts its times back. */
static void overwrite(const char *path)
{
    struct stat about;
    size_t bytes;
    char *contents = read_file(path, &bytes);
    int file = open(path, O_WRONLY | O_CLOEXEC);
    contents[bytes / 2] ^= 1;
    REQUIRE(file >= 0 && fstat(file, &about) == 0 &&
            write(file, contents, bytes) == (ssize_t)bytes);
    REQUIRE(futimens(file, (struct timespec[]){about.st_atim, about.st_mtim}) == 0);
    close(file);
    free(contents);
}

static void a_model_that_changes_stops_the_run(void)
{
    prepare("changed");
    copy_as_it_is(MODEL, "live.onnx");
    int out;
    pid_t child = launch_until(
        "train live.onnx" ENDLESS " --checkpoint-every 200 --run-dir changed", "\"step\":1", &out);
    overwrite("live.onnx");
    CHECK_REFUSED(launch_drain(child, out), 2, "live.onnx has changed");
    CU_ASSERT(!exists("changed/model.onnx"));
    CHECK_REFUSED(ebbtrain("export changed --out e.onnx"), 2, "not the model");
    ebbtrain_ok("export changed --out e.onnx --model " MODEL);

    copy_as_it_is(MODEL, "live.onnx");
    child = launch_until("train live.onnx" FLAGS " --json --steps 200 --out short.onnx",
                         "\"step\":1", &out);
    overwrite("live.onnx");
    CHECK_REFUSED(launch_drain(child, out), 2, "live.onnx has changed");
    CU_ASSERT(!exists("short.onnx") && count_matches("short.onnx.resume-*/last.ckpt") == 1);
}

static void a_model_that_is_touched_or_replaced_does_no_harm(void)
{
    prepare("held");
    copy_as_it_is(MODEL, "first.onnx");
    copy_as_it_is(MODEL, "second.onnx");
    overwrite("second.onnx");
    REQUIRE(symlink("first.onnx", "now.onnx") == 0);
    int out;
    pid_t child = launch_until("train now.onnx" FLAGS " --json --steps 200 --run-dir held",
                               "\"step\":1", &out);
    REQUIRE(utimensat(AT_FDCWD, "first.onnx", (struct timespec[]){{1}, {1}}, 0) == 0);
    REQUIRE(rename("second.onnx", "now.onnx") == 0);
    CU_ASSERT(launch_drain(child, out)->status == 0);
    ebbtrain_ok("export held --out held.onnx");
    CU_ASSERT(same_contents("held.onnx", "held/model.onnx"));
}

TEST_MAIN(TEST(a_run_folder_spares_what_it_did_not_make), TEST(a_run_folder_spares_its_input),
          TEST(a_resumed_run_spares_what_the_user_put_there), TEST(no_output_replaces_an_input),
          TEST(replacing_a_file_keeps_its_mode), TEST(the_files_of_a_run_are_private),
          TEST(a_hangup_saves_unless_it_is_ignored), TEST(a_model_that_changes_stops_the_run),
          TEST(a_model_that_is_touched_or_replaced_does_no_harm))
