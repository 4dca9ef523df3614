/* Exact reads, scratch files, outputs that are whole or absent, and folders. */
#include "base/folders.h"
#include "base/output.h"
#include "base/sizes.h"
#include "tests/support/test.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int count_files(const char *name)
{
    DIR *folder = opendir(test_path(name));
    REQUIRE(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count - 2;
}

static bool holds(const char *path, const char *text)
{
    struct file file;
    char contents[32] = "";
    bool same = file_open(path, &file, NULL) == EBB_OK && file.bytes == strlen(text) &&
                file_read(&file, 0, contents, file.bytes, NULL) == EBB_OK &&
                !strcmp(contents, text);
    file_close(&file);
    return same;
}

static void reads_are_exact(void)
{
    REQUIRE_OK(output_whole(test_path("digits"), "0123456789", 10, &test_error));
    struct file file;
    char text[8] = "";
    REQUIRE_OK(file_open(test_path("digits"), &file, &test_error));
    REQUIRE_OK(file_read(&file, 7, text, 3, &test_error));
    CHECK(!strcmp(text, "789"), "read %s", text);
    CHECK_FAILS(file_read(&file, 7, text, 4, &test_error), EBB_INVALID, "digits is cut short");
    file_close(&file);

    REQUIRE(!mkfifo(test_path("pipe"), 0600));
    CHECK_FAILS(file_open(test_path("pipe"), &file, &test_error), EBB_INVALID, "not a regular");
    CHECK_FAILS(file_open(test_path("none"), &file, &test_error), EBB_INVALID, "none: No such");
}

static void a_scratch_file_has_no_name(void)
{
    mkdir(test_path("scratch"), 0700);
    struct file file;
    char *zeros = calloc(1, 5 * MIB), text[3] = "";
    REQUIRE(zeros);
    REQUIRE_OK(file_open_unnamed(test_path("scratch"), &file, &test_error));
    REQUIRE_OK(file_write(&file, 0, zeros, 5 * MIB, &test_error));
    REQUIRE_OK(file_write(&file, 6 * MIB, "ab", 2, &test_error));
    REQUIRE_OK(file_read(&file, 6 * MIB, text, 2, &test_error));
    CHECK(!strcmp(text, "ab") && file.bytes == 6 * MIB + 2, "it grows as it is written");
    CHECK(file.dirty_bytes < 4 * MIB, "a long write is flushed on the way");
    CHECK(count_files("scratch") == 0, "the folder stays empty");
    file_close(&file);
    free(zeros);
}

static void an_output_replaces_only_when_committed(void)
{
    mkdir(test_path("out"), 0700);
    const char *path = test_path("out/result");
    REQUIRE_OK(output_whole(path, "old", 3, &test_error));
    for (int commits = 0; commits < 2; commits++) {
        struct output output;
        REQUIRE_OK(output_open(path, 4, &output, &test_error));
        REQUIRE_OK(file_write(&output.file, 2, "wer", 3, &test_error));
        REQUIRE_OK(file_write(&output.file, 0, "ne", 2, &test_error));
        CHECK(holds(path, "old"), "the old file stands meanwhile");
        if (commits)
            REQUIRE_OK(output_commit(&output, &test_error));
        output_close(&output);
        CHECK(holds(path, commits ? "newer" : "old") && count_files("out") == 1, "%d", commits);
    }
}

static void impossible_outputs_are_refused_at_once(void)
{
    mkdir(test_path("refused"), 0700);
    const char *path = test_path("refused/result");
    struct output output;
    CHECK_FAILS(output_open(test_path("refused"), 0, &output, &test_error), EBB_INVALID, "folder");
    CHECK_FAILS(output_open(test_path("no/file"), 0, &output, &test_error), EBB_INVALID, "No such");
    CHECK_FAILS(output_open(path, GIB * GIB, &output, &test_error), EBB_FAILED, "no space");

    REQUIRE_OK(output_open(path, 0, &output, &test_error));
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, before.rlim_max});
    ebb_status status = file_write(&output.file, MIB, "x", 1, &test_error);
    setrlimit(RLIMIT_FSIZE, &before);
    CHECK_FAILS(status, EBB_FAILED, "ulimit -f");
    output_close(&output);
    CHECK(count_files("refused") == 0, "nothing is left");
}

/* Makes this process see filesystems like exFAT, with neither O_TMPFILE nor fallocate. */
static bool imitate_exfat(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                  &(struct sock_fprog){COUNT_OF(filter), filter});
}

enum { CHILD_FINISHED, CHILD_FAILED, CHILD_HAS_NO_SECCOMP, CHILD_KILLED };

