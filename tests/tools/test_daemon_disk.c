/* The daemon and the disk: folders that change while they are walked, and a disk that fills. */
#include "tests/support/mounts.h"
#include "tests/tools/daemon.h"
#include "tools/service/disk.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

static ebb_status copy_to(void *folder, const struct tree_entry *entry, ebb_error *error)
{
    return copy_entry(entry, path_join(folder, entry->name).text, (struct copy_rules){0}, error);
}

static ebb_status swap_and_copy(void *folder, const struct tree_entry *entry, ebb_error *error)
{
    if (strcmp(entry->name, "cats") == 0)
        REQUIRE(rename("watched/cats", "moved") == 0 && symlink("../private", "watched/cats") == 0);
    return copy_to(folder, entry, error);
}

static void a_folder_swapped_for_a_link_leads_nowhere(void)
{
    ebb_error error;
    enter_test_folder();
    REQUIRE(make_folder("watched/cats", &error) == EBB_OK && mkdir("private", 0777) == 0);
    write_text("watched/cats/photo", "a cat");
    write_text("private/photo", "a secret");
    write_text("private/key", "a secret");
    CU_ASSERT(walk_tree("watched", 0, swap_and_copy, "copy", &error) == EBB_OK);
    CU_ASSERT(file_has("copy/cats/photo", "a cat") && !exists("copy/cats/key"));

    REQUIRE(symlink(".", "watched/circle") == 0 && symlink("absent", "watched/dangling") == 0);
    CU_ASSERT(walk_tree("watched", 0, copy_to, "plain", &error) == EBB_OK);
    CU_ASSERT(exists("plain") && !exists("plain/cats") && !exists("plain/circle"));
    CU_ASSERT(walk_tree("watched/", WALK_FOLLOWS_LINKS, copy_to, "followed", &error) == EBB_OK);
    CU_ASSERT(!exists("followed/circle") && exists("followed/cats/key"));
}

static void fill_disk(const char *path)
{
    static const char zeros[4096];
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    REQUIRE(file >= 0);
    while (write(file, zeros, sizeof zeros) > 0)
        continue;
    close(file);
}

static void a_full_disk_holds_the_queue_until_there_is_room(void)
{
    daemon_start("'keep_free': '1M', 'page_dir': '@'");
    daemon_stop(SIGTERM);
    if (!enter_own_mounts() || mount("small", "state", "tmpfs", 0, "size=8m") != 0) {
        test_skip("a small disk needs user namespaces");
        return;
    }
    daemon_restart();
    board_set_celsius(95);
    int first = submit(SMALL_JOB), second = submit(SMALL_JOB);
    EVENTUALLY(job_has(first, "waiting_for", "hot"));
    fill_disk("state/filler");
    board_set_celsius(40);
    EVENTUALLY(!job_has(first, "state", "running"));
    CU_ASSERT(job_has(first, "state", "queued") && job_has(second, "waiting_for", "disk-space"));
    CU_ASSERT(strstr(ebbtrain_ok("job status %d", first)->out, "waiting (disk-space)") != NULL);
    CU_ASSERT(file_has("daemon.log", "is full; no job starts until it has 1 MiB free"));

    unlink("state/filler");
    ebbtrain_ok("job wait %d", first);
    ebbtrain_ok("job wait %d", second);
    daemon_stop(SIGTERM);
    CU_ASSERT(umount2("state", MNT_DETACH) == 0);
}

TEST_MAIN(TEST(a_folder_swapped_for_a_link_leads_nowhere),
          TEST(a_full_disk_holds_the_queue_until_there_is_room))
