/* What version 1 stored, in fixtures/stored_v1, still opens and goes on. Never make those anew. */
#include "base/files.h"
#include "runtime/train/checkpoint/layout.h"
#include "tests/tools/daemon.h"
#include "tests/tools/runs.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define STORED "fixtures/stored_v1"
#define ARRAYS                                                                                     \
    "train regressor.onnx --data regressor.npz --val regressor.npz --batch 4 --lr 0.01 --freeze "  \
    "2.*" QUICKLY

static void runs_of_each_kind_resume_and_export(void)
{
    copy_fixture("stored_v1/in/. .");
    copy_fixture("stored_v1/runs .");
    char *list = read_file(STORED "/runs.txt", NULL), *rest = list;
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *name = strsep(&line, " "), *model = strsep(&line, " ");
        ebbtrain_ok("export runs/%s --out %s.onnx --threads 1 %s%s", name, name,
                    strchr(model, ':') ? "" : "--model ", strchr(model, ':') ? "" : model);
        const struct outcome *run = ebbtrain_ok(
            "train %s %s" QUICKLY " --steps 6 --json --run-dir runs/%s", model, line, name);
        CHECK(number_of(run->last, "resumed_steps") == 4, "%s started over", name);
        CHECK(!strstr(run->err, "damaged") && !strstr(run->err, "cut short"), "%s", run->err);
    }
    free(list);

    /* Arithmetic differs a little between machines. */
    ebbtrain_ok(ARRAYS " --steps 6 --out unbroken.onnx");
    struct floats got = read_onnx_tensor("runs/arrays/model.onnx", "0.weight");
    struct floats wanted = read_onnx_tensor("unbroken.onnx", "0.weight");
    CU_ASSERT(relative_difference(got.values, wanted.values, wanted.count) < 1e-4);
    free(got.values);
    free(wanted.values);
}

/* Or the same command would no longer find its run. */
static void a_run_folder_keeps_its_name(void)
{
    ebbtrain_ok("train zoo:mlp,width=4 --data synthetic --steps 1 --checkpoint-every 1" QUICKLY);
    CU_ASSERT(exists("ebbtrain-runs/mlp,width=4-56f0bd0c/last.ckpt"));

    /* Version 1 hashed the flags as they were typed. */
    REQUIRE(rename("ebbtrain-runs/mlp,width=4-56f0bd0c", "ebbtrain-runs/mlp,width=4-0a2e6049") ==
            0);
    const struct outcome *run = ebbtrain_ok("train zoo:mlp,width=4 --data synthetic --steps 1 "
                                            "--checkpoint-every 1 --seed 0 --json" QUICKLY);
    CU_ASSERT(number_of(run->last, "resumed_steps") == 1);
}

static void a_fingerprint_does_not_follow_the_size_of_a_buffer(void)
{
    enum { BYTES = 5 * MIB + 7 };
    char *contents = malloc(BYTES);
    REQUIRE(contents);
    for (size_t i = 0; i < BYTES; i++)
        contents[i] = (char)(i % 251);
    write_file("bytes", contents, BYTES);
    struct file file;
    uint64_t value;
    REQUIRE_OK(file_open("bytes", &file, &test_error));
    REQUIRE_OK(file_fingerprint(&file, &value, &test_error));
    CU_ASSERT(value == XXH64(contents, BYTES, 0));
    file_close(&file);
    free(contents);
}

static void a_later_version_is_not_taken_for_damage(void)
{
    copy_fixture("stored_v1/in/. .");
    copy_fixture("stored_v1/runs/arrays later");
    size_t bytes;
    char *contents = read_file("later/last.ckpt", &bytes);
    struct archive_header header;
    memcpy(&header, contents, sizeof header);
    header.version = 1000;
    header.checksum = header_checksum(&header);
    memcpy(contents, &header, sizeof header);
    write_file("later/last.ckpt", contents, bytes);
    write_file("later.ckpt", contents, bytes);
    free(contents);
    REQUIRE(exists("later/best.ckpt"));
    const struct outcome *run = ebbtrain(ARRAYS " --steps 6 --run-dir later");
    CHECK_REFUSED(run, 2, "use a newer ebbtrain");
    CU_ASSERT(same_contents("later/last.ckpt", "later.ckpt"));
}

static void the_queue_opens_and_its_jobs_go_on(void)
{
    copy_fixture("stored_v1/in/. .");
    copy_fixture("stored_v1/state kept-state");
    REQUIRE(mkdir("watched", 0777) == 0);
    copy_file("regressor.npz", "watched/regressor.npz");
    const struct timespec times[] = {{1000000000}, {1000000000}};
    REQUIRE(utimensat(AT_FDCWD, "watched/regressor.npz", times, 0) == 0);
    daemon_start("");
    daemon_stop(SIGTERM);
    REQUIRE(rename("state", "empty-state") == 0 && rename("kept-state", "state") == 0);
    /* Git keeps no empty folder. */
    REQUIRE(mkdir("state/jobs/2/out", 0777) == 0);
    daemon_configure("'max_writes':'1G', 'standing': [{'name':'gauge', 'watch':'@watched', "
                     "'deploy':'@live.onnx', 'validation':'@regressor.npz', 'new_files':9, "
                     "'settle_seconds':0.01}]");
    copy_file("regressor.npz", "watched/new.npz");
    daemon_restart();
    CU_ASSERT(job_has(1, "state", "done") && job_has(1, "name", "finished") && !job_now(3));
    CU_ASSERT(job_has(2, "state", "paused") &&
              json_is_true(json_object_get(job_now(4), "promoted")));
    EVENTUALLY(strstr(ebbtrain_ok("job metrics")->out, "new_files{name=\"gauge\"} 0") == NULL);
    CU_ASSERT(strstr(ebbtrain_ok("job metrics")->out, "new_files{name=\"gauge\"} 1") != NULL);
    ebbtrain_ok("job fetch 1 --out .");
    CU_ASSERT(same_contents("tuned.safetensors", STORED "/state/jobs/1/out/tuned.safetensors"));

    double steps_done = job_figure(2, "steps_done");
    ebbtrain_ok("job resume 2");
    EVENTUALLY(job_figure(2, "steps_done") > steps_done || job_has(2, "state", "failed"));
    ebbtrain_ok("job pause 2");
    CU_ASSERT(file_has("state/jobs/2/log", "Resuming after step"));
    CU_ASSERT(!file_has("state/jobs/2/log", "damaged") && submit(SMALL_JOB) == 5);
    daemon_stop(SIGTERM);
}

TEST_MAIN(TEST(runs_of_each_kind_resume_and_export), TEST(a_run_folder_keeps_its_name),
          TEST(a_fingerprint_does_not_follow_the_size_of_a_buffer),
          TEST(a_later_version_is_not_taken_for_damage), TEST(the_queue_opens_and_its_jobs_go_on))