static int write_in_child(const char *folder, const char *text, bool on_exfat, bool is_killed)
{
    pid_t child = fork();
    if (child == 0) {
        if (on_exfat && !imitate_exfat())
            _exit(CHILD_HAS_NO_SECCOMP);
        struct output output;
        struct file scratch;
        if (chdir(test_path(folder)) || file_open_unnamed(".", &scratch, NULL) ||
            output_open("result", strlen(text), &output, NULL) ||
            file_write(&output.file, 0, text, strlen(text), NULL))
            _exit(CHILD_FAILED);
        if (is_killed)
            raise(SIGKILL);
        _exit(output_commit(&output, NULL) ? CHILD_FAILED : CHILD_FINISHED);
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : CHILD_KILLED;
}

static void a_killed_writer_leaves_nothing(void)
{
    mkdir(test_path("killed"), 0700);
    REQUIRE(write_in_child("killed", "text", false, true) == CHILD_KILLED);
    CHECK(count_files("killed") == 0, "the folder stays empty");
}

static void without_unnamed_files_the_next_writer_cleans_up(void)
{
    mkdir(test_path("card"), 0700);
    int outcome = write_in_child("card", "a longer text", true, true);
    if (outcome == CHILD_HAS_NO_SECCOMP) {
        test_skip("no seccomp");
        return;
    }
    CHECK(outcome == CHILD_KILLED && count_files("card") == 1 &&
              holds(test_path("card/.result.partial"), "a longer text"),
          "only the partial file is left");
    REQUIRE(write_in_child("card", "text", true, false) == CHILD_FINISHED);
    CHECK(count_files("card") == 1 && holds(test_path("card/result"), "text"), "and then not");
}

static void a_new_name_also_clears_what_a_killed_writer_left(void)
{
    REQUIRE_OK(make_folder(test_path("left"), &test_error));
    REQUIRE_OK(output_whole(test_path("left/.result.partial"), "half", 4, &test_error));
    REQUIRE_OK(output_whole(test_path("left/result"), "text", 4, &test_error));
    CHECK(count_files("left") == 1 && holds(test_path("left/result"), "text"), "only the result");
}

/* Holds the partial name as a live writer does, until a second has had the time to ask for it. */
static void race_for_the_partial_name(const char *folder, bool on_exfat)
{
    REQUIRE_OK(make_folder(test_path(folder), &test_error));
    REQUIRE(!chdir(test_path(folder)));
    REQUIRE_OK(output_whole("result", "old", 3, &test_error));
    int first = open(".result.partial", O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    REQUIRE(first >= 0 && !flock(first, LOCK_EX) && write(first, "first", 5) == 5);
    pid_t child = fork();
    if (child == 0) {
        close(first);
        _exit(write_in_child(folder, "second", on_exfat, false));
    }
    usleep(100000);
    CHECK(!rename(".result.partial", "result"), "the first writer keeps its file");
    close(first);
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status));
    if (WEXITSTATUS(status) == CHILD_HAS_NO_SECCOMP)
        test_skip("no seccomp");
    else
        CHECK(WEXITSTATUS(status) == CHILD_FINISHED && holds("result", "second") &&
                  count_files(folder) == 1,
              "the second waits its turn in %s", folder);
    REQUIRE(!chdir("/"));
}

static void writers_of_one_file_take_turns(void)
{
    race_for_the_partial_name("shared", false);
    race_for_the_partial_name("shared-card", true);
}

static void a_stream_reports_its_failure_in_the_commit(void)
{
    const char *path = test_path("printed");
    struct output output;
    REQUIRE_OK(output_open_stream(path, &output, &test_error));
    fprintf(output.stream, "%d lines", 2);
    REQUIRE_OK(output_commit(&output, &test_error));
    output_close(&output);

    REQUIRE_OK(output_open_stream(path, &output, &test_error));
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, before.rlim_max});
    fputs("too long", output.stream);
    ebb_status status = output_commit(&output, &test_error);
    setrlimit(RLIMIT_FSIZE, &before);
    CHECK_FAILS(status, EBB_FAILED, "ulimit -f");
    output_close(&output);
    CHECK(holds(path, "2 lines"), "the old file stands");
}

static void only_new_and_empty_folders_are_taken_back(void)
{
    REQUIRE_OK(make_folder(test_path("tree/old/"), &test_error));
    struct new_folders made;
    REQUIRE_OK(new_folders_make(&made, test_path("tree/old/a//b/"), &test_error));
    CU_ASSERT(count_files("tree/old/a/b") == 0);
    new_folders_drop_empty(&made);
    CU_ASSERT(count_files("tree/old") == 0);

    struct stat about;
    make_private_parents(test_path("tree/own/file"));
    CU_ASSERT(!stat(test_path("tree/own"), &about) && (about.st_mode & 0777) == 0700);
    REQUIRE_OK(output_whole(test_path("tree/own/file"), "", 0, &test_error));
    CHECK_FAILS(make_folder(test_path("tree/own/file/a/b"), &test_error), EBB_INVALID, "Not a dir");
    CHECK_FAILS(make_folder("", &test_error), EBB_INVALID, "cannot make the folder");
}

TEST_MAIN(TEST(reads_are_exact), TEST(a_scratch_file_has_no_name),
          TEST(an_output_replaces_only_when_committed),
          TEST(impossible_outputs_are_refused_at_once), TEST(a_killed_writer_leaves_nothing),
          TEST(without_unnamed_files_the_next_writer_cleans_up),
          TEST(a_new_name_also_clears_what_a_killed_writer_left),
          TEST(writers_of_one_file_take_turns), TEST(a_stream_reports_its_failure_in_the_commit),
          TEST(only_new_and_empty_folders_are_taken_back))
